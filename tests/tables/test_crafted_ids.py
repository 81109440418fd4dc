import numpy as np
import pyarrow as pa
import pytest

from driftrec.store.parts import Changes, Update, digest
from driftrec.tables import id_slots
from driftrec.tables.ids import UNKNOWN, IdTable, fingerprints

MULTIPLIER = id_slots.FIRST_MULTIPLIER
INVERSE = np.uint64(pow(int(MULTIPLIER), -1, 2**64))
COUNT = 3000


def unmixed(bits):
    return (bits ^ (bits >> np.uint64(32))) * INVERSE


def as_ids(words):
    return pa.array([row.tobytes() for row in words], pa.binary()).view(pa.string())


def with_homes(homes):
    """Ids of eight bytes whose homes are these, in a table of any size."""
    tries = homes[:, None] | np.arange(1, 33, dtype=np.uint64) << np.uint64(32)
    keys = unmixed(unmixed(tries))
    keys = keys[np.arange(len(keys)), keys.argmax(1)]  # a hashed key has its top bit set
    return as_ids(unmixed(keys) ^ np.uint64(8 << 56))


def with_one_key():
    """A top bit that is flipped in one word can be made up for in the next."""
    words = np.full((COUNT, 13), 0x6161616161616161, np.uint64)
    flips = (np.arange(COUNT)[:, None] >> np.arange(12) & 1).astype(np.uint64)
    words[:, :-1] ^= flips << np.uint64(63)
    words[:, 1:] ^= flips * np.uint64(2**63 + 2**31)
    ids = as_ids(words)
    assert len(set(fingerprints(ids))) == 1
    return ids


CRAFTED = {
    "one key": with_one_key,
    "one home": lambda: with_homes(np.arange(COUNT, dtype=np.uint64) << np.uint64(20)),
    "homes in a row": lambda: with_homes(np.arange(COUNT, dtype=np.uint64)),
}


def longest_cluster(table):
    return np.diff(np.flatnonzero(table._slots.used["key"] == 0)).max()


@pytest.mark.parametrize("kind", CRAFTED)
def test_crafted_ids_form_no_long_cluster_whatever_the_batches_and_restarts(kind):
    honest = pa.array([f"{number:0{number % 12}}" for number in range(200)])
    ids = pa.concat_arrays([honest[:100], CRAFTED[kind](), honest[100:]])
    table = IdTable()
    assert table.add(ids).tolist() == table.find(ids).tolist() == list(range(len(ids)))
    assert table._multiplier[0] != MULTIPLIER
    assert longest_cluster(table) < 50
    assert table.row_of(honest[11].as_py()) == 11

    restarted = IdTable()
    for start in range(0, len(ids), 137):
        parts = list(Changes(restarted).parts(everything=True))
        restarted = IdTable()
        Update(restarted, parts).apply()
        restarted.add(ids[start : start + 137])
    assert digest(restarted) == digest(table)

    table.release(np.arange(2000))
    assert table.find(ids).tolist() == [UNKNOWN] * 2000 + list(range(2000, len(ids)))


def test_honest_ids_keep_the_first_hash_function():
    table = IdTable()
    table.add(pa.array(np.arange(300_000).astype(str)))
    assert table._multiplier[0] == MULTIPLIER
