import pytest

from driftrec.events.columns import Columns
from driftrec.events.meaning import Meanings
from driftrec.files.reader import EventFile


@pytest.fixture
def read(tmp_path):
    def read(content, name="events.csv", types=None, **columns):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return EventFile(path, Columns(**columns), Meanings(types or {}))

    return read
