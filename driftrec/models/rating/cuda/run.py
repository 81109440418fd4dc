"""A run of events on the GPU, and one launch that takes any number of models through it."""

from typing import NamedTuple

import numpy as np
import torch

from driftrec.compute.jit import Array
from driftrec.models.rating.cuda.device import Gpu
from driftrec.models.rating.cuda.shares import span_for
from driftrec.models.rating.cuda.sweep import Design
from driftrec.models.rating.cuda.waves import make_waves
from driftrec.models.rating.factorisation import AnyFactorisation


class Models(NamedTuple):
    """The weights of the models that one launch trains side by side.

    They are contiguous tensors, by model, row and column. A narrow model leaves columns unused.
    """

    users: torch.Tensor
    items: torch.Tensor
    shared: torch.Tensor
    priors: torch.Tensor
    sizes: list[int]
    """Each one's factors, with their padding."""


class Run:
    """A run of events, ordered into waves and uploaded to the GPU."""

    def __init__(self, gpu: Gpu, learner: AnyFactorisation, events: Array, first: int) -> None:
        """There must be at least one event."""
        self._gpu = gpu
        self._first = first
        self._key = learner.key
        self._kind = learner.FORMULAS, learner.PLANES, learner.shared.size
        rows = max(learner.users.size, 1), max(learner.items.size, 1)
        self.waves = make_waves(events, first, *rows, gpu.warps)
        self._waves = [gpu.upload(part) for part in self.waves]
        self._events = gpu.upload(np.ascontiguousarray(events).view(np.int32)).view(len(events), -1)

    def sweep(
        self, models: Models, counted: slice = slice(0), parts: int = 1
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Have each model learn. Returns their predictions, and `sum_losses` of those counted."""
        gpu = self._gpu
        count = len(models.sizes)
        length = len(self._events)
        predictions = torch.empty((count, length), dtype=torch.float32, device=gpu.device)
        sums = torch.empty((count, parts), dtype=torch.float64, device=gpu.device)
        gpu.launch(
            Design(*self._kind, span_for(max(models.sizes), gpu.warp_size), gpu.warps),
            count,
            models.users.flatten(end_dim=1),
            models.items.flatten(end_dim=1),
            models.shared,
            models.priors,
            gpu.upload(np.array(models.sizes, np.int32)),
            self._events,
            *self._waves,
            predictions,
            sums,
            self._key,
            self._first,
            *counted.indices(length)[:2],
        )
        return predictions, sums
