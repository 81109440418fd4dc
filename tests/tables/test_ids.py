import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from driftrec.tables.ids import UNKNOWN, IdTable

ALIKE = ["7", "07", "007", "7 ", "7\0", "1234567", "12345678", "123456789", "é" * 512]


@given(st.lists(st.text(min_size=1, max_size=20), max_size=30), st.integers(0, 2**32))
def test_an_id_table_is_a_dictionary_whose_rows_are_used_again(texts, random_seed):
    random = np.random.default_rng(random_seed)
    table = IdTable()
    expected = {}
    names = [*ALIKE, *texts, *(f"{n:0{n % 12}}" for n in range(1500))]
    most = 0
    for _ in range(6):
        added = [names[n] for n in random.integers(len(names), size=500)]
        for name, row in zip(added, table.add(pa.array(["skipped", *added])[1:]), strict=True):
            assert expected.setdefault(name, row) == row
        most = max(most, len(expected))
        gone = random.permutation(len(expected))[:200]
        table.release(np.array([expected.pop(n) for n in map([*expected].__getitem__, gone)]))
        assert list(table.find(pa.array(names))) == [expected.get(n, UNKNOWN) for n in names]
        assert table.text(np.array([*expected.values()])).to_pylist() == [*expected]
        assert (len(table), table.row_count) == (len(expected), most)
