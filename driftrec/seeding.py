"""A new loop: cold, or warm from the seed that the settings name."""

import logging
from typing import TYPE_CHECKING

import numpy as np

from driftrec.compute.jit import Array
from driftrec.errors import needs_extra
from driftrec.events.arrays import keep
from driftrec.events.batch import Batch, joined, with_column
from driftrec.loop.prequential import Loop
from driftrec.loop.seeded.prefix import digest_of, entries_of
from driftrec.loop.seeded.settings import Origin
from driftrec.loop.settings import LoopSettings

if TYPE_CHECKING:
    from driftrec.search_offline.seed import Seed

_LOG = logging.getLogger(__name__)
_AT_ONCE = 2**18


def new_loop(settings: LoopSettings) -> Loop:
    folder = settings.seeding.folder
    if folder is None:
        return Loop(settings)
    with needs_extra("torch"):
        from driftrec.search_offline.seed import load_seed
    seed = load_seed(folder)
    _LOG.info("Seeding with %s events from %s.", f"{len(seed.events):,}", folder)
    return warm_start(seed, settings)


def warm_start(seed: "Seed", settings: LoopSettings) -> Loop:
    """A loop that has the seed's catalogue, and has learned its events and scored none.

    The network joins where its training events end. So it learns the events that the search held
    out, and those give the blend its first weight.
    """
    from driftrec.search_offline.warm_start import copy_network

    events = joined(seed.events.to_batches())
    loop = Loop(settings.with_origin(origin_of(seed, entries_of(events))))
    trained = _end_of_training(_unmapped(events), _unmapped(joined(seed.history.to_batches())))
    _feed(loop, seed.catalogue)
    _feed(loop, events[:trained])
    if loop.member:
        copy_network(seed, loop.member.learner, loop.member.recent, loop.users, loop.items)
        loop.member.lifetime.joined_at = loop.counts.events
    _feed(loop, events[trained:])
    loop.clear_scores()
    assert loop.prefix
    interpreted = loop.meanings.interpret(events)
    loop.prefix.expect(interpreted.batch.filter(~interpreted.passed_over))
    return loop


def origin_of(seed: "Seed", entries: Array) -> Origin:
    best = seed.winners[0].candidate
    vocabulary = seed.vocabulary
    return Origin(
        task=vocabulary.task,
        split=seed.split,
        architecture=best.architecture,
        embedding_size=best.embedding_size,
        centre=vocabulary.scale.centre,
        spread=vocabulary.scale.spread,
        events=len(entries),
        digest=digest_of(entries),
    )


def _unmapped(events: Batch) -> Array:
    """Their entries, without the ratings that the search's `input.types` may have set."""
    ratings = keep(events["rating"], events["type"].is_null())
    return entries_of(with_column(events, "rating", ratings))


def _end_of_training(events: Array, training: Array) -> int:
    """Equal events may come more than once, so it counts the last one's occurrences."""
    occurrences = np.count_nonzero(training == training[-1])
    return int(np.flatnonzero(events == training[-1])[occurrences - 1]) + 1


def _feed(loop: Loop, events: Batch) -> None:
    for start in range(0, len(events), _AT_ONCE):
        loop.process(events[start : start + _AT_ONCE])
