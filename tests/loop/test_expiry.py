"""Idle ids go, no others do, and memory and the store level off."""

import numpy as np
import pyarrow as pa
import pytest

from driftrec.events.batch import make_batch
from driftrec.loop.prequential import Loop
from driftrec.settings import make_settings
from driftrec.store.blobs import open_blobs
from driftrec.store.format import Manifest
from driftrec.store.saving import Saver
from driftrec.tables.stored import state_bytes
from driftrec.tuner.tuner import STEP

DAY = 86_400_000
START = 1_700_000_000_000


def expiring_loop(days):
    limits = {"user_days": days, "item_days": days}
    return Loop(make_settings({"expiry": limits, "tuner.enabled": False}))


def one_step(name, day):
    """A step's events, by a thousand users on a hundred items that are all named after `name`."""
    numbers = np.arange(STEP)
    users, items = (np.char.add(f"{name}-", (numbers % n).astype(str)) for n in (1000, 100))
    times = np.broadcast_to(START + np.asarray(day) * DAY, STEP).astype(int)
    return make_batch(users, items, 1.0 + numbers % 5, times)


def knows(loop, name):
    ids = pa.array([f"{name}-0"])
    return bool(loop.users.find(ids)[0] >= 0), bool(loop.items.find(ids)[0] >= 0)


def test_with_ids_that_keep_changing_memory_and_store_level_off(tmp_path):
    loop = expiring_loop(2)
    blobs = open_blobs(tmp_path)
    memory = []
    store = []
    blobs.acquire()
    saver = Saver(blobs, loop, Manifest(topic="t", settings={}))
    for day in range(24):
        loop.process(one_step(f"{day:02}", day))
        saver.save()
        memory.append(state_bytes(loop))
        store.append(sum(file.stat().st_size for file in tmp_path.iterdir()))
        assert knows(loop, f"{max(day - 2, 0):02}") == (True, True)
    assert knows(loop, "17") == (False, False)
    assert loop.users.row_count <= 7000
    assert memory[-1] <= 1.02 * memory[11]  # the log of errors has yet to fill its ring
    assert max(store[16:]) <= 1.1 * max(store[8:16])


@pytest.mark.parametrize(
    "days",
    [
        [1, np.where(np.arange(STEP) == STEP - 1, 99_999, 2), 3, 4],
        [1, 99_999, 3, 4],
        [1, -19_000, 3, 4],
        [1, -900, -900, -900, 2, 3],
    ],
    ids=["one event in the future", "a burst in the future", "a burst in the past", "a backfill"],
)
def test_absurd_times_neither_expire_the_living_nor_stop_expiry(days):
    loop = expiring_loop(10)
    loop.process(one_step("early", 0))
    for day in days:
        loop.process(one_step("busy", day))
    assert knows(loop, "early") == (True, True)
    for day in (20, 21, 22):
        loop.process(one_step("busy", day))
    assert (knows(loop, "early"), knows(loop, "busy")) == ((False, False), (True, True))


@pytest.mark.parametrize(("days", "timed_first", "warnings"), [(2, 0, 1), (2, 1, 1), (None, 0, 0)])
def test_expiry_says_once_that_it_needs_times(days, timed_first, warnings, caplog):
    loop = Loop(make_settings({"expiry.user_days": days, "task": "rating", "tuner.enabled": False}))
    batch = one_step("a", 0)
    loop.process(batch[:timed_first])
    assert not caplog.text
    for _ in range(2):
        loop.process(make_batch(batch["user"], batch["item"], batch["rating"]))
    assert caplog.text.count("nothing expires") == warnings
