"""A seeded log of a shop: views, reloads, carts, purchases, returns and one bot."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from driftrec.events.batch import Batch, make_batch
from driftrec.events.details import Details
from driftrec.generator.ids import IdTexts
from driftrec.generator.settings import ShopSettings
from driftrec.generator.stream import BATCH_EVENTS, START_MILLISECONDS

Numbers = NDArray[np.int64]

_GOODS = """
    Lamp Mug Kettle Blanket Backpack Jacket Notebook Speaker Candle Towel
    Helmet Tent Puzzle Teapot Scarf Wallet Skillet Planter Cushion Umbrella
"""
_STYLES = "Classic Compact Rustic Modern Deluxe Everyday Vintage Nordic Travel Studio"
_COLOURS = "Amber Black Coral Green Grey Indigo Ivory Olive Red Teal"

_SECOND = 1000
_DAY = 86_400 * _SECOND
_READING = (15 * _SECOND, 90 * _SECOND)
_CARTING = (2 * _SECOND, 10 * _SECOND)
_PAYING = (60 * _SECOND, 600 * _SECOND)
_RETURNING = (2 * _DAY, 10 * _DAY)
_TASTE_SHARES = (0.6, 0.25, 0.15)
"""Of a user's visits: to their first category, to their second, and to any."""
_VIEWS_PER_VISIT = 5
_STAPLE_VISITS = 0.2
_RELOADED_VIEWS = 0.03
_CARTED_VIEWS = 0.15
_BOUGHT_CARTS = 0.5
_FAULTY_ITEMS = 0.02
_RETURNED = 0.03
_RETURNED_IF_FAULTY = 0.8


class _Actions(NamedTuple):
    """Events of one type, with times in milliseconds from the shop's opening."""

    users: Numbers
    items: Numbers
    times: Numbers

    def take(self, chosen: NDArray[np.bool_] | Numbers) -> "_Actions":
        return _Actions(*(column[chosen] for column in self))

    def later(self, delays: Numbers) -> "_Actions":
        return self._replace(times=self.times + delays)


