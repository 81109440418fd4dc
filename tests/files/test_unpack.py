"""Folders of parts, and input that would not fit in memory."""

import bz2
import gzip
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from driftrec.errors import DriftrecError
from driftrec.files import unpack
from driftrec.files.items import find_items
from driftrec.files.reader import EventFile
from driftrec.files.scan import MAX_LINE_BYTES
from tests.support.files import column


def write_part(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def test_parquet_parts_are_one_table_in_the_order_of_their_numbers(tmp_path):
    write_part(tmp_path / "part-10.parquet", item=["c"], user=["x7"])
    write_part(tmp_path / "part-2", user=[1, 2], item=["a", "b"])
    write_part(tmp_path / "_temporary/part-3.parquet", user=[9], item=["z"])
    write_part(tmp_path / "items.parquet", item=["a"], title=["Lamp"])
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / ".part-2.crc").write_bytes(b"crc")
    assert column(EventFile(tmp_path), "user") == ["1", "2", "x7"]
    assert len(find_items(tmp_path).events) == 1


def test_the_names_of_partitions_are_columns(tmp_path):
    write_part(tmp_path / "day=2024-01-02/type=buy/0.parquet", user=["a"], item=["x"])
    write_part(tmp_path / "day=2024-01-01/type=view/0.parquet", user=["b"], item=["x"])
    file = EventFile(tmp_path)
    assert column(file, "type") == ["view", "buy"]
    assert [time.day for time in column(file, "timestamp")] == [1, 2]


def test_other_tables_are_not_taken_for_parts(tmp_path):
    write_part(tmp_path / "events.parquet", user=["a"], item=["x"])
    write_part(tmp_path / "users.parquet", user=["a"], age=[30])
    with pytest.raises(DriftrecError, match="not parts of one table"):
        EventFile(tmp_path)
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(DriftrecError, match="Delta table"):
        EventFile(tmp_path)


@pytest.mark.parametrize("end", ["", "\n1,2\n"])
@pytest.mark.parametrize("rows_before", [0, 2000])
@pytest.mark.parametrize("row", ["a,b\n", '{"user": 1, "item": 2}\n'])
def test_a_giant_line_is_refused(read, row, rows_before, end):
    with pytest.raises(DriftrecError, match="A line is over"):
        read(row * rows_before + "x" * (MAX_LINE_BYTES + 1) + end)


def test_a_row_of_very_many_fields_is_refused(read):
    with pytest.raises(DriftrecError, match="over 10,000 fields"):
        read("user,item" + ",x" * 100_000 + "\n1,2\n")


@pytest.fixture
def runaway(monkeypatch):
    monkeypatch.setattr(unpack, "_FREE_BYTES", 2**20)
    return b"1,2,3\n" * 2**21


@pytest.mark.parametrize(
    "compress", [gzip.compress, lambda data: bz2.compress(data[:60_000]) * 200]
)
def test_a_runaway_archive_is_refused(read, runaway, compress):
    with pytest.raises(DriftrecError, match="over 200 times its size"):
        read(compress(runaway))


def test_a_runaway_zip_is_refused_and_so_is_its_movies_file(tmp_path, runaway):
    path = tmp_path / "ml.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("movies.dat", runaway)
        archive.writestr("ratings.dat", runaway)
    with pytest.raises(DriftrecError, match="over 200 times its size"):
        EventFile(path)
    assert "over 200 times its size" in find_items(path).notes[0]
