"""Kills a trainer and takes its services away, then checks that each event was learned once."""

import argparse
import random
import resource
import signal
import tempfile
import threading
import time
import uuid
from collections import Counter
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import redis

from benchmarks.common import print_table
from driftrec.events.batch import Kind, make_batch
from driftrec.kafka.cluster import Cluster
from driftrec.kafka.sender import Sender
from driftrec.producers.replay import Replayer
from driftrec.settings import make_settings
from driftrec.sources import synthetic_stream
from driftrec.state.root import StateFollower, load_newest
from driftrec.store.blobs import open_blobs
from driftrec.store.format import MANIFESTS, chunk_name
from driftrec.store.parts import digest
from infra.services import LocalKafka, LocalRedis
from infra.services.commands import Command

BUSY = ("checkpoint.interval=0.005", "checkpoint.share=0.5", "checkpoint.lease=0.5")
"""So that a random moment often falls into a checkpoint, and a restart on Redis is quick."""

_TURN = 0.4
"""Seconds for which events trickle in while a trainer awaits its end."""
_PRIMER = make_batch(["first"] * 16, ["first"] * 16, [1.0, 5.0] * 8, range(16))
"""The very first ratings only set the scale, and no row counts them."""


class Soak:
    """One topic and one state. Each kind of trouble first sends more events to be learned."""

    def __init__(
        self,
        kafka: LocalKafka,
        store: LocalRedis | Path,
        partitions: int,
        events_per_turn: int,
        random_seed: int = 0,
    ) -> None:
        self.facts: Counter[str] = Counter()
        self._kafka, self._store, self._partitions = kafka, store, partitions
        self._topic, self._random = f"soak-{uuid.uuid4().hex}", random.Random(random_seed)
        self._state = store if isinstance(store, Path) else f"{store.address}#{self._topic}"
        self._blobs = open_blobs(self._state)
        self._follower = StateFollower(self._blobs, announce=False)
        cluster = Cluster(kafka.address)
        cluster.ensure_topic(self._topic, partitions)
        self._sender = Sender(cluster)
        shape = {"users": 10_000, "drift_every": 50}
        settings = make_settings({"random_seed": random_seed, "generator": shape})
        self._stream = iter(synthetic_stream("demo", settings, endless=True))
        self._unsent, self._sent = _PRIMER, []
        self._events_per_turn, self._longest_life = events_per_turn, _TURN

    def kill(self) -> None:
        with self._trainer(*BUSY) as trainer:
            trainer.says("Learning from")
            life = self._random.uniform(0, self._longest_life)
            threading.Timer(life, trainer.signal, [signal.SIGKILL]).start()
            self._send(_TURN)
            assert trainer.wait() == -signal.SIGKILL, trainer.log
            assert "damaged" not in trainer.log, trainer.log
        # Lives grow longer while the state falls behind, so that kills spread over the stream.
        behind = sum(map(len, self._sent[:-3])) > self._stored_events()
        self._longest_life = max(self._longest_life * (1.3 if behind else 0.7), _TURN)
        self.facts["kills"] += 1
        if root := self._follower.root:
            phases = [tuner.phase for tuner in root.loop.tuners.values()]
            self.facts["in a tuning round"] += "searching" in phases
            manifest, copy = map(self._blobs.get, MANIFESTS)
            orphan = self._blobs.get(chunk_name(self._follower.manifest.last + 1, 0))
            self.facts["in a checkpoint"] += bool(orphan) or manifest != copy

    def restart_broker(self) -> None:
        self._survive("kafka", lambda _: self._kafka.outage())

    def restart_redis(self) -> None:
        @contextmanager
        def crashed(_):
            self._store.kill()
            yield
            self._store.start()

        self._survive("store", crashed)

    def fill_store(self) -> None:
        """Redis reaches its `maxmemory`. For a directory, a limit on file size stops each write."""

        @contextmanager
        def full(trainer):
            if isinstance(self._store, Path):
                resource.prlimit(trainer.pid, resource.RLIMIT_FSIZE, (8192, -1))
                yield
                resource.prlimit(trainer.pid, resource.RLIMIT_FSIZE, (-1, -1))
            else:
                client = redis.from_url(self._store.address)
                client.config_set("maxmemory", "1mb")
                yield
                client.config_set("maxmemory", 0)

        self._survive("store", full)

    def pause(self, *settings: str) -> float:
        """Stops the trainer until its standby has taken over. Returns the seconds that took."""
        with self._trainer(*settings) as first:
            self._catch_up(first)
            with self._trainer(*settings) as second:
                second.says("Standing by")
                assert second.metric("driftrec_standby") == 1
                self._send()
                time.sleep(self._random.uniform(0, 0.1))
                first.signal(signal.SIGSTOP)
                stopped_at = time.monotonic()
                second.says("Learning from")
                took = time.monotonic() - stopped_at
                self._catch_up(second)
                first.signal(signal.SIGCONT)
                first.says("has taken over")
                first.says("Standing by")
                self._catch_up(second)
                self._stop(second)
            self._catch_up(first)
            self._stop(first)
        self.facts["pauses"] += 1
        return took

    def check(self) -> str:
        """Finishes the topic, and says what holds of the state."""
        with self._trainer(*BUSY, until_idle=True) as trainer:
            report = trainer.result(600)
        _, state = load_newest(self._blobs, announce=False)
        self._follower.poll()
        assert digest(self._follower.root) == digest(state), "a follower went astray"
        sent = pa.Table.from_batches(self._sent)
        assert (report["events"], report["rejected"]) == (len(sent), len(self._sent)), report
        self.facts["events"] = len(sent)
        if self._partitions > 1:
            for side in ("user", "item"):
                ids, counts = sent[side][len(_PRIMER) :].value_counts().flatten()
                rows = getattr(state.loop, f"{side}s").find(ids)
                learned = getattr(state.loop.rating._baseline, f"{side}s").used["count"][rows]
                assert np.array_equal(learned, counts), f"a {side}'s events were miscounted"
            return "each user's and item's events learned once"
        with tempfile.TemporaryDirectory() as folder:
            with self._trainer(until_idle=True, state=folder) as trainer:
                trainer.result(600)
            _, unbroken = load_newest(open_blobs(folder), announce=False)
        assert digest(state) == digest(unbroken), "the state differs from an unbroken run's"
        return "equal to an unbroken run, bit for bit"

    def _trainer(self, *settings: str, until_idle: bool = False, state: object = None) -> Command:
        if self._partitions == 1:
            settings += ("expiry.user_days=0.0002",)
        return Command(
            *("train", "--brokers", self._kafka.address, "--topic", self._topic, "--json"),
            *("--state", state or self._state, "--metrics-port", 0),
            *["--until-idle"] * until_idle,
            *(f"--set={setting}" for setting in settings),
        )

    def _send(self, seconds: float = 0) -> None:
        """Arrow batches, JSON events, a bad message and, on one partition, an erasure."""
        while len(self._unsent) < self._events_per_turn:
            self._unsent = pa.concat_batches([self._unsent, next(self._stream)])
        batch = self._unsent[: self._events_per_turn]
        self._unsent = self._unsent[self._events_per_turn :]
        arrow, json = (
            Replayer(self._sender, self._topic, self._partitions, wire)
            for wire in ("arrow", "json")
        )
        for part in np.array_split(np.arange(len(batch) - 200), 40):
            arrow.send(batch.take(part))
            time.sleep(seconds / 40)
        self._sender.send(self._topic, b"{not an event")
        json.send(batch[-200:])
        if self._partitions == 1 and len(self._sent) % 3 == 2:
            user, time_ = batch["user"][-1:], batch["timestamp"][:1]
            arrow.send(make_batch(user, [None], [None], time_, [Kind.ERASE]))
        self._sender.flush()
        self._sent.append(batch)

    def _stored_events(self) -> int:
        self._follower.poll()
        return self._follower.root.loop.counts.events if self._follower.root else 0

    def _catch_up(self, trainer: Command) -> None:
        self._send()
        trainer.until(lambda: self._stored_events() == sum(map(len, self._sent)))

    def _stop(self, trainer: Command) -> None:
        trainer.signal(signal.SIGTERM)
        assert trainer.wait() == 0, trainer.log

    def _survive(self, service: str, trouble) -> None:
        with self._trainer(*BUSY) as trainer:
            self._catch_up(trainer)
            self._send()
            outage: AbstractContextManager = trouble(trainer)
            with outage:
                if service == "store":
                    self._send()
                trainer.until(lambda: trainer.get("/readyz")[0] == 503)
                assert trainer.metric("driftrec_reachable", service=service) == 0
                assert trainer.get("/healthz")[0] == 200
            self._catch_up(trainer)
            trainer.until(lambda: trainer.get("/readyz")[0] == 200)
            self._stop(trainer)
        self.facts["outages"] += 1


