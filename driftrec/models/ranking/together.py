"""What people put in one basket with an item, more often than its popularity would explain."""

import numpy as np

from driftrec.compute.jit import Array
from driftrec.events.meaning import INTENT, PURCHASE
from driftrec.models.ranking.history import LIKED, VISIT_GAP
from driftrec.models.ranking.ranker import Ranker

_LEAST_USERS = 2
"""One user's basket is chance, and is nobody else's business."""
_LEAST_BUYERS = 5
_DOUBT = 2
"""Users added to both sides, so that a rare item needs several to stand out."""


def lifts(ranker: Ranker, item: int, all_likes: float, all_users: int) -> tuple[Array, Array]:
    """Item rows, each with the users who had it in a visit with `item` over those expected.

    Where enough users have carted or bought `item`, views are left out.
    """
    users, entries = ranker.profiles.histories.of_many(ranker.covisits.users_of(item))
    gaps = np.diff(entries["time"].astype(np.int64), prepend=0)
    visits = np.cumsum((np.diff(users, prepend=-1) != 0) | (gaps >= VISIT_GAP))
    counts = entries["flags"] & LIKED > 0
    is_item = entries["item"] == item
    is_wanted = counts & np.isin(entries["action"], (INTENT, PURCHASE))
    if len(np.unique(users[is_item & is_wanted])) >= _LEAST_BUYERS:
        counts = is_wanted
    is_beside = counts & ~is_item & np.isin(visits, visits[is_item & counts])
    pairs = np.unique(users[is_beside].astype(np.int64) << 32 | entries["item"][is_beside])
    rows, observed = np.unique(pairs & 0xFFFFFFFF, return_counts=True)
    likes = ranker.trends.likes
    # Chance is judged by places in baskets and by users. Each alone flatters some popular items.
    per_place = len(pairs) / max(all_likes - likes[item], 1)
    per_user = len(np.unique(users[is_item & counts])) / max(all_users, 1)
    lift = (observed + _DOUBT) / (likes[rows] * max(per_place, per_user) + _DOUBT)
    kept = (observed >= _LEAST_USERS) & (lift > 1)
    return rows[kept].astype(np.int32), lift[kept].astype(np.float32)
