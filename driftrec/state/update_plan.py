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
    "loop.ranking.ranker.embedding.users.free*",
    "loop.ranking.ranker.embedding.users.held",
    "loop.ranking.ranker.examples.*",
    "loop.rating.baseline.*",
    "loop.rating.history.*",
)
"""Only learning reads these, or only a table that changes with checkpoints alone leads to them."""

LAGGING = {
    "loop.*.member.learner.items": 200,
    "loop.*.member.learner.shared": 16,
    "loop.*.member.learner.users": 0,
    "loop.ranking.ranker.combiner.layers": 8,
    "loop.ranking.ranker.embedding.items": 200,
    "loop.ranking.ranker.embedding.users.places": 0,
}
"""Weights, each with the bytes for an event that updates may spend on it.

They hold no rows of ids, and a row of zeros is that of an id not yet learned.
"""


def update_plan(state: SavedState) -> UpdatePlan:
    paths = [leaf.path for leaf in leaves(state)]
    return UpdatePlan(
        unread=frozenset(path for path in paths if matches(path, UNREAD)),
        lagging={
            path: size for each, size in LAGGING.items() for path in paths if matches(path, [each])
        },
        owners={"user": "loop.users.spans", "item": "loop.items.spans"},
    )
