"""Gives the compiled learners what a search's network has learned about items."""

from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftrec.compute.jit import Array
from driftrec.events.batch import Batch
from driftrec.loop.prequential import Loop
from driftrec.loop.settings import LoopSettings
from driftrec.models.ranking.embedding.mixing import ItemVectors, mix_items
from driftrec.models.rating.priming import prime_items
from driftrec.tables.ids import UNKNOWN
from driftrec.tuner.settings import TunerSettings

UNTUNED_RATING = LoopSettings(task="rating", tuner=TunerSettings(enabled=False))


def primed_loop(settings: LoopSettings, items: pa.StringArray, factors: Array) -> Loop:
    """A new loop, whose rating learner starts these items from `factors`."""
    loop = Loop(settings)
    assert loop.rating
    prime_items(loop.rating.learner, loop.items.add(items), factors)
    loop.rating.start(0)  # or it would drop the rows while it waits for a rating
    return loop


def hand_over_factors(loop: Loop, items: pa.StringArray, factors: Array, learned: Batch) -> None:
    """Replace the rating learner's weights by those that `learned` makes of a start from `factors`.

    That happens in another loop. The factors were fitted to these very events, so their errors are
    too low, and would mislead the tuner, the intervals and the drift detector.
    """
    assert loop.rating
    loop.rating.tuner.conclude_round(loop.counts.events)
    learner = loop.rating.learner
    shared = {name: getattr(loop.settings, name) for name in ("random_seed", "input")}
    settings = UNTUNED_RATING.model_copy(update=shared | {"model": learner.settings})
    with closing(primed_loop(settings, items, factors)) as primed:
        primed.process(learned)
    assert primed.rating
    given = primed.rating.learner
    for side, own_ids, given_ids, own_rows, given_rows in (
        ("user", loop.users, primed.users, learner.users, given.users),
        ("item", loop.items, primed.items, learner.items, given.items),
    ):
        ids = pc.unique(learned[side]).drop_null()
        rows = own_ids.find(ids)
        held = np.flatnonzero((rows != UNKNOWN) & (rows < own_rows.size))
        own_rows.put(rows[held], given_rows.take(given_ids.find(ids)[held]).used)
    learner.shared.put(slice(given.shared.size), given.shared.used)
    loop.rating.tuner.renew_window()


def hand_over_vectors(loop: Loop, items: pa.StringArray, vectors: ItemVectors) -> None:
    assert loop.ranking
    loop.ranking.tuner.conclude_round(loop.counts.events)
    mix_items(loop.ranking.ranker.embedding, loop.items.find(items), vectors)
    loop.ranking.tuner.renew_window()
