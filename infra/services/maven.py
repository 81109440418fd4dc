"""Fetches Java programs from Maven Central, each only once."""

import subprocess
import tempfile
from pathlib import Path

from infra.services.local_server import ServiceUnavailableError, find_program

POM = Path(__file__).with_name("pom.xml")
CACHE = Path(__file__).resolve().parents[2] / ".tools"


def fetched(name: str, *goal: str) -> Path:
    """The directory of this name in the cache, which a goal of Maven's fills if it is not there."""
    directory = CACHE / name
    if not directory.exists():
        CACHE.mkdir(exist_ok=True)
        # Moved into place whole, so that an interrupted download is never taken for a cache.
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            download = Path(scratch, name)
            _run(*goal, f"-DoutputDirectory={download}")
            if not directory.exists():  # Another run may have been faster.
                download.rename(directory)
    return directory


def _run(*arguments: str) -> None:
    maven = [find_program("mvn", "maven"), "--batch-mode", "--quiet", "--file", str(POM)]
    result = subprocess.run([*maven, *arguments], capture_output=True, text=True)
    if result.returncode:
        raise ServiceUnavailableError(f"Maven failed:\n{result.stdout}{result.stderr}")
