import threading
from concurrent.futures import CancelledError
from contextlib import closing

import numpy as np
import pyarrow as pa

import driftrec
from driftrec.events.batch import erasures, make_batch
from driftrec.loop import tombstones as module
from driftrec.loop.prequential import Loop
from driftrec.loop.seeded.prefix import Prefix
from driftrec.loop.tombstones import Tombstones, digests
from driftrec.settings import make_settings
from driftrec.state.root import load_newest
from driftrec.store.blobs import open_blobs
from driftrec.store.parts import Changes, Update, announce_restored, digest
from driftrec.tables.ids import fingerprints
from driftrec.tables.stored import all_tables
from driftrec.tuner.round import Round
from tests.formats.released_examples import ERASED, ERASED_LATER
from tests.formats.test_released import unpack
from tests.support.streams import ratings

TUNED = {"task": "rating", "model.factor_variance": 0.0017, "tuner.least_gain": 0}


def shows(root, user):
    """Whether a table has the id's fingerprint, which can be turned back into a short id."""
    fingerprint = fingerprints(pa.array([user])).tobytes()
    return any(fingerprint in table.used.tobytes() for table in all_tables(root))


def test_a_tombstone_does_not_show_a_short_id():
    loop = Loop(make_settings({"task": "rating"}))
    ((noted, _),) = loop.process(erasures(["ann"])).news.erasures
    assert not shows(loop, "ann")
    assert noted != fingerprints(pa.array(["ann"])).item()


def test_nor_do_the_events_that_a_seed_expects():
    users = list("abcdef")
    prefix = Prefix(None)
    prefix.expect(make_batch(users, users, np.ones(6)))
    for gone, user in enumerate(users):
        assert shows(prefix, user)
        prefix.erase(pa.array([user]))
        assert not shows(prefix, user)
        left = prefix._owners(pa.array(users))
        assert (left >= 0).tolist() == [place > gone for place in range(6)]
        assert prefix._spans.values["stop"][left[left >= 0]].all()


def test_released_tombstones_are_converted_in_the_ring_and_the_manifest(tmp_path):
    state = unpack("ratings", tmp_path) / "state"
    ((noted, _),) = load_newest(open_blobs(state))[0].erasures
    assert noted == digests(pa.array([ERASED_LATER])).item()
    with driftrec.Recommender.load(state) as model:
        loop = model._state.loop
        for user in (ERASED, ERASED_LATER):
            assert not shows(loop, user)
            model.learn(user, "i1", 5, 1_700_000_000)
            assert not model.user(user).known


def test_the_latest_tombstones_cover_as_a_plain_list_does(monkeypatch):
    monkeypatch.setattr(module, "_KEPT", 16)
    random = np.random.default_rng(0)
    names = np.arange(30).astype(str)
    tombstones = Tombstones()
    plain = []
    for _ in range(200):
        count = random.choice([0, 1, 3, 40], p=[0.1, 0.6, 0.25, 0.05])
        users = random.choice(names, count).tolist()
        times = random.integers(100, size=count).tolist()
        plain = [*plain, *zip(users, times, strict=True)][-16:]
        if count:
            tombstones.add(list(zip(digests(pa.array(users)).tolist(), times, strict=True)))
        if random.random() < 0.1:
            tombstones.restored()
        times = random.integers(100, size=30)
        covered = tombstones.covered(
            make_batch(names, names, np.ones(30), times), np.ones(30, bool)
        )
        expected = {int(user) for user, time in plain if times[int(user)] <= time}
        assert set(covered.tolist()) == expected


def restarted(loop):
    copy = Loop(loop.settings)
    Update(copy, list(Changes(loop).parts(everything=True))).apply()
    announce_restored(copy)
    return copy


def test_an_erasure_does_not_wait_for_a_round_and_a_restart_decides_the_same(monkeypatch):
    stream = ratings(4)
    victims = stream["user"][:400].unique().to_pylist()[:100]
    rounds = []
    may_run = threading.Event()
    run = Round.run

    def held_up(self):
        rounds.append(self)
        if not may_run.wait(20):
            raise CancelledError  # this fails whoever waited for it
        return run(self)

    monkeypatch.setattr(Round, "run", held_up)
    with closing(Loop(make_settings(TUNED))) as loop:
        loop.process(stream[:4100])
        assert loop.tuners["rating"].phase == "searching"
        for number, victim in enumerate(victims):
            loop.process(erasures([victim]))
            loop.process(make_batch(["other"] * 10, ["i"] * 10, np.full(10, 1.0 + number % 5)))
        may_run.set()
        with closing(restarted(loop)) as copy:
            for each in (loop, copy):
                each.process(make_batch(stream["user"], stream["item"], stream["rating"])[4100:])
            assert digest(copy) == digest(loop)
        assert loop.decisions[0].adopted
    assert len(rounds) < 12
