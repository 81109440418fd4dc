"""Holding a stream of batches back, to a rate or to a multiple of its recorded time."""

import time
from collections.abc import Iterable, Iterator

import numpy as np

from driftrec.errors import DriftrecError
from driftrec.events.batch import Batch, numbers

_TICK = 0.02


def paced(batches: Iterable[Batch], rate: float | None, speed: float | None) -> Iterator[Batch]:
    """The same events, none before it is due. Without `rate` or `speed`, all are due at once."""
    started = time.monotonic()
    sent = 0
    first_time = None
    for batch in filter(len, batches):
        if rate:
            due = (sent + np.arange(len(batch))) / rate
        elif speed:
            if batch["timestamp"].null_count:
                raise DriftrecError("--speed needs a time for every event. Use --rate instead.")
            seconds = numbers(batch["timestamp"], 0) / 1000
            first_time = seconds[0] if first_time is None else first_time
            due = (seconds - first_time) / speed
        else:
            due = np.zeros(len(batch))
        start = 0
        while (stop := int(due.searchsorted(time.monotonic() - started, "right"))) < len(batch):
            if stop > start:
                yield batch[start:stop]
                start = stop
            time.sleep(_TICK)
        yield batch[start:]
        sent += len(batch)
