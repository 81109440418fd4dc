"""The packed tables of users, against plain dicts and lists."""

from collections import defaultdict

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from driftrec.events.batch import with_column
from driftrec.loop.prequential import Loop
from driftrec.models.ranking import history
from driftrec.tables.rows import VOID
from tests.models.ranking.logs import unrated
from tests.models.ranking.plain_history import Entry, with_entry
from tests.support.servers import settings_with

NO_ROWS = np.empty(0, np.int64)


class PlainProfile:
    """One user's pairs and history, by item row."""

    def __init__(self):
        self.likes = {}
        self.disliked = set()
        self.entries = []

    def record(self, item, kind):
        if kind == "return":
            self.disliked.add(item)
        elif kind == "cart":
            self.disliked.discard(item)
        is_liked = item not in self.disliked
        counts = is_liked and not self.likes.get(item)
        self.likes[item] = self.likes.get(item, 0) + is_liked
        if not is_liked:
            self.entries = [
                each._replace(counts=False) if each.item == item else each for each in self.entries
            ]
        self.entries = with_entry(self.entries, Entry(item, is_liked, counts))[-history.LENGTH :]

    def forget(self, items):
        self.likes = {item: count for item, count in self.likes.items() if item not in items}
        self.disliked -= items
        void = Entry(VOID, is_liked=False, counts=False)
        self.entries = [void if each.item in items else each for each in self.entries]

    @property
    def current(self):
        newest_first = dict.fromkeys(each.item for each in reversed(self.entries))
        return [item for item in reversed(newest_first) if item not in {VOID, *self.disliked}]


def check_runs(arena):
    """Every cell belongs to one owner or one free list, and free cells hold only their link."""
    runs = arena.runs()
    owned = [
        range(cell, cell + slots // runs.cell_slots) for cell, slots, _ in runs.owners.tolist()
    ]
    for size, link in enumerate(runs.free[:-1].tolist()):
        while link:
            owned.append(range(link - 1, link - 1 + 2**size))
            link, *rest = runs.words[owned[-1]].ravel().tolist()
            assert not any(rest)
    assert sorted(cell for run in owned for cell in run) == list(range(arena.cells.size))


@settings(max_examples=8)
@given(st.lists(st.sampled_from("eeeeui"), min_size=4, max_size=14), st.integers(0, 2**32))
def test_profiles_are_plain_dicts_and_lists(steps, random_seed):
    loop = Loop(settings_with({"task": "ranking", "ranking.embedding_size": 16}))
    ranker = loop.ranking.ranker
    random = np.random.default_rng(random_seed)
    plain = defaultdict(PlainProfile)
    for step in ["e", *steps]:
        if step == "e":
            users = random.choice(4, 256, p=[0.7, 0.2, 0.09, 0.01])
            batch = unrated(users, (200 * random.random(256) ** 3).astype(int))
            kinds = random.choice(["view", "cart", "return"], 256, p=[0.7, 0.2, 0.1])
            loop.process(with_column(batch, "type", kinds))
            rows = loop.users.find(batch["user"]).tolist(), loop.items.find(batch["item"]).tolist()
            for user, item, kind in zip(*rows, kinds, strict=True):
                plain[user].record(item, kind)
        elif step == "u":
            user = random.choice(list(plain))
            ranker.forget(np.array([user]), NO_ROWS)
            plain[user] = PlainProfile()
        else:
            items = np.unique(random.integers(len(loop.items), size=40))
            ranker.forget(NO_ROWS, items)
            for profile in plain.values():
                profile.forget(set(items.tolist()))
        for user, profile in plain.items():
            slots, pairs = ranker.profiles.seen.of(user)
            items, pairs = slots[slots > 0] - 1, pairs[slots > 0]
            likes = {item: min(count, 255) for item, count in profile.likes.items()}
            assert sorted(zip(items, pairs["likes"], strict=True)) == sorted(likes.items())
            assert set(items[pairs["opinion"] < 0]) == profile.disliked
            entries = ranker.profiles.histories.of(user)
            is_liked = entries["flags"] & history.LIKED > 0
            counts = entries["flags"] & history.COUNTED > 0
            stored = zip(entries["item"], is_liked, counts, strict=True)
            assert [Entry(*each) for each in stored] == profile.entries
            assert ranker.profiles.histories.current(user).tolist() == profile.current
        for arena in (ranker.profiles.seen, ranker.profiles.histories, ranker.covisits):
            check_runs(arena)
