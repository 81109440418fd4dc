"""The kernels of the counting peers: the counted past, the votes for items, and their ranks."""

from typing import NamedTuple

import numpy as np
from numba import int32, int64, njit, typed

TOP = 20
CONTEXT = 20
"""The user's latest distinct items. The newest has age 0."""
OCCURRENCES = 200
"""Of each context item, the latest that are looked at."""
REACH = 20
"""How many steps along another user's history, each way."""
NEIGHBOURS = 500

HALF_LIVES = (100, 300, 1_000, 3_000, 10_000, 30_000, 100_000, np.inf)
TIE_BREAK = HALF_LIVES.index(3_000)
DAMPINGS = (0.0, 0.3)
"""Scores are divided by the candidate's popularity to this power."""

ALL, NEW = 0, 1
"""A rank among all items, and among those that are new to the user."""


class History(NamedTuple):
    """A log grouped by user and by item, of which only the counted events may be read."""

    users: np.ndarray
    items: np.ndarray
    sequences: np.ndarray
    """The items, user after user. A place is an index into this."""
    owners: np.ndarray
    """The user at each place."""
    user_starts: np.ndarray
    user_counts: np.ndarray
    places: np.ndarray
    """The places, item after item and in time order."""
    item_starts: np.ndarray
    item_counts: np.ndarray
    trends: np.ndarray
    """For each half-life and item, the logarithm of its faded count, up to a shared term."""


class Case(NamedTuple):
    """One event to be ranked."""

    user: int
    item: int
    context: np.ndarray
    own: np.ndarray
    """Whether the user has had each item."""
    wins_tie: np.ndarray
    """Whether each item goes before the event's when their scores are equal."""
    tie_ranks: np.ndarray
    """Its ranks if all scores are equal."""


def empty_history(users: np.ndarray, items: np.ndarray) -> History:
    by_user = np.argsort(users, kind="stable")
    user_sizes = np.bincount(users)
    item_sizes = np.bincount(items)
    return History(
        users,
        items,
        sequences=items[by_user].astype(np.int32),
        owners=users[by_user].astype(np.int32),
        user_starts=np.cumsum(user_sizes) - user_sizes,
        user_counts=np.zeros_like(user_sizes),
        places=np.argsort(by_user)[np.argsort(items, kind="stable")],
        item_starts=np.cumsum(item_sizes) - item_sizes,
        item_counts=np.zeros_like(item_sizes),
        trends=np.full((len(HALF_LIVES), len(item_sizes)), -np.inf),
    )


@njit
def count_events(history, start, stop, rates):
    for event in range(start, stop):
        item = history.items[event]
        history.user_counts[history.users[event]] += 1
        history.item_counts[item] += 1
        for speed, rate in enumerate(rates):
            history.trends[speed, item] = np.logaddexp(history.trends[speed, item], rate * event)


@njit
def own_items(history, user):
    """The user's distinct items, newest first, and how often they have had each item."""
    counts = np.zeros(len(history.item_counts), np.int32)
    start = history.user_starts[user]
    distinct = []
    for item in history.sequences[start : start + history.user_counts[user]][::-1]:
        if not counts[item]:
            distinct.append(item)
        counts[item] += 1
    return np.array(distinct, np.int32), counts


@njit
def trend_ranks(trends, item, own_list):
    """Of two items with equal counts, the later to appear goes first."""
    ranks = np.ones((len(trends), 2), np.int64)
    for speed, trend in enumerate(trends):
        for other in range(len(trend)):
            ranks[speed, ALL] += goes_first(trend, other, item)
        ranks[speed, NEW] = ranks[speed, ALL]
        for other in own_list:
            ranks[speed, NEW] -= goes_first(trend, other, item)
    return ranks


@njit(inline="always")
def goes_first(trend, other, item):
    return (trend[other] > trend[item]) | ((trend[other] == trend[item]) & (other > item))


@njit
def tie_winners(trend, item):
    wins = np.empty(len(trend), np.bool_)
    for other in range(len(trend)):
        wins[other] = goes_first(trend, other, item)
    return wins


@njit(inline="always")
def latest_places(history, item):
    stop = history.item_starts[item] + history.item_counts[item]
    return history.places[max(history.item_starts[item], stop - OCCURRENCES) : stop]


@njit(inline="always")
def vote_around(history, place, weights, strengths, scores, voted):
    """Each item near `place` gets `weights[REACH + steps] * strengths`, for each setting."""
    start = history.user_starts[history.owners[place]]
    stop = start + history.user_counts[history.owners[place]]
    for near in range(max(start, place - REACH), min(stop, place + REACH + 1)):
        item = history.sequences[near]
        voted[item] = True
        for setting in range(len(strengths)):
            scores[item, setting] += weights[REACH + near - place, setting] * strengths[setting]


@njit(fastmath=True)
def vote_by_items(history, case, weights, decays, scores, voted):
    for age, item in enumerate(case.context):
        places = latest_places(history, item)
        strengths = (decays**age / np.sqrt(len(places))).astype(np.float32)
        for place in places:
            vote_around(history, place, weights, strengths, scores, voted)


@njit(fastmath=True)
def vote_by_neighbours(history, case, decay, weights, sizes, powers, scores, voted):
    """A neighbour votes around their latest use of the newest item that they share."""
    numbers = typed.Dict.empty(int32, int64)
    overlaps = np.zeros(CONTEXT * OCCURRENCES)
    anchors = np.zeros(len(overlaps), np.int64)
    counted_age = np.full(len(overlaps), -1)
    for age, item in enumerate(case.context):
        share = decay**age / np.log(3 + history.item_counts[item])
        for place in latest_places(history, item)[::-1]:
            user = history.owners[place]
            if user == case.user:
                continue
            if user not in numbers:
                anchors[len(numbers)] = place
                numbers[user] = len(numbers)
            number = numbers[user]
            if counted_age[number] != age:
                counted_age[number] = age
                overlaps[number] += share
    nearest = np.argsort(-overlaps[: len(numbers)], kind="mergesort")[:NEIGHBOURS]
    strengths = np.empty(len(sizes), np.float32)
    for nearness, number in enumerate(nearest):
        for setting, size in enumerate(sizes):
            strengths[setting] = overlaps[number] ** powers[setting] if nearness < size else 0
        vote_around(history, anchors[number], weights, strengths, scores, voted)


@njit
def take_ranks(history, case, scores, voted):
    """The item's ranks for each damping and setting. It clears the votes."""
    candidates = np.flatnonzero(voted)
    settings = scores.shape[1]
    ranks = np.empty((len(DAMPINGS), settings, 2), np.int64)
    for number, damping in enumerate(DAMPINGS):
        target = scores[case.item] * np.float32(history.item_counts[case.item] ** -damping)
        ahead = np.zeros((2, settings), np.int32)
        for item in candidates:
            scale = np.float32(history.item_counts[item] ** -damping)
            wins_tie = case.wins_tie[item]
            is_own = int(case.own[item])
            for setting in range(settings):
                score = scores[item, setting] * scale
                # An item without votes starts from its rank by ties, which holds the winners.
                if wins_tie:
                    ahead[is_own, setting] += (score >= target[setting]) & (target[setting] > 0)
                else:
                    ahead[is_own, setting] += score > target[setting]
        ranks[number, :, ALL] = ahead[0] + ahead[1] + np.where(target > 0, 1, case.tie_ranks[ALL])
        ranks[number, :, NEW] = ahead[0] + np.where(target > 0, 1, case.tie_ranks[NEW])
    for item in candidates:
        scores[item] = 0
        voted[item] = False
    return ranks
