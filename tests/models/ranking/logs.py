"""Small logs for the tests of the ranker, and ways to read its lists."""

from functools import cache

import numpy as np
import pyarrow as pa

from driftrec.events.batch import make_batch
from driftrec.events.details import detail_events
from driftrec.generator.settings import ShopSettings
from driftrec.generator.shop import Shop

MINUTE = 60_000
DAY = 1440 * MINUTE
GROUPS = 4


@cache
def small_shop():
    """About 21,000 events. Item n is in category n % 10."""
    return Shop(ShopSettings(users=400, items=300, categories=10, visits=2500, bot_views=1000))


def catalogue_of(shop):
    return detail_events(list(shop.details.items()), at=0)


def grouped(count, users=200, items=120, random_seed=0):
    """User and item numbers. User u mostly picks the items i with i % 4 == u % 4."""
    random = np.random.default_rng(random_seed)
    who = random.integers(users, size=count)
    what = random.integers(items, size=count)
    own = what - what % GROUPS + who % GROUPS
    return who, np.where(random.random(count) < 0.85, own, what)


def named(prefix, numbers):
    return np.char.add(prefix, np.asarray(numbers).astype(str))


def unrated(users, items, times=None):
    """A batch from user and item numbers."""
    return make_batch(named("u", users), named("i", items), pa.nulls(len(users), "double"), times)


def listed(recommender, user=None, n=10, **more):
    return [each.item for each in recommender.recommend(user, n, **more).items]


def everything(recommender, user=None, **more):
    """All that may be listed."""
    return set(listed(recommender, user, 10_000, **more))
