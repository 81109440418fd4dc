"""Rows that stay on the GPU, with a copy on the host that catches up when it is read."""

import threading

import numpy as np
import torch

from driftrec.compute.jit import Array
from driftrec.models.rating.cuda.device import Gpu
from driftrec.tables.rows import Rows

_COPIED_BYTES = 2**26


class MirroredRows(Rows):
    """Rows on the GPU, with a copy on the host that catches up when it is read.

    `values` is read-only, since the GPU would miss a write that did not go through `put`.
    """

    def __init__(self, rows: Rows, gpu: Gpu) -> None:
        """Takes over from `rows`, which must not be used again."""
        self.size = rows.size
        self.changed = rows.changed
        self.readers = rows.readers
        self._host = rows.values
        self._gpu = gpu
        self._tensor = torch.empty((0, *rows.values.shape[1:]))
        self._newer_on_host = _Marks()
        self._newer_on_gpu = _Marks()
        self._newer_on_host.add(slice(rows.size), len(self._host))
        self._marking = threading.Lock()  # so that a reader on another thread loses no mark

    @property
    def values(self) -> Array:
        with self._marking, self._gpu.working("learning"):
            for index in self._pieces(self._newer_on_gpu):
                self._host[index] = self._tensor[self._gpu.upload(index)].cpu().numpy()
            self._newer_on_gpu = _Marks()
        view = self._host.view()
        view.flags.writeable = False
        return view

    @values.setter
    def values(self, values: Array) -> None:
        self._host = values

    def reserve(self, capacity: int) -> None:
        if capacity > len(self._host):  # without reading `values`, which would copy rows
            super().reserve(capacity)

    def put(self, index: Array | slice | int, values: Array | float) -> None:
        with self._marking:  # or a reader that is catching up would bring the old rows back
            self._host[index] = values
            self.changed[index] = True
            self._newer_on_host.add(index, len(self._host))
            self._newer_on_gpu.remove(index, len(self._host))

    def on_gpu(self) -> torch.Tensor:
        """All rows, and spare ones. Call `written` for those that a kernel changes."""
        if len(self._tensor) < max(len(self._host), 1):
            shape = max(len(self._host), 1), *self._host.shape[1:]
            larger = torch.zeros(shape, dtype=torch.float32, device=self._gpu.device)
            larger[: len(self._tensor)] = self._tensor
            self._tensor = larger
        for index in self._pieces(self._newer_on_host):
            self._tensor[self._gpu.upload(index)] = self._gpu.upload(self._host[index])
        self._newer_on_host = _Marks()
        return self._tensor

    def written(self, index: Array | slice) -> None:
        self.changed[index] = True
        with self._marking:
            self._newer_on_gpu.add(index, len(self._host))

    def _pieces(self, marks: "_Marks") -> list[Array]:
        index = np.flatnonzero(marks.rows)
        step = _COPIED_BYTES // (4 * self._host.shape[1])
        return [index[start : start + step] for start in range(0, len(index), step)]


class _Marks:
    """A set of rows that costs nothing while it is empty."""

    def __init__(self) -> None:
        self.rows = np.zeros(0, np.bool_)

    def add(self, index: Array | slice | int, capacity: int) -> None:
        self._reserve(capacity)
        self.rows[index] = True

    def remove(self, index: Array | slice | int, capacity: int) -> None:
        self._reserve(capacity)
        self.rows[index] = False

    def _reserve(self, capacity: int) -> None:
        if capacity > len(self.rows):
            self.rows = np.pad(self.rows, (0, capacity - len(self.rows)))
