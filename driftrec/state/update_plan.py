"""Which parts of a state may wait for a checkpoint. Any path that is not named here may not.

So a new table reaches replicas with every update, and is always in step with the ids. Name it here
only if it costs many bytes an event, which `python -m benchmarks.writes tables` shows.
"""

from driftrec.state.migrations import matches
from driftrec.state.root import SavedState
from driftrec.store.quick import UpdatePlan
from driftrec.tables.stored import leaves

UNREAD = (
    "history.overlap.*",
    "loop.*.tuner.window.*",
    "loop.duplicates.*",
    "loop.expiry.*",
    "loop.prefix.entries",
    "loop.prefix.spans",
    "loop.prefix.users",
    "loop.ranking.ranker.combiner.lists",
    "loop.ranking.ranker.examples.*",
    "loop.rating.baseline.*",
    "loop.rating.history.*",
)
"""Only learning reads these."""

LAGGING = (
    "loop.*.member.learner.items",
    "loop.*.member.learner.shared",
    "loop.*.member.learner.users",
    "loop.ranking.ranker.combiner.centre",
    "loop.ranking.ranker.combiner.layers",
    "loop.ranking.ranker.embedding.items",
    "loop.ranking.ranker.embedding.shared",
    "loop.ranking.ranker.embedding.users",
)
"""Weights: they hold no row numbers, and a row of zeros is that of an id not yet learned."""


def update_plan(state: SavedState) -> UpdatePlan:
    paths = [leaf.path for leaf in leaves(state)]
    return UpdatePlan(
        unread=frozenset(path for path in paths if matches(path, UNREAD)),
        lagging=frozenset(path for path in paths if matches(path, LAGGING)),
        owners={"user": "loop.users.spans", "item": "loop.items.spans"},
    )