def _row(kafka: LocalKafka, store: LocalRedis | Path, partitions: int, given: argparse.Namespace):
    soak, takeovers = Soak(kafka, store, partitions, given.events_per_turn, given.random_seed), []
    turns = [soak.kill] * given.kills + [soak.restart_broker, soak.fill_store]
    if isinstance(store, LocalRedis):
        turns += [soak.restart_redis, lambda: takeovers.append(f"{soak.pause():.1f}")]
    random.Random(given.random_seed).shuffle(turns)
    for turn in turns:
        turn()
    verdict = soak.check()
    name = "directory" if isinstance(store, Path) else "Redis"
    facts = (f"{soak.facts[fact]:,}" for fact in FACTS)
    return name, partitions, *facts, "".join(takeovers), verdict


FACTS = "events", "kills", "in a tuning round", "in a checkpoint", "outages"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--events-per-turn", type=int, default=4000)
    parser.add_argument("--partitions", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--stores", nargs="+", default=["directory", "redis"])
    parser.add_argument("--random-seed", type=int, default=0)
    given = parser.parse_args()
    with LocalKafka() as kafka, LocalRedis() as server, tempfile.TemporaryDirectory() as folder:
        print_table(
            ("store", "partitions", *FACTS, "takeover, s", "final state"),
            (
                _row(kafka, server if store == "redis" else Path(folder, str(count)), count, given)
                for store in given.stores
                for count in given.partitions
            ),
        )


if __name__ == "__main__":
    main()
