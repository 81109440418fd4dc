"""Scores the tuner's candidates side by side, on a window that stays on the GPU between steps."""

import copy
from collections.abc import Sequence

import numpy as np
import torch

from driftrec.compute.jit import Array
from driftrec.compute.lanes import padded
from driftrec.models.rating.cuda.device import Gpu
from driftrec.models.rating.cuda.run import Models, Run
from driftrec.models.rating.factorisation import AnyFactorisation, FactorisationSettings
from driftrec.models.rating.layout import PRIOR_ROWS
from driftrec.models.rating.resize import resized, split_prior


def _same(left: Array, right: Array) -> bool:
    return left.shape == right.shape and np.array_equal(left.view(np.int64), right.view(np.int64))


class CandidateScorer:
    """A window on the GPU, on which the tuner's candidates are scored side by side."""

    def __init__(self, gpu: Gpu, learner: AnyFactorisation, events: Array, first: int) -> None:
        self._gpu = gpu
        self._events = events.copy()
        self._first = first
        self._before = learner.excerpt(np.arange(learner.users.size), np.arange(learner.items.size))
        self._run = Run(gpu, learner, events, first)
        self._rows = max(learner.users.size, 1), max(learner.items.size, 1)
        self._starts: dict[bytes, list[torch.Tensor]] = {}

    def is_for(self, learner: AnyFactorisation, events: Array, first: int) -> bool:
        before = self._before
        return (
            (first, learner.settings) == (self._first, before.settings)
            and _same(np.ascontiguousarray(events), self._events)
            and _same(learner.users.used, before.users.used)
            and _same(learner.items.used, before.items.used)
            and _same(learner.shared.used, before.shared.used)
        )

    def how_many_fit(self, candidates: Sequence[FactorisationSettings]) -> int:
        """Half of the spare memory is left to the learner, whose tables grow meanwhile."""
        widest = max(map(self._before.row_width, candidates))
        each = 4 * (widest * sum(self._rows) + len(self._events))
        return max(self._gpu.spare_bytes() // 2 // each, 1)

    def score(
        self, candidates: Sequence[FactorisationSettings], counted: slice, parts: int
    ) -> list[Array]:
        _, sums = self._run.sweep(self._models(candidates), counted, parts)
        return list(sums.cpu().numpy())

    def _models(self, candidates: Sequence[FactorisationSettings]) -> Models:
        gpu = self._gpu
        before = copy.copy(self._before)
        count = len(candidates)
        old_size = before.settings.embedding_size
        widest = max(map(before.row_width, candidates))
        priors = np.zeros((count, len(PRIOR_ROWS), widest), np.float32)
        multipliers = np.zeros((count, 2, widest), np.float32)
        starts = []
        for number, candidate in enumerate(candidates):
            before.settings = candidate
            width = before.row_width(candidate)
            priors[number, :, :width] = before.prior
            common, multipliers[number, :, :width] = split_prior(
                before.prior, before.PLANES, old_size, candidate.embedding_size
            )
            starts.append(self._start(common, candidate.embedding_size))
        scales = gpu.upload(multipliers)
        users, items = (scales.new_empty((count, rows, widest)) for rows in self._rows)
        for number, start in enumerate(starts):
            for side, (table, rows) in enumerate(zip((users, items), start, strict=True)):
                width = rows.shape[1]
                torch.mul(
                    rows, scales[number, side, :width], out=table[number, : len(rows), :width]
                )
        shared = gpu.upload(np.tile(before.shared.used, (count, 1, 1)))
        sizes = [padded(candidate.embedding_size) for candidate in candidates]
        return Models(users, items, shared, gpu.upload(priors), sizes)

    def _start(self, common_prior: Array, size: int) -> list[torch.Tensor]:
        """The users and items that all candidates of this size start from."""
        name = b"%d %b" % (size, common_prior.tobytes())
        if name not in self._starts:
            before = self._before
            tables = (before.users, before.items)
            old_size = before.settings.embedding_size
            if size != old_size:
                tables = resized(*tables, common_prior, before.PLANES, old_size, size, before.key)
            self._starts[name] = [self._gpu.upload(table.used) for table in tables]
        return self._starts[name]
