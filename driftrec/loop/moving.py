"""A merge whose visitor and account are in different loops, as shards have them.

Vectors mean nothing in another loop. So the visitor's loop gives their history as events, and the
account's loop learns those and merges as usual. Each step may be repeated without harm.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from driftrec.compute.jit import Array
from driftrec.events.batch import NO_EVENTS, Batch, Kind, joined, make_batch, numbers, with_column
from driftrec.events.meaning import PLAIN
from driftrec.loop import erasure
from driftrec.loop.logins import ELSEWHERE
from driftrec.loop.news import News
from driftrec.loop.prequential import Loop
from driftrec.models.ranking.history import RATED
from driftrec.tables.ids import UNKNOWN, fingerprints
from driftrec.tables.rows import VOID

_SECOND = 1000


class Moves(NamedTuple):
    """Events of visitors, each with the account that gets it as its user."""

    events: Batch
    actions: Array

    def only(self, is_kept: Array) -> "Moves":
        return Moves(self.events.filter(is_kept), self.actions[is_kept])


_NO_MOVES = Moves(NO_EVENTS, np.empty(0, np.uint8))


def give_away(loop: Loop, logins: Batch, insists: Array) -> tuple[Moves, News]:
    """Apply logins whose visitors are here, and whose accounts are not.

    One that `insists` may take an account for its visitor. The two loops need not be equally far
    in their streams, so a login takes only the events that are dated up to it.
    """
    is_void = np.zeros(len(logins), np.bool_)
    is_void[loop.tombstones.covered(logins, ~is_void, "visitor")] = True
    may_end = insists | ~erasure.is_account(loop, loop.users.find(logins["visitor"]))
    of_erased = loop.tombstones.covered(logins, ~is_void)
    is_void[of_erased] = True
    erasures = _erase_visitors(loop, logins.take(of_erased[may_end[of_erased]]))

    kept = logins.filter(~is_void)
    loop.logins.link(kept, may_wait=np.zeros(len(kept), np.bool_))
    ending = logins.filter(may_end & ~is_void)
    ending = ending.filter(loop.users.find(ending["visitor"]) != UNKNOWN)
    given, later = _split_histories(loop, ending)
    _retire(loop, np.unique(loop.users.find(ending["visitor"])))
    news = _learn_as_visitors(loop, later)
    news.erasures += erasures
    return given, news


def take_in(loop: Loop, moves: Moves) -> News:
    """Give accounts that are here the events of their visitors that they do not have yet."""
    moves = moves.only(_are_wanted(loop, moves.events))
    pairs = pa.table(moves.events).group_by(["visitor", "user"], use_threads=False)
    merges = pairs.aggregate([("timestamp", "max")]).to_pylist()
    news = News()
    # A visitor with two accounts must be merged into one before their other events are learned.
    while merges:
        accounts = {merge["visitor"]: merge for merge in reversed(merges)}
        merges = [merge for merge in merges if accounts[merge["visitor"]] is not merge]
        visitors, users = (moves.events[name].to_pylist() for name in ("visitor", "user"))
        is_due = [
            visitor in accounts and accounts[visitor]["user"] == user
            for visitor, user in zip(visitors, users, strict=True)
        ]
        news.extend(_learn_as_visitors(loop, moves.only(np.array(is_due))))
        news.extend(loop.process(_as_merges(list(accounts.values()))).news)
    return news


def _erase_visitors(loop: Loop, logins: Batch) -> list[erasure.Tombstone]:
    if not len(logins):
        return []
    times = loop.tombstones.latest_times(logins["user"])
    return erasure.erase(loop, make_batch(logins["visitor"], None, None, times))


def _split_histories(loop: Loop, logins: Batch) -> tuple[Moves, Moves]:
    """What these logins take of their visitors' histories, and what follows the last of them."""
    given = []
    left: dict[str, Moves] = {}
    columns = (logins[name].to_pylist() for name in ("visitor", "user"))
    times = numbers(logins["timestamp"], np.iinfo(np.int64).max).tolist()
    for visitor, account, time in zip(*columns, times, strict=True):
        history = left[visitor] if visitor in left else _history_of(loop, visitor)
        is_taken = numbers(history.events["timestamp"], 0) <= time
        events, actions = history.only(is_taken)
        given.append(Moves(with_column(events, "user", [account] * len(events)), actions))
        left[visitor] = history.only(~is_taken)
    return _joined(given), _joined(list(left.values()))


