"""Writes about items, as a loop applies them to its catalogue and tells its ranker."""

import numpy as np

from driftrec.compute.jit import Array
from driftrec.events.batch import Batch, Kind
from driftrec.loop.catalogue import Catalogue
from driftrec.models.ranking.ranker import Ranker
from driftrec.tables.ids import IdTable


def write_items(
    batch: Batch, items: IdTable, catalogue: Catalogue, ranker: Ranker | None, number: int
) -> Array:
    """They are all of one kind. Returns the rows of the items that they put on offer.

    The ranker can list a described item, so with one it gets a row before its first event.
    """
    ids = batch["item"]
    kind = batch["kind"][0].as_py()
    if not ranker or kind == Kind.HIDE:
        catalogue.write(batch, items.find(ids))
        return np.empty(0, np.int32)
    if kind == Kind.DETAILS:
        offered = items.add(ids)
        on_trial = offered[catalogue.write(batch, offered)]
    else:
        is_back, has_words = catalogue.hidden_and_described(ids)
        rows = items.add(ids, is_back)  # it may have expired meanwhile
        catalogue.write(batch, rows)
        offered = rows[is_back]
        on_trial = rows[is_back & has_words]
    if len(offered):
        ranker.take_in(offered, on_trial, kind == Kind.UNHIDE, number)
    return offered
