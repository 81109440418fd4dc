"""Whatever is saved comes back, whichever write fails and whichever blob is damaged."""

import math
import threading
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from driftrec.consumers.spare_memory import release_spare_memory
from driftrec.errors import DriftrecError, UnavailableError
from driftrec.state.migrations import Migrator
from driftrec.store import format as layout
from driftrec.store import loading, parts, saving
from driftrec.store.format import Manifest
from driftrec.store.loading import Follower, read_manifest
from driftrec.store.parts import digest
from driftrec.store.saving import Saver
from driftrec.tables import dirty
from driftrec.tables.rows import Rows
from driftrec.tables.stored import Stateful, stored
from infra.services.commands import eventually


class MemoryBlobs:
    """Goes away after `calls_left` calls. With `late`, the write that fails has taken effect."""

    location = "memory"

    def __init__(self):
        self.blobs = {}
        self.calls_left = None
        self.late = False
        self.reads = []
        self.after_read = lambda name: None

    def _call(self, action):
        if self.calls_left == 0:
            if self.late:
                action()
            raise UnavailableError("away")
        self.calls_left = self.calls_left and self.calls_left - 1
        return action()

    def get(self, name):
        self.reads.append(name)
        blob = self._call(lambda: self.blobs.get(name))
        self.after_read(name)
        return blob

    def put(self, name, data, durable=True):
        self._call(lambda: self.blobs.update({name: bytes(data)}))

    def delete(self, names):
        self._call(lambda: [self.blobs.pop(name, None) for name in names])

    def names(self):
        return self._call(lambda: list(self.blobs))

    def sizes(self, names):
        return self._call(lambda: [len(self.blobs.get(name, b"")) for name in names])

    @property
    def size(self):
        return sum(map(len, self.blobs.values()))


@dataclass
class Counter:
    changes: int = 0


class Table(Stateful):
    rows = stored("rows", resizable=True)

    def __init__(self):
        self.rows = Rows(np.float32, 4)
        self.announcements = 0

    def restored(self):
        self.announcements += 1


class Model(Stateful):
    table = stored("table")
    _counter = stored("counter")
    sums = stored("sums")

    def __init__(self, _manifest=None):
        self.table = Table()
        self._counter = Counter()
        self.sums = np.zeros(2)

    def change(self, seed):
        random = np.random.default_rng(seed)
        rows = self.table.rows
        self._counter.changes += 1
        match random.integers(6):
            case 0:
                self.sums += 1
            case 1:
                self.table.rows = Rows.of(random.random((60, random.integers(1, 9)), np.float32))
            case 2:
                rows.grow(rows.size + int(random.integers(50)))
            case _:
                rows.grow(100)
                rows.put(random.integers(rows.size, size=random.integers(20)), random.random())


