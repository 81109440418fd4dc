"""The cost of a recommendation: beside an empty FastAPI route, and beside a bare product."""

import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import httpx2
import numpy as np

from benchmarks.common import print_table, rows_of
from benchmarks.logs import load_log
from benchmarks.serving_models import model_of, running, server_on
from driftrec import Recommender

USERS = 20_000
_WRK_SCRIPT = f"""
local requests, sent = {{}}, 0
function init()
  for user = 1, {USERS} do requests[user] = wrk.format(nil, wrk.path .. "&user=" .. user - 1) end
end
function request() sent = sent + 1; return requests[1 + sent % {USERS}] end
function done(summary, latency)
  local errors = summary.errors.status + summary.errors.timeout + summary.errors.read
  print(errors, summary.requests / summary.duration * 1e6,
    latency:percentile(50) / 1e3, latency:percentile(99) / 1e3)
end
"""


def _load(url: str, connections: int, seconds: int, script: Path) -> list[float]:
    """Requests a second, then p50 and p99 in milliseconds."""
    wrk = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}", "-s", script, url]
    output = subprocess.run(wrk, capture_output=True, text=True, check=True).stdout
    errors, *figures = map(float, output.splitlines()[-1].split())
    if errors:
        raise SystemExit(output)
    return figures


def _model(log: str | None) -> Recommender:
    """The users of a log are numbered from its end, so that the latest are asked for."""
    if not log:
        return model_of(10_000, USERS, 1_000_000)
    events = load_log(log).events
    users = rows_of(events["user"])
    with Recommender() as model:
        model.learn(users.max() - users, events["item"], events["rating"], events["timestamp"])
    return model


def beside_an_empty_route(rounds: int, log: str | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        state = f"{folder}/state"
        _model(log).save(state)
        (script := Path(folder, "users.lua")).write_text(_WRK_SCRIPT)
        with server_on(state) as ours, running([sys.executable, "-m", __name__]) as empty:
            urls = {
                "empty FastAPI route": f"{empty}/empty?n=10",
                f"recommendations, {log or '10,000 items'}": f"{ours}/v1/recommendations?n=10",
            }
            rows = []
            for connections in (16, 1):
                turns = [
                    [_load(url, connections, 2, script) for url in urls.values()]
                    for _ in range(rounds)
                ]
                runs = np.array(turns).swapaxes(0, 1)
                for name, own in zip(urls, runs, strict=True):
                    (pace, p50, p99), shares = np.median(own, 0), own[:, 0] / runs[0, :, 0]
                    share = f"{np.median(shares):.2f} ({shares.min():.2f} to {shares.max():.2f})"
                    rows.append((name, connections, f"{pace:,.0f}", p50, p99, share))
    print_table(("route", "connections", "requests/s", "p50 ms", "p99 ms", "share of empty"), rows)


def beside_a_bare_product(requests: int, items: int = 1_000_000) -> None:
    random = np.random.default_rng(0)
    matrix = random.standard_normal((items, 64), np.float32)

    def bare(user: int) -> None:
        scores = matrix @ matrix[user]
        best = np.argpartition(scores, -10)[-10:]
        best[np.argsort(-scores[best])]

    with tempfile.TemporaryDirectory() as state:
        model_of(items, USERS, 2 * items).save(state)
        with server_on(state) as url, httpx2.Client(base_url=url, trust_env=False) as client:

            def request(query: str):
                return lambda user: client.get(f"/v1/{query}={user}").raise_for_status()

            calls = {
                "numpy: 64 columns times a vector, top 10": bare,
                "recommendations": request("recommendations?user"),
                "the same, in one category": request("recommendations?categories=category 3&user"),
                "on one shelf in 1,000": request('recommendations?where={"shelf":7}&user'),
                "on another shelf each time": lambda user: request(
                    f'recommendations?where={{"shelf":{user}}}&user'
                )(user),
                "two of each category": request('recommendations?max_per={"categories":2}&user'),
                "similar": request("similar?item"),
                "together": request("similar?kind=together&item"),
            }
            times = {name: [] for name in calls}
            for user in range(requests):  # in turns, so that all meet the same machine
                for name, call in calls.items():
                    began = time.perf_counter()
                    call(user)
                    times[name].append(1000 * (time.perf_counter() - began))
    least = statistics.median(next(iter(times.values())))
    print_table(
        (f"{items:,} items", "p50 ms", "p99 ms", "p50 over bare"),
        (
            (name, *np.percentile(own, [50, 99]), statistics.median(own) / least)
            for name, own in times.items()
        ),
    )


def _serve_an_empty_route() -> None:
    """With the same server settings as ours, and no middleware or JSON."""
    from fastapi import FastAPI, Response

    from driftrec.ports import listening

    app = FastAPI()

    @app.get("/readyz")
    @app.get("/empty")
    async def empty() -> Response:
        return Response()

    with listening(app, "127.0.0.1", 0) as url:
        print(url, file=sys.stderr, flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    _serve_an_empty_route()
