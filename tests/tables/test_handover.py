import numpy as np
import pyarrow as pa
import pytest

from driftrec.store.parts import digest
from driftrec.tables import id_slots
from driftrec.tables import ids as ids_module
from driftrec.tables.handover import ADDS, FOLLOWS, INSISTS
from driftrec.tables.ids import UNKNOWN, IdTable, fingerprints
from driftrec.tables.rows import Rows


def plainly(ids, former_ids, roles):
    """Each id's row with the row that it ended, and the table that is left."""
    table, kept, results = {}, set(), []
    rows = iter(range(len(ids)))
    for id_, former, role in zip(ids, former_ids, roles, strict=True):
        ended = UNKNOWN
        if role & FOLLOWS and former in table and (role & INSISTS or table[former] not in kept):
            ended = table.pop(former)
        if id_ not in table and (ended != UNKNOWN or role & ADDS):
            table[id_] = next(rows) if ended == UNKNOWN else ended
        if role & FOLLOWS and id_ in table:
            kept.add(table[id_])
        results.append((table.get(id_, UNKNOWN), ended))
    return results, table


@pytest.mark.parametrize("longest_probe", [48, 7])
def test_handovers_are_those_of_a_dict_while_the_table_grows(monkeypatch, longest_probe):
    monkeypatch.setattr(ids_module, "_SPARSE", ids_module._Density(0.35, longest_probe))
    random = np.random.default_rng(0)
    names = np.array([str(number) * (1 + number % 5) for number in range(4000)])
    picks = random.integers(len(names), size=8000)
    ids, former_ids = names[picks], names[picks - random.integers(1, 99, len(picks))]
    roles = random.choice([ADDS, ADDS, ADDS | FOLLOWS, FOLLOWS, FOLLOWS | INSISTS], len(picks))
    expected, left = plainly(ids, former_ids, roles)
    digests = set()
    for parts in (1, 37):
        table, is_kept, found = IdTable(), Rows(np.bool_), []
        for part in np.array_split(np.arange(len(picks)), parts):
            given = pa.array(ids[part]), pa.array(former_ids[part]), roles[part].astype(np.uint8)
            found += zip(*table.add_with_handovers(*given, is_kept), strict=True)
        assert found == expected
        digests.add(digest(table))
    assert len(digests) == 1
    assert (table._multiplier[0] == id_slots.FIRST_MULTIPLIER) == (longest_probe == 48)
    rows = [left.get(name, UNKNOWN) for name in names]
    assert table.find(pa.array(names)).tolist() == rows
    assert table.find_fingerprints(fingerprints(pa.array(names))).tolist() == rows
    assert len(table) == len(left)
