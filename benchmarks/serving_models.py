"""Models of a chosen size, and servers on them, for the benchmarks of serving."""

import re
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import httpx2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.common import command
from driftrec import Recommender

CATEGORIES = 20
SHELVES = 1000


def ids(numbers: np.ndarray, width: int = 0) -> pa.Array:
    return pc.utf8_lpad(pa.array(numbers).cast(pa.string()), width, "x")


def model_of(items: int, users: int, events: int, id_width: int = 0) -> Recommender:
    """Every item has an event, title, category and shelf. Further events follow a power law."""
    random, model = np.random.default_rng(0), Recommender({"tuner.enabled": False})
    drawn = random.permutation(items)[(items ** random.random(events - items) - 1).astype(int)]
    chosen = random.permutation(np.r_[np.arange(items), drawn])
    raters = ids(random.integers(users, size=events), id_width)
    model.learn(raters, ids(chosen, id_width), random.integers(1, 6, events))
    model.describe_many(
        ids(np.arange(items), id_width).to_pylist(),
        [f"The title of item {number}" for number in range(items)],
        [[f"category {number % CATEGORIES}"] for number in range(items)],
        [{"shelf": number % SHELVES} for number in range(items)],
    )
    return model


@contextmanager
def running(arguments: list[str]) -> Iterator[str]:
    """Yields the first URL that the process logs, once that says that it is ready."""
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(arguments, text=True, **pipes) as process:
        try:
            urls = (re.search(r"http://[\d.:]+", line) for line in process.stderr)
            url = next(filter(None, urls))[0]
            threading.Thread(target=process.stderr.read, daemon=True).start()
            while httpx2.get(f"{url}/readyz", timeout=120, trust_env=False).status_code != 200:
                time.sleep(0.2)
            yield url
        finally:
            process.terminate()
            process.wait()


def server_on(state: str, *more: str):
    return running(command("serve", "--state", state, "--port", 0, *more))
