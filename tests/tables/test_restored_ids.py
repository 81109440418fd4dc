import numpy as np
import pyarrow as pa
import pytest

from driftrec.store.parts import Changes, Update
from driftrec.tables.ids import IdTable
from driftrec.tables.stored import all_tables


@pytest.mark.parametrize("count", [10, 5000, 20_000, 40_000, 100_000])
def test_a_restored_table_of_any_size_finds_its_ids(count):
    ids = pa.array(np.arange(count).astype(str))
    saved = IdTable()
    restored = IdTable()
    saved.add(ids)
    Update(restored, list(Changes(saved).parts(everything=True))).apply()
    slots = all_tables(restored)[0]
    assert len(slots.values) == slots.size  # checked first, since a search would never end
    assert restored.find(ids).tolist() == list(range(count))
    assert restored.row_of(str(count - 1)) == count - 1
