"""Small streams, and seeds from them."""

from contextlib import closing
from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa

from driftrec.events.batch import make_batch
from driftrec.models.neural.architecture import Architecture
from driftrec.search_offline.dataset import split_events
from driftrec.search_offline.seed import Seed, restore
from driftrec.search_offline.settings import SearchSettings
from driftrec.search_offline.space import Candidate
from driftrec.search_offline.trial import TrialRequest, TrialRunner
from driftrec.seeding import warm_start
from driftrec.settings import make_settings

SEEN = 3000
HISTORIES = Architecture("history", "history_mlp", "multiply", "vec")


@cache
def taste_stream(count=40_000):
    """People mostly pick, and like, the items of their own of four groups. Ids keep coming."""
    random = np.random.default_rng(0)
    known = 100 + np.arange(count) // 60
    user, item = random.integers(known), (known * random.random(count) ** 1.5).astype(int)
    item = np.where(random.random(count) < 0.6, item - item % 4 + user % 4, item)
    liking = 1.5 * (user % 4 == item % 4) + item % 3 / 2 + random.normal(0, 0.4, count)
    ids = np.char.add("u", user.astype(str)), np.char.add("é", item.astype(str))
    return make_batch(*ids, np.round(2 + liking), 1000 * (np.arange(count) // 3))


class Searcher:
    """Makes the seed that a search would leave if a given architecture had won."""

    def __init__(self, events, task="rating", split="time", checks=12, validation="paper"):
        self._events = pa.table(events)
        self._settings = SearchSettings(
            task=task, split=split, max_checks=checks, validation=validation
        )
        self.split = split_events(self._events, self._settings, 0)
        self._runner = TrialRunner(self.split.dataset, self._settings, 0)

    def seed(self, architecture=HISTORIES, weight_decay=3):
        candidate, split = Candidate(architecture, 8, 0.04, weight_decay), self.split
        outcome, weights = self._runner.run(TrialRequest(candidate))
        winners = [restore(candidate, weights, split.vocabulary)]
        seed = Seed(self._settings.split, split.vocabulary, winners, split.history, self._events)
        return replace(seed, protocol=self._settings.protocol, gain=outcome.gain)


@cache
def taste_seed(task="rating", split="time"):
    return Searcher(taste_stream()[:SEEN], task, split).seed()


def seeded(seed, **settings):
    """A loop to enter. Settings are named with `__` for a dot."""
    given = {name.replace("__", "."): value for name, value in settings.items()}
    defaults = {"task": seed.vocabulary.task, "tuner.enabled": False}
    return closing(warm_start(seed, make_settings(defaults, given)))


def feed(loop, events, step):
    """Predictions and ranks, as two rows."""
    parts = [loop.process(events[at : at + step]) for at in range(0, len(events), step)]
    return np.hstack([[part.predictions, part.ranks] for part in parts])
