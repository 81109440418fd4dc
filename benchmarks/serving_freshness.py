"""From posting an event to seeing it in that user's recommendations, on real Kafka and Redis."""

import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import repeat
from typing import NamedTuple

import httpx2
import numpy as np

from benchmarks.common import command, print_table, source
from benchmarks.serving_models import running, server_on
from driftrec.kafka.cluster import Cluster
from infra import services

_POST_EVERY, _POLL = 0.1, 0.01


class _Probe(NamedTuple):
    acknowledged: float
    visible: float
    """Seconds after the event was due to be posted."""
    during_tuning: bool


def probes(client: httpx2.Client, seconds: float, rating: float | None = 4) -> list[_Probe]:
    """Events are posted on a schedule, so a stall counts once for each that it holds up."""

    def ask(path: str, **query: str) -> dict:
        return client.get(f"/v1/{path}", params=query).raise_for_status().json()

    def probe(due: float, item: str) -> _Probe:
        time.sleep(max(due - time.monotonic(), 0))
        event = {"user": uuid.uuid4().hex, "item": item, "rating": rating}
        client.post("/v1/events", json={"events": [event]}).raise_for_status()
        acknowledged, before = time.monotonic() - due, ask("status")
        # The item leaves the user's list when it is known to be seen, and for no other reason.
        while ask("recommendations", user=event["user"], candidates=item, repeats="false")["items"]:
            time.sleep(_POLL)
        visible, after = time.monotonic() - due, ask("status")
        return _Probe(acknowledged, visible, bool(before["tuning"] or after["tuning"]))

    while not (trending := ask("recommendations")["items"]):
        time.sleep(_POLL)
    schedule = time.monotonic() + np.arange(0, seconds, _POST_EVERY)
    with ThreadPoolExecutor(40) as pool:
        return list(pool.map(probe, schedule, repeat(trending[0]["item"])))


def freshness(data: str, rate: int, seconds: float) -> None:
    with ExitStack() as stack:
        brokers, state = (
            stack.enter_context(services.kafka()),
            stack.enter_context(services.redis()),
        )
        Cluster(brokers).ensure_topic(topic := f"bench-{uuid.uuid4().hex}")
        kafka = "--brokers", brokers, "--topic", topic
        stack.enter_context(
            running(command("train", *kafka, "--state", state, "--metrics-port", 0))
        )
        url = stack.enter_context(server_on(state, *kafka))
        client = stack.enter_context(httpx2.Client(base_url=url, trust_env=False, timeout=60))
        replay = command("replay", source(data), *kafka, "--rate", rate)
        with subprocess.Popen(
            replay, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as producer:
            try:
                busy = probes(client, seconds)
            finally:
                producer.terminate()
        quiet = probes(client, seconds / 3)
        rounds = len(client.get("/v1/history").json()["tunings"])
    cases = {
        "no other events": quiet,
        f"{data} at {rate:,} events/s, {rounds} tuning rounds": busy,
        "of those, during a tuning round": [probe for probe in busy if probe.during_tuning],
    }
    print_table(
        ("stream", "events posted", "acknowledged, p50 s", "visible, p50 s", "p99 s", "longest s"),
        (
            (
                *(name, len(made), np.median([probe.acknowledged for probe in made])),
                *np.percentile([probe.visible for probe in made], [50, 99, 100]),
            )
            for name, made in cases.items()
            if made
        ),
    )
