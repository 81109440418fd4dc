"""Any factorisation, learning and trying out candidates on the GPU."""

import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError
from functools import cache
from typing import Any

import numpy as np

from driftrec.compute.jit import Array
from driftrec.compute.lanes import padded
from driftrec.models.rating.cuda.device import open_gpu
from driftrec.models.rating.cuda.mirror import MirroredRows
from driftrec.models.rating.cuda.run import Models, Run
from driftrec.models.rating.cuda.scorer import CandidateScorer
from driftrec.models.rating.cuda.waves import ITEM, USER
from driftrec.models.rating.factorisation import Factorisation, FactorisationSettings
from driftrec.tables.rows import Rows


class OnGpu(Factorisation[Any]):
    """A mixin that makes a factorisation learn and score candidates on the GPU.

    Its tables move to the GPU when it first learns. `predict` reads their copies on the host.
    """

    def __init__(self, settings: FactorisationSettings, key: int) -> None:
        self._gpu = open_gpu()
        self._scorer: CandidateScorer | None = None
        super().__init__(settings, key)

    def learn(self, events: Array, first: int) -> Array:
        if not len(events):
            return np.empty(0, np.float32)
        self.users = users = self._mirrored(self.users)
        self.items = items = self._mirrored(self.items)
        self.shared = shared = self._mirrored(self.shared)
        with self._gpu.working("learning"):
            # All memory is claimed before the launch, so running out of it changes nothing.
            run = Run(self._gpu, self, events, first)
            model = Models(
                users.on_gpu()[None],
                items.on_gpu()[None],
                shared.on_gpu()[None, : shared.size],
                self._gpu.upload(self.prior[None]),
                [padded(self.settings.embedding_size)],
            )
            predictions, _ = run.sweep(model)
            users.written(run.waves.real_tasks[:, USER])
            items.written(run.waves.real_tasks[:, ITEM])
            shared.written(slice(shared.size))
            return predictions[0].cpu().numpy()

    def try_out(
        self,
        candidates: Sequence[FactorisationSettings],
        events: Array,
        first: int,
        counted: slice,
        parts: int,
        cancelled: threading.Event,
    ) -> list[Array]:
        if not candidates or not len(events):
            return [np.zeros(parts) for _ in candidates]
        losses: list[Array] = []
        with self._gpu.working("tuning"):
            if not (self._scorer and self._scorer.is_for(self, events, first)):
                self._scorer = CandidateScorer(self._gpu, self, events, first)
            while waiting := candidates[len(losses) :]:
                if cancelled.is_set():
                    raise CancelledError
                group = waiting[: self._scorer.how_many_fit(waiting)]
                losses += self._scorer.score(group, counted, parts)
        return losses

    def _mirrored(self, rows: Rows) -> MirroredRows:
        """A restored checkpoint or a change of size leaves plain rows."""
        return rows if isinstance(rows, MirroredRows) else MirroredRows(rows, self._gpu)


@cache
def on_gpu(kind: type[Factorisation[Any]]) -> type[OnGpu]:
    return type(f"{kind.__name__}OnGpu", (OnGpu, kind), {})
