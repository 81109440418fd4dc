"""Trials side by side: in local processes, or on a Ray cluster."""

import math
import multiprocessing.connection
import os
import pickle
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, closing, contextmanager
from multiprocessing.connection import Connection
from typing import NamedTuple, Protocol

import torch

from driftrec.errors import DriftrecError
from driftrec.search_offline.dataset import Dataset
from driftrec.search_offline.processes import process_context
from driftrec.search_offline.settings import SearchSettings
from driftrec.search_offline.trial import Outcome, TrialRequest, TrialRunner, Weights, failure

type Result = tuple[Outcome, Weights]


class Job(NamedTuple):
    """What every worker needs to run the trials of one search."""

    dataset: Dataset
    settings: SearchSettings
    random_seed: int


class Worker(Protocol):
    """A process, or a Ray actor, that runs trials.

    It runs one at a time, so that its death is that trial's failure and no other's.
    """

    def submit(self, request: TrialRequest) -> Future[Result]: ...


def run_trials(
    workers: list[Worker], requests: Iterator[TrialRequest]
) -> Iterator[tuple[TrialRequest, Result]]:
    """Results as they arrive. A request is drawn only when a worker is free for it.

    It gives up on trials that are not needed once they have taken twice their seconds.
    """
    idle = list(workers)
    busy = {}
    give_up_at = {}
    while True:
        while idle and (request := next(requests, None)):
            worker = idle.pop()
            busy[worker.submit(request)] = worker, request
            patience = math.inf if request.is_needed else 2 * request.seconds
            give_up_at[worker] = time.monotonic() + patience
        if not busy:
            return
        left = max(give_up_at[worker] for worker, _ in busy.values()) - time.monotonic()
        done = wait(busy, None if math.isinf(left) else max(left, 0), FIRST_COMPLETED).done
        if not done:
            return
        for future in done:
            worker, request = busy.pop(future)
            idle.append(worker)
            error = future.exception()
            yield request, failure(error) if error else future.result()


@contextmanager
def open_workers(job: Job) -> Iterator[list[Worker]]:
    settings = job.settings
    if settings.ray_address:
        from driftrec.search_offline.cluster import ray_workers

        with ray_workers(job, settings.ray_address) as workers:
            yield workers
        return
    gpus = torch.cuda.device_count() if settings.device == "cuda" else 0
    if settings.device == "cuda" and not gpus:
        raise DriftrecError("torch finds no CUDA device. Use --device cpu.")
    if settings.workers == 0:
        yield [_InlineWorker(job)]
        return
    # multiprocessing would pass tensors through /dev/shm, of which a container has 64 MB.
    packed = pickle.dumps(job)
    with ExitStack() as stack:
        yield [
            stack.enter_context(closing(_ProcessWorker(packed, number % gpus if gpus else None)))
            for number in range(settings.workers or gpus or _usable_cores())
        ]


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def make_runner(job: Job) -> TrialRunner:
    """A runner for a process that does nothing else."""
    torch.set_num_threads(1)
    # Weight decay drives unused weights to denormal numbers, which are slow.
    torch.set_flush_denormal(True)
    return TrialRunner(*job)


class _InlineWorker:
    def __init__(self, job: Job) -> None:
        self._runner = TrialRunner(*job)

    def submit(self, request: TrialRequest) -> Future[Result]:
        future: Future[Result] = Future()
        # As in `make_runner`, but this process has other work, so it is undone.
        torch.set_flush_denormal(True)
        try:
            future.set_result(self._runner.run(request))
        finally:
            torch.set_flush_denormal(False)
        return future


class _ProcessWorker:
    def __init__(self, job: bytes, gpu: int | None) -> None:
        self._job = job
        self._gpu = gpu
        self._executor = self._start()

    def _start(self) -> ProcessPoolExecutor:
        context = process_context()
        self._stop, self._lifeline = context.Pipe(duplex=False)
        return ProcessPoolExecutor(1, context, _enter_process, (self._job, self._gpu, self._stop))

    def submit(self, request: TrialRequest) -> Future[Result]:
        deadline = time.monotonic() + request.seconds
        try:
            return self._executor.submit(_run_in_process, request, deadline)
        except BrokenProcessPool:
            self.close()
            self._executor = self._start()
            return self._executor.submit(_run_in_process, request, deadline)

    def close(self) -> None:
        self._lifeline.close()
        self._executor.shutdown(cancel_futures=True)
        self._stop.close()


_runner: TrialRunner


def _enter_process(job: bytes, gpu: int | None, stop: Connection) -> None:
    global _runner

    def leave() -> None:
        # The pipe closes when the search ends, even if by `kill -9`.
        multiprocessing.connection.wait([stop])
        os._exit(0)

    threading.Thread(target=leave, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if gpu is not None:
        torch.cuda.set_device(gpu)
    _runner = make_runner(pickle.loads(job))


def _run_in_process(request: TrialRequest, deadline: float) -> Result:
    """The seconds that this process took to start count against its first trial."""
    return _runner.run(request._replace(seconds=deadline - time.monotonic()))
