"""Loading kernels before the first event."""

import importlib
from contextlib import closing

import numpy as np

from driftrec.events.batch import make_batch
from driftrec.events.details import Details, detail_events
from driftrec.loop.prequential import Loop
from driftrec.loop.settings import LoopSettings


def warm_up(settings: LoopSettings) -> None:
    """Load the kernels and libraries that a stream will need, so that no event waits for them."""
    ids = np.arange(400).astype(str)  # enough to make the id tables grow
    hurried = settings.tuner.model_copy(update={"first_window": 64, "allowance": 512, "budget": 0})
    with closing(Loop(settings.model_copy(update={"tuner": hurried}))) as loop:
        loop.process(detail_events([("0", Details("a", ["a"], {"a": 1}))]))
        loop.process(make_batch(ids, ids, np.arange(400.0)))
    importlib.import_module("river.drift")