@pytest.fixture(autouse=True, scope="module")
def small_pieces():
    """So that a small model has pieces of many chunks, and chains of many pieces."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parts, "PART_BYTES", 512)
        patch.setattr(saving, "_LEAST_DELTA_BYTES", 64)
        yield


def started(saves=0, rows=0):
    blobs = MemoryBlobs()
    model = Model()
    digests = []
    model.table.rows.grow(rows)
    saver = Saver(blobs, model, Manifest(topic="t", settings={}))
    for seed in range(saves):
        model.change(seed)
        saver.save()
        digests.append(digest(model))
    return blobs, model, saver, digests


def loaded(blobs):
    follower = Follower(blobs, Model, Migrator)
    follower.poll()
    return follower


seeds = st.integers(0, 2**32)


@given(st.lists(st.tuples(seeds, st.sampled_from(["save", "purge"]), st.booleans()), min_size=1))
def test_a_follower_and_a_fresh_load_equal_what_was_saved(steps):
    blobs, model, saver, _ = started()
    follower = Follower(blobs, Model, Migrator)
    for seed, action, polls in steps:
        model.change(seed)
        getattr(saver, action)()
        assert digest(loaded(blobs).root) == digest(model)
        if polls:
            assert follower.poll()
            assert digest(follower.root) == digest(model)
            assert not follower.poll()


@given(
    st.lists(
        st.tuples(seeds, st.integers(0, 25), st.booleans(), st.booleans(), st.booleans()),
        min_size=5,
    )
)
def test_a_failed_save_leaves_the_old_state_or_the_new(steps):
    blobs, model, saver, _ = started(saves=1)
    follower = loaded(blobs)
    for seed, calls, late, purges, crashes in steps:
        old = digest(loaded(blobs).root)
        model.change(seed)
        blobs.calls_left = calls
        blobs.late = late
        with suppress(UnavailableError):
            saver.purge() if purges else saver.save()
        blobs.calls_left = None
        found = loaded(blobs)
        follower.poll()
        assert not found.fell_back
        assert digest(follower.root) == digest(found.root) in (old, digest(model))
        if crashes:
            model = found.root
            saver = Saver(blobs, found.root, found.manifest, in_step=True)
    saver.save()
    assert digest(loaded(blobs).root) == digest(model)


def spoil(blobs, name, data, harm):
    blob = bytearray(blobs.blobs.pop(name))
    place = data.draw(st.integers(12, len(blob) - 1))  # past the format version
    blob[place] ^= 1
    if harm != "drop":
        blobs.blobs[name] = bytes(blob if harm == "flip" else blob[:place])


harms = st.sampled_from(["flip", "cut", "drop"])


@given(st.data(), harms)
def test_any_one_damaged_blob_leaves_an_earlier_checkpoint(data, harm):
    blobs, _, _, digests = started(saves=data.draw(st.integers(20, 40)))
    spoil(blobs, data.draw(st.sampled_from(sorted(blobs.blobs))), data, harm)
    found = loaded(blobs)
    assert digest(found.root) in (digests if found.fell_back else digests[-1:])


def current_chunks(blobs, saver):
    base = saver.manifest.chains[-1].base
    return sorted(name for name in blobs.blobs if (layout.piece_of(name) or 0) >= base)


@given(st.data(), harms, st.booleans())
def test_a_writer_finds_any_damage_to_its_chain_and_mends_it(data, harm, restarts):
    blobs, model, saver, _ = started(saves=data.draw(st.integers(1, 30)))
    if restarts:
        saver = Saver(blobs, model, saver.manifest, in_step=True)
    saver.scrubber.check_sizes()
    saver.scrubber.check_contents(math.inf)
    spoil(blobs, data.draw(st.sampled_from(current_chunks(blobs, saver))), data, harm)
    with pytest.raises(layout.DamagedError):
        saver.scrubber.check_sizes()
        assert harm == "flip", "the sizes alone show the others"
        for _ in blobs.blobs:
            saver.scrubber.check_contents(1)
    saver.purge()
    spoil(blobs, current_chunks(blobs, saver)[0], data, harm)
    assert digest(loaded(blobs).root) == digest(model), "there is a fallback again"


def test_each_look_for_damage_is_bounded_and_all_blobs_get_their_turn():
    blobs, _, saver, _ = started(saves=1, rows=2000)
    chunks = current_chunks(blobs, saver)
    blobs.reads = []
    for step in range(len(chunks)):
        saver.scrubber.check_contents(1)
        assert blobs.reads == ["manifest-copy", *chunks[: step + 1]]
    del blobs.blobs[chunks[0]]
    with pytest.raises(layout.DamagedError, match=chunks[0]):
        for _ in chunks:
            saver.scrubber.check_sizes(1)


def test_a_writer_outlives_a_flipped_bit_in_the_version_of_its_manifest():
    blobs, model, saver, _ = started(saves=2)
    manifest = bytearray(blobs.blobs["manifest"])
    manifest[9] ^= 1
    blobs.blobs["manifest"] = bytes(manifest)
    saver.save()
    assert digest(loaded(blobs).root) == digest(model)


@pytest.mark.parametrize("has_fallback", [False, True])
def test_a_follower_never_steps_back_and_tells_the_age_of_what_it_has(has_fallback):
    blobs, model, saver, _ = started(saves=1, rows=2000)
    if has_fallback:
        saver.purge()
    model.sums += 1
    saver.save()
    follower = loaded(blobs)
    had = digest(model), saver.manifest.saved_at
    model.sums += 1
    saver.save()
    newest = layout.chunk_name(saver.manifest.last, 0)
    del blobs.blobs[newest]
    assert loaded(blobs).manifest.saved_at == had[1]
    del blobs.blobs[current_chunks(blobs, saver)[0]]
    follower.poll()
    assert (digest(follower.root), follower.manifest.saved_at) == had
    assert "is damaged" in follower.damage
    assert bool(follower.fallback) == has_fallback


def test_a_follower_gets_well_when_a_blob_can_be_read_again(monkeypatch):
    monkeypatch.setattr(loading, "_LEAST_RELOAD_SECONDS", 0)
    blobs, model, saver, _ = started(saves=2, rows=2000)
    name = layout.chunk_name(saver.manifest.last, 0)
    blob = blobs.blobs.pop(name)
    follower = loaded(blobs)
    assert follower.fell_back
    blobs.blobs[name] = blob
    eventually(follower.poll)
    assert (follower.damage, digest(follower.root)) == (None, digest(model))
    assert follower.manifest.saved_at == saver.manifest.saved_at


def test_a_fallback_is_loud_and_keeps_the_whole_chain_for_the_next_one(caplog):
    blobs, model, saver, _ = started(saves=3)
    saver.purge()
    good = digest(model)
    del blobs.blobs[layout.chunk_name(saver.manifest.last, 0)]
    found = loaded(blobs)
    assert found.fell_back
    assert "is damaged" in caplog.text
    found.root.change(1)
    saver = Saver(blobs, found.root, found.manifest, whole=found.chain)
    saver.save()
    del blobs.blobs[layout.chunk_name(saver.manifest.last, 0)]
    assert digest(loaded(blobs).root) == good


@pytest.mark.parametrize("lost", ["manifest", "00"])
def test_a_state_with_nothing_whole_is_an_error_and_never_an_empty_store(lost):
    blobs, *_ = started(saves=20)
    blobs.blobs = {name: blob for name, blob in blobs.blobs.items() if not name.startswith(lost)}
    with pytest.raises(DriftrecError, match="Use a new --state"):
        loaded(blobs)


def test_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(layout, "VERSION", layout.VERSION + 1)
        blobs, *_ = started(saves=1)
    with pytest.raises(DriftrecError, match="Upgrade driftrec"):
        read_manifest(blobs)


def test_a_state_with_an_unknown_part_is_refused():
    blobs, *_ = started(saves=1)
    with pytest.raises(DriftrecError, match=r"holds counter"):
        Follower(blobs, lambda _: Table(), Migrator).poll()


def test_a_delta_follows_the_change_and_the_store_stays_bounded():
    blobs, model, saver, _ = started(rows=2000)
    saver.save()
    base = saver.bytes_written
    model.table.rows.put(np.array([5, 1500]), 1)
    saver.save()
    assert saver.bytes_written - base < 200 < base / 100
    for number in range(100):
        model.table.rows.put(slice(0, 300), number)
        saver.save()
        assert blobs.size < 5 * base


@given(seeds, st.integers(0, 600), st.sampled_from([0, 1, 1000, 100_000]))
def test_the_marks_of_a_large_table_are_all_found(seed, extra, count):
    model = Model()
    rows = model.table.rows = Rows(np.uint8, size=dirty._LARGE + extra)
    release_spare_memory(model)
    rows.changed[np.random.default_rng(seed).integers(rows.size, size=count)] = True
    rows.changed[-1] = True
    release_spare_memory(model)
    assert rows.changed[-1]
    assert np.array_equal(rows.marked(), np.flatnonzero(rows.changed))


def test_a_follower_reads_no_base_when_the_store_is_compacted():
    blobs, model, saver, _ = started(rows=300)
    saver.save()
    follower = loaded(blobs)
    bases = set()
    root = follower.root
    blobs.reads = []
    for number in range(60):
        model.table.rows.put(slice(0, 30), number)
        saver.save()
        bases.add(layout.chunk_name(saver.manifest.chains[-1].base, 0))
        follower.poll()
    assert len(bases) > 5
    assert not bases & set(blobs.reads)
    assert follower.root is root
    assert digest(root) == digest(model)
    blobs.reads = []
    assert not follower.poll()
    assert blobs.reads == ["manifest"]


def test_a_follower_marks_changed_rows_and_tells_only_their_owners():
    blobs, model, saver, _ = started(rows=300)
    saver.save()
    follower = loaded(blobs)
    model.sums += 1
    saver.save()
    follower.poll()
    assert follower.root.table.announcements == 1
    model.table.rows.put(np.array([3, 7]), 1)
    saver.save()
    follower.poll()
    assert follower.root.table.announcements == 2
    assert follower.root.table.rows.marked().tolist() == [3, 7]


@given(st.integers(0, 30))
def test_a_follower_holds_a_whole_checkpoint_while_the_store_is_away(calls):
    blobs, model, saver, digests = started(saves=2)
    lock = threading.Lock()
    follower = Follower(blobs, Model, Migrator, lock)
    follower.poll()
    for seed in range(8):
        model.change(seed)
        saver.save()
        digests.append(digest(model))
    held = []
    blobs.calls_left = calls
    blobs.after_read = lambda _: held.append(lock.locked())
    with suppress(UnavailableError):
        follower.poll()
    assert digest(follower.root) in digests
    blobs.calls_left = None
    follower.poll()
    assert digest(follower.root) == digest(model)
    assert not any(held)


def test_a_load_starts_again_quietly_if_its_pieces_are_replaced(caplog):
    blobs, model, saver, _ = started(saves=5)

    def replace_everything(name):
        if name != "manifest":
            blobs.after_read = lambda _: None
            model.change(9)
            saver.purge()

    blobs.after_read = replace_everything
    assert digest(loaded(blobs).root) == digest(model)
    assert not caplog.text


def test_a_follower_waits_out_damage_without_loading_again_and_again():
    blobs, model, saver, _ = started(rows=2000)
    saver.save()
    follower = loaded(blobs)
    good = digest(model)
    for number in range(5):
        model.table.rows.put(number, 1)
        saver.save()
        blobs.blobs.pop(layout.chunk_name(2, 0), None)
        blobs.reads = []
        follower.poll()
    assert (follower.fell_back, digest(follower.root), blobs.reads) == (True, good, ["manifest"])
    saver.purge()
    follower.poll()
    assert (follower.fell_back, digest(follower.root)) == (False, digest(model))


@pytest.mark.parametrize("kept_saves", [0, 1])
def test_writer_and_follower_recover_when_the_store_loses_acknowledged_writes(kept_saves):
    blobs, model, saver, _ = started(saves=kept_saves, rows=2000)
    old = dict(blobs.blobs)
    follower = Follower(blobs, Model, Migrator)
    for lose in (True, False):
        model.change(5)
        saver.save()
        follower.poll()
        if lose:
            blobs.blobs = old
    assert digest(follower.root) == digest(loaded(blobs).root) == digest(model)
    del blobs.blobs[current_chunks(blobs, saver)[0]]
    assert digest(loaded(blobs).root) == digest(model), "there is a fallback again"
