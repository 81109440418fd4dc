import csv
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from driftrec.events.batch import make_batch
from driftrec.files.predictions import PredictionWriter


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("export") / "predictions.csv"


def read_back(path, ids):
    numbers = np.ones(len(ids))
    with closing(PredictionWriter(path, ranking=False)) as writer:
        writer.write(make_batch(ids, ids, numbers), numbers, numbers, numbers)
    with path.open(newline="", encoding="utf-8") as file:
        return [row["item"] for row in csv.DictReader(file)]


def test_ordinary_ids_come_back_unchanged_and_quoted(path):
    ids = ["007", "7", "1E5", "-8135", "a-b", "ann@example.org", "'tis", 'a,"b"', "Amélie; 2"]
    assert read_back(path, ids) == ids
    assert path.read_text("utf-8").splitlines()[1] == '"007","007",1,1,'


def test_formulas_are_marked(path):
    ids = ["=1+1", "+1", "-1+1", "@A1", " =1", "\t1", "'=1", "\uff1d1"]
    assert read_back(path, [*ids, "a;=1"]) == [*(f"'{each}" for each in ids), "a;'=1"]


@settings(max_examples=100)
@given(st.lists(st.text("=+@'\" ;,\t\r\na", min_size=1, max_size=5), min_size=1, unique=True))
def test_no_cell_is_a_formula_and_no_two_ids_become_one(path, ids):
    assert len(set(read_back(path, ids))) == len(ids)
    for separator in ",;\t":
        with path.open(newline="", encoding="utf-8") as file:
            cells = [cell for row in csv.reader(file, delimiter=separator) for cell in row]
        assert not [cell for cell in cells if cell.lstrip(" ").startswith(tuple("=+@"))]