def _history_of(loop: Loop, visitor: str) -> Moves:
    if not loop.ranking:
        return _NO_MOVES
    profiles = loop.ranking.ranker.profiles
    row = loop.users.row_of(visitor)
    entries = profiles.histories.of(row)
    entries = entries[entries["item"] != VOID]
    slots, pairs = profiles.seen.of(row)
    opinions = dict(zip((slots - 1).tolist(), pairs["opinion"].tolist(), strict=True))
    ratings = np.array([opinions.get(item, np.nan) for item in entries["item"].tolist()])
    is_rated = (entries["flags"] & RATED > 0) & (entries["action"] == PLAIN) & np.isfinite(ratings)
    times = _SECOND * (entries["time"].astype(np.int64) - 1)
    events = make_batch(
        [visitor] * len(entries),
        loop.items.text(entries["item"].copy()),
        pa.array(ratings, pa.float64(), mask=~is_rated),
        pa.array(times, NO_EVENTS["timestamp"].type, mask=times < 0),
        visitors=[visitor] * len(entries),
    )
    return Moves(events, entries["action"].copy())


def _retire(loop: Loop, visitors: Array) -> None:
    """As after any merge, their rows are forgotten together at the end of a step."""
    if not len(visitors):
        return
    if loop.ranking:
        ranker = loop.ranking.ranker
        ranker.covisits.forget_users(visitors, ranker.profiles.seen)
        ranker.profiles.forget(visitors, visitors[:0])
    for row in visitors.tolist():
        loop.logins.retire(row, ELSEWHERE)
    loop.users.retire(visitors)


def _are_wanted(loop: Loop, events: Batch) -> Array:
    """Not those that come a second time, nor those of a login that an erasure has undone."""
    was_erased = loop.tombstones.has(events["user"]).tolist()
    accounts, visitors = (fingerprints(events[name]).tolist() for name in ("user", "visitor"))
    rows = loop.users.find(events["user"]).tolist()
    held = {row: _entries_of(loop, row) for row in set(rows)}
    items = loop.items.find(events["item"]).tolist()
    seconds = (numbers(events["timestamp"], -_SECOND) // _SECOND + 1).tolist()
    return np.array(
        [
            (items[index], seconds[index]) not in held[row]
            and (not was_erased[index] or visitors[index] in loop.logins.visitors_of(account))
            for index, (row, account) in enumerate(zip(rows, accounts, strict=True))
        ],
        np.bool_,
    )


def _entries_of(loop: Loop, user: int) -> set[tuple[int, int]]:
    if not loop.ranking:
        return set()
    entries = loop.ranking.ranker.profiles.histories.of(user)
    return set(entries[entries["item"] != VOID][["item", "time"]].tolist())


def _learn_as_visitors(loop: Loop, moves: Moves) -> News:
    """Each keeps its `visitor`, so that no waiting merge takes it out of turn."""
    if not len(moves.events):
        return News()
    before = loop.counts.events
    events = with_column(moves.events, "user", moves.events["visitor"])
    news = loop.process(events, actions=moves.actions).news
    loop.logins.count_repeated(loop.counts.events - before)
    return news


def _as_merges(merges: list[dict[str, object]]) -> Batch:
    accounts, visitors, times = (
        [merge[name] for merge in merges] for name in ("user", "visitor", "timestamp_max")
    )
    kinds = np.full(len(merges), Kind.MERGE, np.uint8)
    return make_batch(accounts, None, None, times, kinds, visitors=visitors)


def _joined(parts: list[Moves]) -> Moves:
    events, actions = zip(_NO_MOVES, *parts, strict=True)
    return Moves(joined(list(events)), np.concatenate(actions))
