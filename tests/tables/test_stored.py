"""What follows from the declared tables: an erased user or an expired item is in none of them."""

from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest

from driftrec.events.batch import erasures, joined, make_batch, numbers, with_column
from driftrec.events.details import Details, detail_events
from driftrec.loop.prequential import Loop
from driftrec.models.ranking.arena import Arena
from driftrec.queries.queries import Queries
from driftrec.settings import make_settings
from driftrec.store.parts import digest
from driftrec.tables.rows import Rows
from driftrec.tables.stored import leaves
from driftrec.tuner.tuner import STEP
from tests.support.seeds import SEEN, seeded, taste_seed, taste_stream

ID = "an id that must leave no trace"
DAY = 86_400_000
KINDS = pytest.mark.parametrize("kind", ["default", "sgd", "seeded rating", "seeded ranking"])

# Tables of plain numbers that name rows, each with what it adds to a row number.
NAMING = {
    "user": {},
    "item": {
        "ranking.ranker.examples.pool": 0,
        "ranking.ranker.trends.active": 0,
        "ranking.ranker.profiles.seen.cells": 1,
    },
}
FIELDS = {
    "user": {"user", "past_user", "item_history"},
    "item": {"item", "items", "context", "past_item", "user_history"},
}


def opened(kind, **settings):
    if kind.startswith("seeded"):
        return seeded(taste_seed(kind.split()[1]), **settings)
    model = {"model.kind": "sgd"} if kind == "sgd" else {}
    given = {name.replace("__", "."): value for name, value in settings.items()}
    return closing(Loop(make_settings(model, given)))


def stream_with_id(side):
    """Every twentieth event has the id, from when most others have their rows to the very end."""
    events = taste_stream()[SEEN : SEEN + 1501]
    ids = np.array(events[side].tolist(), object)
    ids[500::20] = ID
    return with_column(events, side, ids)


def contents(leaf):
    return leaf.value.used if isinstance(leaf.value, Rows) else leaf.value


def traces(loop, side, row):
    """The paths of the tables that hold something of this row. A tuner's window has its own."""
    tables = {leaf.path: leaf for leaf in leaves(loop) if isinstance(contents(leaf), np.ndarray)}
    found = set()
    for path, leaf in tables.items():
        values = contents(leaf)
        wanted = row
        if ".window." in path:
            window = path.partition(".window.")[0] + ".window"
            places = np.flatnonzero(contents(tables[f"{window}.{side}s.rows"]) == row)
            if not len(places):
                continue
            wanted = places[0]
        if leaf.declaration.per == side and any(values[wanted : wanted + 1].tobytes()):
            found.add(path)
        if isinstance(leaf.owner, Arena) and path.endswith(".cells"):
            # A free run starts with a link, which is no row.
            values = values[owned_cells(contents(tables[path.replace("cells", "owners")]), values)]
        named = [values[name] for name in FIELDS[side] & set(values.dtype.names or ())]
        if path in NAMING[side]:
            named.append(values - NAMING[side][path])
        if any((each == wanted).any() for each in named):
            found.add(path)
    return found


def owned_cells(owners, cells):
    runs = [range(cell, cell + slots // cells.shape[1]) for cell, slots, _ in owners.tolist()]
    return [cell for run in runs for cell in run]


def holders_of_the_id(loop):
    def as_bytes(value):
        return value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode()

    return [leaf.path for leaf in leaves(loop) if ID.encode() in as_bytes(contents(leaf))]


def declared(loop, side):
    """The tables of this side that are in use, but for the copies in a tuner's window."""
    return {
        leaf.path
        for leaf in leaves(loop)
        if leaf.declaration.per == side and leaf.value.size and ".window." not in leaf.path
    }


@KINDS
def test_an_erased_user_is_in_no_table(kind):
    with opened(kind) as loop:
        loop.process(stream_with_id("user"))
        row = loop.users.row_of(ID)
        assert traces(loop, "user", row) > declared(loop, "user") > set()
        assert holders_of_the_id(loop)
        loop.process(erasures([ID]))
        assert traces(loop, "user", row) == set()
        assert holders_of_the_id(loop) == []


@KINDS
def test_the_next_owner_of_an_erased_users_row_is_a_stranger(kind):
    with opened(kind) as loop:
        loop.process(stream_with_id("user"))
        row = loop.users.row_of(ID)
        loop.process(erasures([ID]))
        assert loop.users.add(pa.array(["newcomer"])) == [row]
        queries = Queries(loop)
        assert queries.recommend("newcomer", 999) == queries.recommend("stranger", 999)
        assert queries.user("newcomer").recent == []
        if loop.rating:
            predicted = queries.predict(pa.array(["newcomer", "stranger"]), pa.array(["é1"] * 2))
            assert all(newcomer == stranger for newcomer, stranger in predicted)


@KINDS
def test_an_expired_item_is_in_no_table(kind):
    with opened(kind, expiry__item_days=1, tuner__enabled=False) as loop:
        events = stream_with_id("item")
        details = detail_events([(ID, Details("Title", ["Category"]))])
        # Not first, or its row would be 0, which every empty place holds.
        loop.process(joined([events[:499], details, events[499:]]))
        row = loop.items.row_of(ID)
        assert traces(loop, "item", row) > declared(loop, "item") > set()
        start = numbers(events["timestamp"], 0)[-1]
        for step in range(1, 5):
            # Dislikes cost little to learn.
            count = STEP - loop.counts.events % STEP
            times = np.full(count, start + 10 * step * DAY)
            ids = ["u0"] * count, ["é0"] * count
            loop.process(make_batch(*ids, [None] * count, times, types=["dislike"] * count))
        assert loop.items.find(pa.array([ID])) == [-1]
        assert traces(loop, "item", row) == set()
        assert holders_of_the_id(loop) == ["catalogue.ids.words"]


def test_erasing_nobody_changes_no_table():
    with opened("default") as loop:
        loop.process(stream_with_id("user"))
        before = digest(loop.rating), digest(loop.ranking)
        loop.process(erasures(["unknown"]))
        assert (digest(loop.rating), digest(loop.ranking)) == before
