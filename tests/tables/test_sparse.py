import numpy as np
import pytest

from driftrec.tables.rows import Rows
from driftrec.tables.sparse import SparseRows

NONE = np.empty(0, int)


@pytest.mark.parametrize("random_seed", range(5))
def test_it_holds_what_plain_rows_would(random_seed):
    random = np.random.default_rng(random_seed)
    sparse, plain = SparseRows(3), Rows(np.float32, 3)
    for _ in range(60):
        values = random.integers(1, 9, (8, 3)) * (random.random((8, 1)) < 0.5)
        users = random.permutation(plain.size)[:8]
        action = random.integers(3) if plain.size else 0
        if action == 0:
            source = SparseRows(3)
            source.grow(8)
            source.put(np.arange(8)[::-1], values)
            sparse.extend(source, np.arange(8)[::-1])
            plain.append(values)
        elif action == 1:
            sparse.put(users, values)
            plain.put(users, values)
        else:
            sparse.forget(np.r_[users, users, plain.size], NONE)
            plain.put(users, 0)
        np.testing.assert_array_equal(sparse.used, plain.used)
        asked = random.integers(-1, plain.size + 2, 12)
        np.testing.assert_array_equal(sparse.take(asked).used, plain.take(asked).used)
        assert sparse.held.used.sum() == plain.used.sum(), "a forgotten row was not wiped"


def test_blank_users_take_no_row_and_forgotten_rows_are_used_again():
    sparse = SparseRows(3)
    sparse.grow(1000)
    for start in range(0, 1000, 10):
        users = np.arange(start, start + 10)
        sparse.admit(np.r_[users, users])
        sparse.forget(users, NONE)
    assert sparse.held.size == 1 + 10
