"""Workers on a Ray cluster, each of whose nodes has driftrec installed."""

import logging
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from driftrec.errors import DriftrecError, needs_extra
from driftrec.search_offline.trial import TrialRequest
from driftrec.search_offline.workers import Job, Result, Worker, make_runner


class _Actor:
    def __init__(self, job: Job) -> None:
        self._runner = make_runner(job)

    def run(self, request: TrialRequest) -> Result:
        return self._runner.run(request)


class _RayWorker:
    def __init__(self, actor: Any) -> None:
        self._actor = actor

    def submit(self, request: TrialRequest) -> Future[Result]:
        return self._actor.run.remote(request).future()


@contextmanager
def ray_workers(job: Job, address: str) -> Iterator[list[Worker]]:
    """One worker for each free CPU, or GPU, of the cluster, and no more than `search.workers`."""
    with needs_extra("ray"):
        import ray

    settings = job.settings
    resource = "GPU" if settings.device == "cuda" else "CPU"
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise DriftrecError(f"Cannot reach a Ray cluster at {address}: {error}") from error
    try:
        # A worker that waited for a busy CPU would hold up every round.
        capacity = int(ray.available_resources().get(resource, 0))
        if not capacity:
            raise DriftrecError(f"The Ray cluster at {address} has no free {resource}.")
        # A trial whose worker dies gets one more go, which may land on a node with more memory.
        actor: Any = ray.remote(
            num_cpus=1, num_gpus=int(resource == "GPU"), max_restarts=-1, max_task_retries=1
        )(_Actor)
        shared = ray.put(job)
        count = min(capacity, settings.workers or capacity)
        yield [_RayWorker(actor.remote(shared)) for _ in range(count)]
    finally:
        ray.shutdown()
