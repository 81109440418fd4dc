"""Stores, topics and ids for the benchmarks that watch a trainer's process."""

import re
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

from driftrec.events.arrays import plain
from infra import services
from infra.services.commands import Command, eventually


@contextmanager
def store_of(kind: str):
    if kind == "redis":
        with services.LocalRedis("--appendonly", "no") as server:
            yield server.address
    else:
        with tempfile.TemporaryDirectory() as folder:
            yield folder if kind == "directory" else None


def new_topic() -> str:
    return f"bench-{uuid.uuid4().hex}"


def long_ids(numbers: np.ndarray) -> pa.Array:
    """Of 36 characters, as a UUID has."""
    ids = np.full((len(numbers), 36), ord("a"), np.uint8)
    ids[:, :8] = ord("a") + (numbers[:, None] >> np.arange(0, 32, 4) & 15)
    return plain(pa.array(ids.view("S36").ravel()).cast(pa.string()))


def resident(command: Command, field: str) -> int:
    return 1024 * int(
        re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{command.pid}/status").read_text())[1]
    )


def await_checkpoint(trainer: Command, events: int) -> None:
    def has_learned() -> bool:
        time.sleep(0.3)
        return trainer.metric("driftrec_events_total") == events

    eventually(has_learned, lambda: trainer.log, seconds=3600)
    learned_at = time.time()
    trainer.until(lambda: trainer.metric("driftrec_checkpoint_timestamp_seconds") > learned_at)
