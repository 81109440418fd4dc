"""Where a user belongs: murmur2 of the id, as in Kafka's default partitioner.

Shards go by the same hash. So if a topic's partitions are a multiple of N, and it is keyed by user,
partition p holds only users of shard p mod N.
"""

import numpy as np
import pyarrow as pa
from confluent_kafka import murmur2

from driftrec.compute.jit import Array, formula, kernel, signed

_SEED = 0x9747B28C
_MULTIPLIER = 0x5BD1E995
_WORD = 0xFFFFFFFF


@formula
def _mixed(bits: int) -> int:
    return bits * _MULTIPLIER & _WORD


@formula
def _little_endian(data: Array, start: int, stop: int) -> int:
    word = 0
    for place in range(start, stop):
        word |= signed(data[place]) << 8 * (place - start)
    return word


@formula
def _murmur2(data: Array, start: int, stop: int) -> int:
    bits = _SEED ^ (stop - start)
    tail = stop - (stop - start) % 4
    for place in range(start, tail, 4):
        word = _mixed(_little_endian(data, place, place + 4))
        bits = _mixed(bits) ^ _mixed(word ^ word >> 24)
    if tail < stop:
        bits = _mixed(bits ^ _little_endian(data, tail, stop))
    bits = _mixed(bits ^ bits >> 13)
    return bits ^ bits >> 15


@kernel
def _find_homes(data: Array, offsets: Array, count: int, homes: Array) -> None:
    for index in range(len(homes)):
        bits = _murmur2(data, signed(offsets[index]), signed(offsets[index + 1]))
        homes[index] = (bits & 0x7FFFFFFF) % count


def homes_of(ids: pa.StringArray, count: int) -> Array:
    """The partition or shard of each id, among `count`."""
    homes = np.empty(len(ids), np.int64)
    if len(ids):
        _, offset_buffer, data_buffer = ids.buffers()
        offsets = np.frombuffer(offset_buffer, np.int32, len(ids) + 1, 4 * ids.offset)
        data = np.frombuffer(data_buffer or b"", np.uint8)
        offsets.flags.writeable = data.flags.writeable = False  # one type, so one compiled kernel
        _find_homes(data, offsets, count, homes)
    return homes


def home_of(id_: str, count: int) -> int:
    return murmur2(id_.encode(), count)
