"""Stores, topics and ids for the benchmarks that watch a trainer's process."""

import re
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

from driftrec.events.arrays import plain
from driftrec.events.batch import Batch, make_batch
from driftrec.loop.prequential import Loop
from driftrec.tables.rows import Rows
from driftrec.tables.stored import leaves
from infra import services
from infra.services.commands import Command, eventually

CLICKS = 5
"""Of each of a shop's users."""
_USERS_AT_ONCE = 20_000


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


def shop_clicks(users: int, items: int) -> Iterator[Batch]:
    """Each user's first click goes round the catalogue. The others follow a power law."""
    random = np.random.default_rng(0)
    for start in range(0, users, _USERS_AT_ONCE):
        numbers = np.arange(start, min(start + _USERS_AT_ONCE, users))
        chosen = (items ** random.random((CLICKS, len(numbers))) - 1).astype(int)
        chosen[0] = numbers % items
        ids = long_ids(np.tile(numbers, CLICKS))
        yield make_batch(ids, pa.array(chosen.ravel()).cast("str"), pa.nulls(len(ids), "double"))


def user_bytes(loop: Loop) -> int:
    tables = {each.path: each.value for each in leaves(loop) if isinstance(each.value, Rows)}
    of_users = "users.", "ranking.ranker.profiles.", "ranking.ranker.embedding.users."
    return sum(rows.used.nbytes for path, rows in tables.items() if path.startswith(of_users))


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
