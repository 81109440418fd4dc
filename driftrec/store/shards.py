"""A sharded state: one small blob that says how many shards there are, and a store for each."""

import secrets
from contextlib import suppress

import msgspec

from driftrec.errors import DriftrecError
from driftrec.kafka.topics import control_topic
from driftrec.store.blobs import Blobs
from driftrec.store.format import (
    LAYOUT,
    DamagedError,
    Layout,
    Manifest,
    MissingError,
    Shard,
    pack,
    read,
)
from driftrec.store.loading import read_manifest

_OTHER_COUNT = "To change the number of shards, use a new --state."


def read_layout(root: Blobs) -> Layout | None:
    """None unless the store holds a sharded state."""
    try:
        return read(root, LAYOUT, Layout)
    except MissingError:
        return None
    except DamagedError as error:
        raise DamagedError(f"{root.location} is damaged: {error}. A trainer mends that.") from None


def new_layout(topic: str, count: int) -> Layout:
    return Layout(topic, count, id=secrets.token_hex(8))


def shard_store(root: Blobs, number: int) -> Blobs:
    return root.within(f"shard-{number}")


def shard_stores(root: Blobs, layout: Layout) -> list[Blobs]:
    return [shard_store(root, number) for number in range(layout.count)]


def best_informed(stores: list[Blobs], topic: str) -> Blobs:
    """The shard that has read most of the control topic, and so has the newest catalogue."""

    def writes_read(store: Blobs) -> int:
        manifest = read_manifest(store)
        shard = manifest and manifest.shard
        return sum(shard.offsets.get(control_topic(topic), ())) if shard else -1

    return max(stores, key=writes_read)


def ensure_layout(root: Blobs, wanted: Layout) -> Layout | None:
    """The stored one, which is `wanted` if there was none. None while another process writes it."""
    if not (layout := _whole_layout(root)):
        if not root.acquire():
            _refuse_unsharded(root)
            return None
        try:
            layout = _whole_layout(root) or _write_layout(root, wanted)
        finally:
            root.release()
    _check_count(root, layout.count, wanted.count)
    if layout.topic != wanted.topic:
        raise DriftrecError(
            f"{root.location} has learned from topic {layout.topic}, not {wanted.topic}. "
            "Use another --state."
        )
    return layout


def check_shard(location: str, manifest: Manifest, number: int, count: int) -> None:
    """A state without shards passes for shard 0 of 1."""
    stored = manifest.shard or Shard(0, 1)
    if (stored.number, stored.count) != (number, count):
        held = f"shard {stored.number} of {stored.count}"
        raise DriftrecError(
            f"{location} holds {held}. Give --state the place of a whole state, and --shards the "
            "number that it has."
        )


def _whole_layout(root: Blobs) -> Layout | None:
    with suppress(DamagedError):
        return read_layout(root)
    return None


def _write_layout(root: Blobs, wanted: Layout) -> Layout:
    _refuse_unsharded(root)
    first = read_manifest(shard_store(root, 0))  # the shards may have outlasted their layout
    if first and first.shard:
        _check_count(root, first.shard.count, wanted.count)
        wanted = msgspec.structs.replace(wanted, topic=first.topic)
    root.put(LAYOUT, pack(wanted))
    return wanted


def _refuse_unsharded(root: Blobs) -> None:
    if LAYOUT not in root.names() and read_manifest(root):
        raise DriftrecError(f"{root.location} holds a state without shards. {_OTHER_COUNT}")


def _check_count(root: Blobs, stored: int, wanted: int) -> None:
    if stored != wanted:
        raise DriftrecError(f"{root.location} has {stored} shards, not {wanted}. {_OTHER_COUNT}")
