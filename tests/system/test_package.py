"""The package as a stranger gets it: installed elsewhere, read-only, and without extras."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from driftrec.caches import ensure_cache
from infra.services.commands import eventually
from infra.services.local_server import LOOPBACK, free_ports
from tests.support.deployment import ROOT, fetch

UV = shutil.which("uv") or ROOT / ".tools/uv/bin/uv"
TIMEOUT_SECONDS = 400
# Root could write anywhere, so it gives up that right.
WITHOUT_PRIVILEGE = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []


def call(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def installed_files(package):
    files = (path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(package) for path in files}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """What a commit of the working tree would hold."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("pyproject.toml", "uv.lock", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    shutil.copytree(ROOT / "driftrec", folder / "driftrec", ignore=lambda *_: ["__pycache__"])
    git = "git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        call(*git, *step)
    return folder


@pytest.fixture(scope="module")
def site(repository, tmp_path_factory):
    """A read-only folder with the environment, which is also the home and the working directory."""
    folder = tmp_path_factory.mktemp("site")
    call(UV, "build", "--out-dir", folder, repository)
    export = "export", "--frozen", "--no-default-groups", "--no-emit-project", "--no-hashes"
    (folder / "locked.txt").write_text(call(UV, *export, cwd=repository))
    call(UV, "venv", "--python", sys.executable, "venv", cwd=folder)
    install = "pip", "install", "--python", "venv", "--constraints", "locked.txt"
    call(UV, *install, *folder.glob("*.whl"), cwd=folder)
    rows = (f"{n % 31:03},i{n % 17},{1 + n % 5},{1_700_000_000 + n}\n" for n in range(500))
    (folder / "ratings.csv").write_text("user,item,rating,time\n" + "".join(rows))
    # Only folders, because the files are links into uv's cache.
    folders = [Path(path) for path, _, _ in os.walk(folder)]
    for path in folders:
        path.chmod(0o555)
    yield folder
    for path in folders:
        path.chmod(0o755)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")


@pytest.fixture
def start(site, scratch, tmp_path):
    """Starts a command whose stderr goes to `log`."""
    environment = {"PATH": os.defpath, "HOME": str(site), "TMPDIR": str(scratch)}
    environment["PYTHONPYCACHEPREFIX"] = str(scratch / "bytecode")  # only to save time
    with ExitStack() as stack:

        def start(*arguments):
            command = [*WITHOUT_PRIVILEGE, site / "venv/bin/driftrec", *map(str, arguments)]
            streams = {"stdout": subprocess.PIPE, "stderr": stack.enter_context(log.open("w"))}
            process = subprocess.Popen(command, cwd=site, env=environment, text=True, **streams)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        start.log = log = tmp_path / "log"
        yield start


def test_a_wheel_and_a_git_url_install_every_file(repository, site, tmp_path):
    install = "pip", "install", "--python", sys.executable, "--no-deps", "--target", tmp_path
    call(UV, *install, f"git+{repository.as_uri()}", cwd=tmp_path)
    [from_wheel] = site.glob("venv/lib/*/site-packages/driftrec")
    assert installed_files(tmp_path / "driftrec") == installed_files(repository / "driftrec")
    assert installed_files(from_wheel) == installed_files(repository / "driftrec")


def test_evaluate_runs_without_a_writable_home(start, scratch, tmp_path):
    process = start("evaluate", "ratings.csv", "--json", "--plot", tmp_path / "plot.png")
    output, _ = process.communicate(timeout=TIMEOUT_SECONDS)
    assert process.returncode == 0, start.log.read_text()
    assert json.loads(output)["events"] == 500
    assert (tmp_path / "plot.png").stat().st_size
    assert "writable" not in start.log.read_text()
    assert list(scratch.glob("driftrec-cache-*/numba/*/*.nbi"))


def test_the_demo_serves_its_page(start):
    [port] = free_ports(1)
    process = start("demo", "--port", port, "--rate", 1000, "--json")
    url = f"http://{LOOPBACK}:{port}"

    def recommended():
        assert process.poll() is None, start.log.read_text()
        return '"trends"' in (fetch(f"{url}/v1/recommendations") or "")  # some event is learned

    eventually(recommended, start.log.read_text, TIMEOUT_SECONDS)
    linked = re.findall(r'(?:src|href)="/?(page/[^"]+)"', fetch(url))
    assert "page/plotly.min.js" in linked
    assert all(fetch(f"{url}/{path}") for path in linked)
    process.terminate()
    assert json.loads(process.communicate(timeout=TIMEOUT_SECONDS)[0])["events"] > 0


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("evaluate ratings.csv --set model.embeding_size=8", "Did you mean model.embedding_size?"),
        ("search ratings.csv --out {scratch}/seed", "needs the torch extra"),
        ("evaluate ratings.csv --from-seed {scratch}", "needs the torch extra"),
        ("evaluate ratings.csv --device cuda", "needs the cuda extra"),
        ("evaluate ratings.csv --predictions here.csv", "Permission denied"),
        ("replay ratings.csv --brokers 127.0.0.1:{closed} --topic t", "does not answer"),
        ("serve --state {scratch}/state --port {taken}", "Address already in use"),
    ],
)
def test_a_mistake_gets_a_short_message(start, scratch, command, message):
    with socket.create_server((LOOPBACK, 0)) as listener:
        places = {"taken": listener.getsockname()[1], "closed": free_ports(1)[0]}
        process = start(*(word.format(scratch=scratch, **places) for word in command.split()))
        assert process.wait(TIMEOUT_SECONDS) == 1
    lines = start.log.read_text().splitlines()
    assert len(lines) <= 3 and lines[-1].startswith("Error: ") and message in lines[-1], lines


def test_help_loads_no_heavy_library(site):
    command = site / "venv/bin/python", "-X", "importtime", "-m", "driftrec", "--help"
    log = subprocess.run(command, cwd=site, env={}, capture_output=True, text=True).stderr
    loaded = set(re.findall(r"\| +(\w+)$", log, re.MULTILINE))
    assert "typer" in loaded
    assert not loaded & {"confluent_kafka", "duckdb", "fastapi", "numpy", "pyarrow", "pydantic"}


@pytest.mark.parametrize("planted", ["open to all", "link"])
def test_a_cache_that_others_could_fill_is_not_used(monkeypatch, tmp_path, planted):
    usual = tmp_path / f"driftrec-cache-{os.getuid()}"
    if planted == "link":
        usual.symlink_to(tmp_path)
    else:
        usual.mkdir()
        usual.chmod(0o777)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("os.environ", {"XDG_CACHE_HOME": "~nobody/.cache"})
    ensure_cache()
    chosen = Path(os.environ["XDG_CACHE_HOME"])
    assert chosen != usual and chosen.parent == tmp_path and chosen.stat().st_mode & 0o077 == 0
