"""Devices, events and learners for the tests here and in tests/gpu."""

from typing import NamedTuple

import numpy as np
import torch

from driftrec.models.rating.cuda import learner as on_gpu
from driftrec.models.rating.cuda.device import Simulator
from driftrec.models.rating.events import EVENT
from driftrec.models.rating.history import History
from driftrec.models.rating.kalman import KalmanSettings
from driftrec.models.rating.kinds import make_learner
from driftrec.models.rating.sgd import SgdSettings
from driftrec.tables.rows import VOID

GPU = "gpu" if torch.cuda.is_available() else "simulator"
SETTINGS = {"kalman": KalmanSettings, "sgd": SgdSettings}
USERS, ITEMS, KEY = 30, 40, 2**55 + 12345
LATE = 2**33 + 100
"""An event number past 32 bits, in the middle of a block of full length."""


class Device(NamedTuple):
    name: str

    @property
    def setting(self):
        return "cpu" if self.name == "cpu" else "cuda"

    def afford(self, many, few):
        """The simulator learns a few hundred events a second."""
        return few if self.name == "simulator" else many


def use_device(name, monkeypatch, **simulated):
    if name == "simulator":
        monkeypatch.setattr(on_gpu, "open_gpu", lambda: Simulator(**simulated))
    return Device(name)


def make_ratings(count, users=USERS, items=ITEMS, random_seed=0):
    """Row numbers and ratings of about unit scale. Users come in bursts, and pairs repeat."""
    random = np.random.default_rng(random_seed)
    user = np.repeat(random.integers(users, size=count), random.geometric(0.4, count))[:count]
    item = random.integers(items, size=count)
    p, q = random.normal(0, 0.6, (users, 3)), random.normal(0, 0.6, (items, 3))
    taste = (p[user, 1:] * q[item, 1:]).sum(1)
    return user, item, p[user, 0] + q[item, 0] + taste + random.normal(0, 0.2, count)


def make_events(count, users=USERS, items=ITEMS, random_seed=0):
    """Some are void, and the others come with an event to rehearse."""
    events = np.zeros(count, EVENT)
    events["user"], events["item"], events["target"] = make_ratings(
        count, users, items, random_seed
    )
    events["low"], events["high"] = -1.5, 1.5
    events["past_user"] = events["past_item"] = events["user"][5::17] = VOID
    History(256, random_seed).draw(events, 0)
    return events


def new_learner(kind, device="cpu", users=USERS, items=ITEMS, **settings):
    learner = make_learner(SETTINGS[kind](**{"rehearsal": 0.3, **settings}), KEY, device)
    learner.users.grow(users)
    learner.items.grow(items)
    return learner


def trained_learner(kind, device="cpu", **settings):
    """It has learned on the CPU, which is quick, and has not seen its last user and item."""
    teacher, learner = new_learner(kind, **settings), new_learner(kind, device, **settings)
    teacher.learn(make_events(3000, USERS - 1, ITEMS - 1), 0)
    learner.users, learner.items, learner.shared = teacher.users, teacher.items, teacher.shared
    return learner


def changed(settings, **changes):
    return settings.model_copy(update=changes)


def tables(learner):
    return [rows.used.copy() for rows in (learner.users, learner.items, learner.shared)]


def assert_same_tables(left, right, tolerance=0):
    for one, other in zip(left, right, strict=True):
        np.testing.assert_allclose(one, other, tolerance, tolerance, equal_nan=False)
