from contextlib import closing
from functools import cache
from itertools import pairwise

import numpy as np
import pyarrow as pa

from driftrec.evaluation.trace import Trace
from driftrec.events.batch import joined, make_batch
from driftrec.generator.settings import GeneratorSettings
from driftrec.generator.stream import SyntheticStream
from driftrec.loop.prequential import Loop
from driftrec.settings import make_settings


@cache
def ratings(chunks, drift_every=0, random_seed=0, **shape):
    """A synthetic stream, in chunks of 2,000 events."""
    settings = GeneratorSettings(
        chunks=chunks, drift_every=drift_every, **{"users": 300, "items": 150} | shape
    )
    return joined(list(SyntheticStream(settings, random_seed)))


def clicks(count, users=60, items=200, step=1, random_seed=0):
    """Events without ratings. Each user mostly goes on to the item `step` after their last."""
    random = np.random.default_rng(random_seed)
    who, last, what = random.integers(users, size=count), random.integers(items, size=users), []
    for user, jump in zip(who, random.random(count) < 0.2, strict=True):
        last[user] = random.integers(items) if jump else (last[user] + step) % items
        what.append(last[user])
    return make_batch(who.astype(str), np.array(what).astype(str), pa.nulls(count, pa.float64()))


def with_column(batch, name, values):
    index = batch.schema.get_field_index(name)
    return batch.set_column(index, name, pa.array(values, batch[name].type))


def run(batch, settings=None, cuts=()):
    """Returns the trace, the predictions and the ranks."""
    with closing(Loop(make_settings(settings or {}))) as loop:
        trace = Trace(loop)
        parts = [trace.process(batch[a:b]) for a, b in pairwise([0, *sorted(cuts), len(batch)])]
    return trace, *(np.concatenate([part[n] for part in parts]) for n in range(2))