class Shop:
    """Batches of typed events without ratings, and the facts that are hidden in them.

    Attributes:
        events: all of them, in time order.
        details: each item's title and category.
        tastes: each customer's two favourite categories, the stronger first.
        faulty_items: those that most of their buyers return.
        bot: the user who does nothing but view `bot_item`, which customers hardly ever view.

    >>> shop = Shop(ShopSettings(visits=100))
    >>> shop.bot, shop.bot_item, shop.details["i0"].categories
    ('u2000', 'i999', ['Lamps'])
    """

    def __init__(self, settings: ShopSettings, random_seed: int = 0) -> None:
        self.settings = settings
        self._random = np.random.default_rng(random_seed)
        self._categories = [f"{good}s" for good in _GOODS.split()[: settings.categories]]
        self._tastes = self._draw_tastes()
        self._is_faulty = self._chance(_FAULTY_ITEMS, settings.items)
        self.bot = f"u{settings.users}"
        self.bot_item = f"i{settings.items - 1}"
        self.faulty_items = [f"i{item}" for item in np.flatnonzero(self._is_faulty)]
        self.details = self._draw_details()
        self.events = self._in_time_order(self._draw_actions())
        self.total = len(self.events)

    @property
    def tastes(self) -> dict[str, list[str]]:
        return {
            f"u{user}": [self._categories[category] for category in taste]
            for user, taste in enumerate(self._tastes)
        }

    def __iter__(self) -> Iterator[Batch]:
        for start in range(0, self.total, BATCH_EVENTS):
            yield self.events[start : start + BATCH_EVENTS]

    def _chance(self, probability: float | NDArray[np.float64], count: int) -> NDArray[np.bool_]:
        return self._random.random(count) < probability

    def _after(self, actions: _Actions, delay: tuple[int, int]) -> _Actions:
        return actions.later(self._random.integers(*delay, len(actions.times)))

    def _draw_tastes(self) -> Numbers:
        categories = self.settings.categories
        first = self._random.integers(categories, size=self.settings.users)
        second = (first + self._random.integers(1, categories, len(first))) % categories
        return np.column_stack([first, second])

    def _draw_details(self) -> dict[str, Details]:
        goods = _GOODS.split()
        styles = self._random.choice(_STYLES.split(), self.settings.items)
        colours = self._random.choice(_COLOURS.split(), self.settings.items)
        details = {}
        for item, (style, colour) in enumerate(zip(styles, colours, strict=True)):
            category = item % self.settings.categories
            title = f"{style} {colour} {goods[category]}"
            details[f"i{item}"] = Details(title, [self._categories[category]])
        return details

    def _draw_items(self, categories: Numbers) -> Numbers:
        """Item n is in category n modulo their number. In each, popularity follows Zipf's law."""
        step = self.settings.categories
        counts = (self.settings.items - 1 - categories) // step + 1
        places = (counts + 1) ** self._random.random(len(categories)) - 1
        return categories + step * places.astype(np.int64)

    def _draw_visits(self) -> tuple[_Actions, _Actions]:
        """The views of all visits, and the further ones with which a user restocks a staple."""
        settings = self.settings
        random = self._random
        activity = random.lognormal(size=settings.users)
        users = random.choice(settings.users, settings.visits, p=activity / activity.sum())
        starts = random.integers(settings.days * _DAY, size=settings.visits)
        any_category = random.integers(settings.categories, size=settings.visits)
        taste = random.choice(len(_TASTE_SHARES), settings.visits, p=_TASTE_SHARES)
        categories = np.choose(taste, [*self._tastes[users].T, any_category])

        lengths = random.geometric(1 / _VIEWS_PER_VISIT, settings.visits)
        visits = np.repeat(np.arange(settings.visits), lengths)
        times = starts[visits] + _sums_within(
            self._random.integers(*_READING, len(visits)), lengths
        )
        views = _Actions(users[visits], self._draw_items(categories[visits]), times)

        staples = self._draw_items(self._tastes[:, 0])
        restocking = self._chance(_STAPLE_VISITS, len(users)) & ~self._is_faulty[staples[users]]
        return views, _Actions(users, staples[users], starts).take(restocking)

    def _draw_actions(self) -> list[tuple[str, _Actions]]:
        views, restocks = self._draw_visits()
        carts = views.take(self._chance(_CARTED_VIEWS, len(views.users)))
        carts = self._after(carts, _CARTING)
        purchases = carts.take(self._chance(_BOUGHT_CARTS, len(carts.users)))
        purchases = self._after(purchases, _PAYING)
        rates = np.where(self._is_faulty[purchases.items], _RETURNED_IF_FAULTY, _RETURNED)
        returns = purchases.take(self._chance(rates, len(rates)))
        returns = self._after(returns, _RETURNING)
        return [
            ("view", views),
            ("view", self._draw_reloads(views)),
            ("view", restocks),
            ("view", self._draw_bot_views()),
            ("cart", carts),
            ("cart", self._after(restocks, _CARTING)),
            ("purchase", purchases),
            ("purchase", self._after(restocks, _PAYING)),
            ("return", returns.take(returns.times < self.settings.days * _DAY)),
        ]

    def _draw_reloads(self, views: _Actions) -> _Actions:
        reloaded = np.flatnonzero(self._chance(_RELOADED_VIEWS, len(views.users)))
        lengths = self._random.integers(3, 25, len(reloaded))
        gaps = self._random.integers(_SECOND // 10, _SECOND // 2, int(lengths.sum()))
        return views.take(np.repeat(reloaded, lengths)).later(_sums_within(gaps, lengths))

    def _draw_bot_views(self) -> _Actions:
        settings = self.settings
        end = settings.days * _DAY
        times = self._random.integers(end * 3 // 4, end, settings.bot_views)
        users = np.full(len(times), settings.users)
        return _Actions(users, np.full(len(times), settings.items - 1), times)

    def _in_time_order(self, parts: list[tuple[str, _Actions]]) -> Batch:
        names, actions = zip(*parts, strict=True)
        users, items, times = map(np.concatenate, zip(*actions, strict=True))
        types = np.repeat(np.arange(len(parts)), [len(part.users) for part in actions])
        order = np.argsort(times, kind="stable")
        return make_batch(
            IdTexts("u", self.settings.users + 1).take(users[order].astype(np.uint32)),
            IdTexts("i", self.settings.items).take(items[order].astype(np.uint32)),
            pa.nulls(len(order), pa.float64()),
            START_MILLISECONDS + times[order],
            types=pa.array(names).take(types[order]),
        )


def _sums_within(values: Numbers, lengths: Numbers) -> Numbers:
    """Running sums that start again with each run of the given lengths."""
    sums = np.cumsum(values)
    firsts = np.cumsum(lengths) - lengths
    return sums - np.repeat((sums - values)[firsts], lengths)
