"""Which of a source's events a search learns from."""

from typing import Literal

import numpy as np
import pyarrow as pa

from driftrec.compute.jit import Array
from driftrec.events.batch import SCHEMA, numbers
from driftrec.events.meaning import DISLIKE, PLAIN, Meanings
from driftrec.models.ranking.opinions import Opinions
from driftrec.search_offline.settings import SearchSettings

type LikedFrom = float | Literal["auto"] | None


def wanted_events(
    events: pa.Table, settings: SearchSettings, meanings: Meanings, liked_from: LikedFrom
) -> pa.Table:
    """The events as their types have them: none that is passed over, and no dislike to rank.

    As on a stream, a low rating is a dislike too. The paper counts every rating as a like.
    """
    opinions = Opinions()
    batches = []
    for batch, actions, unwanted in map(meanings.interpret, events.to_batches()):
        if settings.task == "ranking":
            unwanted = unwanted | (actions == DISLIKE)
        if settings.pools_recent_items and liked_from is not None:
            ratings = np.where(unwanted, np.nan, numbers(batch["rating"], np.nan))
            unwanted = unwanted | _are_low(ratings, actions, liked_from, opinions)
        batches.append(batch.filter(~unwanted))
    return pa.Table.from_batches(batches, SCHEMA)


def _are_low(
    ratings: Array, actions: Array, liked_from: float | Literal["auto"], opinions: Opinions
) -> Array:
    if liked_from != "auto":
        return ratings < liked_from
    # A number that stands for a type says nothing of this user's opinion.
    given = np.where(actions == PLAIN, ratings, np.nan)
    return given < opinions.follow(given)["liked_from"][:-1]
