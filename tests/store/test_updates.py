"""Updates keep a replica's quick tables exact, and the next checkpoint leaves no trace of them."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from driftrec.errors import UnavailableError
from driftrec.state.migrations import Migrator
from driftrec.store import parts, updates
from driftrec.store.format import Manifest, is_update
from driftrec.store.loading import Follower
from driftrec.store.parts import digest
from driftrec.store.quick import UpdatePlan
from driftrec.store.saving import Saver
from driftrec.tables.rows import Rows
from driftrec.tables.stored import Stateful, stored
from tests.store.test_store import MemoryBlobs, Model

PLAN = UpdatePlan(frozenset({"window"}), {"vectors": 16, "weights": 5}, {"user": "owners"})


class Users(Stateful):
    """Each row of `vectors` is blank, or begins with the number of its owner."""

    quick = stored("quick")
    switch = stored("switch")
    owners = stored("owners")
    vectors = stored("vectors", per="user", columns={"count": 1})
    weights = stored("weights")
    window = stored("window")

    def __init__(self, _manifest=None):
        self.quick = Model()
        self.switch = np.zeros(1, np.bool_)
        self.owners = Rows(np.int64)
        self.vectors = Rows(np.int64, 2)
        self.weights = Rows(np.float32, size=3)
        self.window = Rows(np.float32)

    def change(self, seed):
        random = np.random.default_rng(seed)
        self.quick.change(seed)
        self.switch = ~self.switch
        self.window.append(random.random(2))
        self.weights.put(0, random.random())
        if not random.integers(8):
            self.weights = Rows(np.float32, size=random.integers(1, 4))
        taken = random.integers(self.owners.size + 3, size=2)
        self.owners.grow(int(taken.max()) + 1)
        self.vectors.grow(self.owners.size)
        self.forget(taken, taken[:0])
        self.owners.put(taken, random.integers(1, 2**62, size=2))
        for row in random.integers(self.owners.size, size=4):
            self.vectors.put(row, [self.owners.values[row], random.integers(99)])

    def quick_part(self):
        sizes = self.vectors.size, self.weights.size
        return digest(self.quick), self.switch.item(), self.owners.used.tolist(), sizes


@pytest.fixture(autouse=True, scope="module")
def small_blobs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parts, "PART_BYTES", 512)
        patch.setattr(updates, "PART_BYTES", 512)
        yield


def follower_of(blobs, takes_updates=True):
    follower = Follower(blobs, Users, Migrator, takes_updates=takes_updates)
    follower.poll()
    return follower


def started(updates=0):
    blobs = MemoryBlobs()
    model = Users()
    saver = Saver(blobs, model, Manifest(topic="t", settings={}), plan=PLAN)
    saver.save()
    for seed in range(updates):
        model.change(seed)
        saver.update(1)
    return blobs, model, saver


ACTIONS = st.sampled_from(["update"] * 5 + ["save", "purge", "crash"])
FAILURES = st.one_of(st.none(), st.none(), st.tuples(st.integers(0, 8), st.booleans()))


@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(0, 2**32), ACTIONS, FAILURES, st.booleans()), min_size=8))
def test_a_replica_is_always_at_one_moment_of_one_writer(steps):
    blobs, model, saver = started()
    replica = follower_of(blobs)
    moments = [model.quick_part()]
    checkpoints = {digest(model)}
    for seed, action, failure, polls in steps:
        if action == "crash":
            found = follower_of(blobs, takes_updates=False)
            model = found.root
            assert digest(model) in checkpoints, "a restart ignores updates"
            saver = Saver(blobs, model, found.manifest, in_step=True, plan=PLAN)
            continue
        model.change(seed)
        moments.append(model.quick_part())
        if action == "update" and not saver.updates.is_intact():
            action = "save"
        if action != "update":
            checkpoints.add(digest(model))
        blobs.calls_left, blobs.late = failure or (None, False)
        with suppress(UnavailableError):
            saver.update(1) if action == "update" else getattr(saver, action)()
        blobs.calls_left = None
        if polls:
            replica.poll()
        for root in [follower_of(blobs).root, *([replica.root] if polls else [])]:
            assert root.quick_part() in (moments if failure else moments[-1:])
            theirs = root.vectors.used[:, 0]
            assert ((theirs == 0) | (theirs == root.owners.used)).all()
            if action != "update" and not failure:
                assert digest(root) == digest(model)
                assert not any(map(is_update, blobs.blobs))


def test_weights_can_wait_and_a_checkpoint_makes_no_replica_load_again():
    blobs, model, saver = started(updates=1)
    saver.save()
    replica = follower_of(blobs)
    root = replica.root
    before = root.vectors.used.copy(), root.window.size
    model.vectors.put(slice(model.vectors.size), 7)
    model.window.append(np.ones(5))
    model.switch = ~model.switch
    saver.update(0)
    assert replica.poll() and not replica.poll()
    assert replica.manifest.saved_at > saver.manifest.saved_at
    assert (root.vectors.used.tolist(), root.window.size) == (before[0].tolist(), before[1])
    model.switch = ~model.switch
    saver.save()
    replica.poll()
    assert replica.root is root
    assert digest(root) == digest(model)


def test_an_allowance_goes_to_the_rows_with_the_most_news_for_their_age():
    blobs, model, saver = started()
    model.owners.append(np.arange(1, 5))
    model.vectors.append(np.array([[1, 100], [2, 100], [3, 0], [4, 100]]))
    saver.save()
    replica = follower_of(blobs)
    model.vectors.put(slice(4), [[1, 150], [2, 101], [3, 1], [-4, 100]])
    model.weights.put(0, 1)
    saver.update(2)
    replica.poll()
    assert replica.root.vectors.used.tolist() == [[1, 150], [2, 100], [3, 1], [4, 100]]
    assert replica.root.weights.used[0] == 0
    model.vectors.changed[:4] = model.weights.changed[0] = True
    saver.update(9)
    replica.poll()
    assert replica.root.vectors.used.tolist() == [[1, 150], [2, 101], [3, 1], [4, 100]]
    assert replica.root.weights.used[0] == 1


@pytest.mark.parametrize("harm", ["the last is lost", "one is lost", "one is flipped"])
def test_a_replica_waits_behind_a_spoiled_update_and_the_writer_finds_it(harm):
    blobs, model, saver = started(updates=6)
    names = sorted(filter(is_update, blobs.blobs))
    saver.updates.scrub()
    assert saver.updates.is_intact()
    name = names[-1 if harm == "the last is lost" else len(names) // 2]
    blob = blobs.blobs.pop(name)
    if harm == "one is flipped":
        blobs.blobs[name] = blob[:-1] + bytes([blob[-1] ^ 1])
    replica = follower_of(blobs)
    assert replica.root.quick_part() in [started(count)[1].quick_part() for count in range(6)]
    if harm != "the last is lost":
        saver.updates.scrub()
    assert not saver.updates.is_intact()
    saver.save()
    replica.poll()
    assert digest(replica.root) == digest(model)
