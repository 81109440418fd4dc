"""A streaming recommender that notices drift and tunes itself. docs/python.md is the manual."""

from importlib import import_module
from typing import TYPE_CHECKING

from driftrec.caches import ensure_cache
from driftrec.errors import DriftrecError

ensure_cache()

__all__ = [
    "DriftrecError",
    "Predicted",
    "Reason",
    "Recommendations",
    "Recommender",
    "Report",
    "ScoredItem",
    "Status",
    "evaluate",
]

if TYPE_CHECKING:
    from driftrec.evaluation.run import evaluate
    from driftrec.loop.rating import Predicted
    from driftrec.loop.report import Report
    from driftrec.queries.answers import Reason, Recommendations, ScoredItem
    from driftrec.queries.status import Status
    from driftrec.recommender import Recommender
else:
    # Imported on first use, so that the command line starts without numba and Arrow.
    _HOMES = {
        "Predicted": "loop.rating",
        "Reason": "queries.answers",
        "Recommendations": "queries.answers",
        "Recommender": "recommender",
        "Report": "loop.report",
        "ScoredItem": "queries.answers",
        "Status": "queries.status",
        "evaluate": "evaluation.run",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'driftrec' has no attribute {name!r}")
        return getattr(import_module(f"driftrec.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
