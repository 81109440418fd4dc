import hashlib
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pooch
import pytest

from driftrec.errors import DriftrecError
from driftrec.files import movielens
from driftrec.files.reader import EventFile


@pytest.fixture(autouse=True)
def archive(tmp_path, monkeypatch):
    """A small ml-1m.zip, served on loopback in place of the real one."""
    archive = tmp_path / "served" / "ml-1m.zip"
    archive.parent.mkdir()
    with zipfile.ZipFile(archive, "w") as members:
        members.writestr("ml-1m/movies.dat", "1::Toy Story (1995)::Animation\n")
        members.writestr("ml-1m/ratings.dat", "1::1::5::978300760\n2::1::3::978300000\n")
    handler = partial(SimpleHTTPRequestHandler, directory=archive.parent)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setattr(movielens, "BASE_URL", f"http://127.0.0.1:{server.server_port}/")
        checksum = hashlib.sha256(archive.read_bytes()).hexdigest()
        monkeypatch.setitem(movielens.EDITIONS, "ml-1m", checksum)
        monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        yield archive
        server.shutdown()


def users(source):
    return [user for batch in EventFile(source) for user in batch["user"].to_pylist()]


def test_an_edition_is_downloaded_once(archive):
    assert users("ml-1m") == ["2", "1"]
    archive.unlink()
    assert users("ML-1M") == ["2", "1"]


def test_a_damaged_copy_is_downloaded_again():
    movielens.download("ml-1m").write_bytes(b"damaged")
    assert users("ml-1m") == ["2", "1"]


def test_a_wrong_checksum_is_refused_and_not_kept(archive, tmp_path):
    archive.write_bytes(b"something else")
    with pytest.raises(DriftrecError, match=r"SHA-256.*zip or folder"):
        EventFile("ml-1m")
    assert not list((tmp_path / "cache").iterdir())


def test_a_failed_download_points_to_a_local_copy():
    with pytest.raises(DriftrecError, match=r"Could not download.*zip or folder") as raised:
        EventFile("ml-100k")
    assert len(str(raised.value)) < 200


def test_a_local_zip_or_folder_needs_no_download(archive, tmp_path):
    with zipfile.ZipFile(archive) as members:
        members.extractall(tmp_path)
    assert users(archive) == users("ml-1m") == ["2", "1"]
    assert not (tmp_path / "cache").exists()
