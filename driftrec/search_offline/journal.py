"""A search's folder while it runs: the trials so far, and the weights that may yet be needed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from driftrec.errors import DriftrecError
from driftrec.models.neural.architecture import NAMED_ARCHITECTURES
from driftrec.search_offline.schedule import leaders
from driftrec.search_offline.space import Candidate
from driftrec.search_offline.storage import FORMAT, PARTIAL, read_weights, write_json, write_weights
from driftrec.search_offline.trial import Trial, Weights

FUSED_WINNERS = 2
_MANIFEST = "search.json"
_LOCK = "search.lock"


class Journal:
    """The log of a search's trials, with the weights of the best.

    Every trial is on the disk before the search goes on.
    """

    def __init__(self, folder: Path) -> None:
        self._log = folder / "trials.jsonl"
        self._weights = folder / "weights"
        self._weights.mkdir(exist_ok=True)
        self._log.touch()
        # A kill may have cut the last line short.
        lines, newline, _ = self._log.read_bytes().rpartition(b"\n")
        try:
            self.trials = msgspec.json.Decoder(Trial).decode_lines(lines)
        except msgspec.MsgspecError as error:
            raise DriftrecError(f"{self._log} is damaged: {error}") from error
        os.truncate(self._log, len(lines + newline))
        self._sort()

    def add(self, trial: Trial, weights: Weights) -> None:
        self.trials.append(trial)
        self._sort()
        best = leaders(self.trials)
        needed = [*list(best)[:FUSED_WINNERS], *NAMED_ARCHITECTURES]
        kept = {self._path(best[each].candidate) for each in needed if each in best}
        if self._path(trial.candidate) in kept:
            write_weights(self._path(trial.candidate), weights)
        with self._log.open("ab") as log:
            log.write(msgspec.json.encode(trial) + b"\n")
            log.flush()
            os.fsync(log.fileno())
        for path in set(self._weights.glob("*.arrow")) - kept:
            path.unlink()

    def clear(self) -> None:
        self.trials.clear()
        os.truncate(self._log, 0)

    def weights(self, candidate: Candidate) -> Weights:
        return read_weights(self._path(candidate))

    def _path(self, candidate: Candidate) -> Path:
        return self._weights / ("-".join(map(str, candidate.choices)) + ".arrow")

    def _sort(self) -> None:
        """Which worker happened to finish first must not steer the search."""
        self.trials.sort(key=lambda trial: (trial.round, trial.candidate))


def is_by_the_paper(folder: Path) -> bool:
    """Whether the folder holds a search that validates as the paper does, as all of 0.1.0's do."""
    manifest = folder / _MANIFEST
    found = _read_manifest(manifest) if manifest.is_file() else {}
    return "random_seed" in found and "validation" not in found


@contextmanager
def open_journal(folder: Path, identity: dict[str, Any]) -> Iterator[Journal]:
    """Claim a new or empty folder, or go on in one whose search had the same `identity`."""
    manifest = folder / _MANIFEST
    if folder.exists() and not manifest.is_file():
        ours = {_LOCK, _MANIFEST + PARTIAL}
        if not folder.is_dir() or {path.name for path in folder.iterdir()} - ours:
            raise DriftrecError(f"{folder} holds something else. Name a new or empty folder.")
    wanted = {"format": FORMAT, **identity}
    if manifest.exists():
        _check_manifest(manifest, wanted)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout:
        raise DriftrecError(f"Another search is running in {folder}.") from None
    with lock:
        write_json(manifest, wanted)
        yield Journal(folder)


def _read_manifest(manifest: Path) -> dict[str, Any]:
    try:
        return msgspec.json.decode(manifest.read_bytes(), type=dict)
    except msgspec.MsgspecError:
        return {}


def _check_manifest(manifest: Path, wanted: dict[str, Any]) -> None:
    found = _read_manifest(manifest)
    if differing := [key for key in wanted if found.get(key) != wanted[key]]:
        holds = "something else"
        if "random_seed" in found:
            holds = f"a search that differs in: {', '.join(differing)}"
        raise DriftrecError(f"{manifest.parent} holds {holds}. Name a new or empty folder.")
