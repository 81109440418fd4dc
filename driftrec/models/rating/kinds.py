"""The learners by name."""

from typing import Any

from driftrec.errors import needs_extra
from driftrec.models.rating.factorisation import AnyFactorisation
from driftrec.models.rating.kalman import KalmanLearner, KalmanSettings
from driftrec.models.rating.sgd import SgdLearner, SgdSettings

ModelSettings = KalmanSettings | SgdSettings

LEARNERS: dict[str, type[Any]] = {"kalman": KalmanLearner, "sgd": SgdLearner}


def make_learner(settings: ModelSettings, key: int, device: str = "cpu") -> AnyFactorisation:
    kind: Any = LEARNERS[settings.kind]
    if device == "cuda":
        with needs_extra("cuda"):
            from driftrec.models.rating.cuda.learner import on_gpu
        kind = on_gpu(kind)
    return kind(settings, key)
