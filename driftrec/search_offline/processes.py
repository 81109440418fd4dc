"""Where local workers come from. It needs no torch, so they can import that beside the command."""

import multiprocessing
import multiprocessing.forkserver
from typing import Any

from driftrec.search_offline.settings import SearchSettings


def prepare_workers(settings: SearchSettings) -> None:
    """Let local workers import their libraries while the caller does, and reads the events."""
    if settings.workers != 0 and not settings.ray_address:
        process_context()


def process_context() -> Any:
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    # Imported once for all workers.
    multiprocessing.set_forkserver_preload(["driftrec.search_offline.workers"])
    multiprocessing.forkserver.ensure_running()
    return multiprocessing.get_context("forkserver")
