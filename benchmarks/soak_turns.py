"""The kinds of trouble that a soak is made of, and the check at its end."""

import random
import resource
import signal
import tempfile
import threading
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import redis
from confluent_kafka.admin import AdminClient

from driftrec.errors import UnavailableError
from driftrec.events.batch import Kind, make_batch
from driftrec.kafka.cluster import Cluster
from driftrec.kafka.sender import Sender
from driftrec.producers.replay import Replayer
from driftrec.settings import make_settings
from driftrec.sources import synthetic_stream
from driftrec.state.root import StateFollower, load_newest
from driftrec.store.blobs import open_blobs
from driftrec.store.format import MANIFESTS, chunk_name, is_update, piece_of
from driftrec.store.loading import read_manifest
from driftrec.store.parts import digest
from infra.services import LocalKafka, LocalKafkaCluster
from infra.services.commands import Command, eventually
from infra.services.redis_pair import RedisPair

BUSY = (
    *("checkpoint.interval=0.005", "checkpoint.share=0.5", "checkpoint.write_rate=20"),
    "checkpoint.lease=0.5",
)
"""So that a random moment often falls into a write, and a restart on Redis is quick."""

_TURN = 0.4
"""Seconds for which events trickle in while a trainer awaits its end."""
_PRIMER = make_batch(
    [f"first-{event // 16}" for event in range(512)], ["first"] * 512, [1.0, 5.0] * 256, range(512)
)
"""The very first ratings only set the scale, and no row counts them. Any partition may be read
first, so these have enough users to begin each one."""


class Soak:
    """One topic and one state. Each kind of trouble first sends more events to be learned."""

    def __init__(
        self,
        kafka: LocalKafka | LocalKafkaCluster,
        store: RedisPair | Path,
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
        self._replica = StateFollower(self._blobs, announce=False, takes_updates=True)
        self._cluster = Cluster(kafka.address)
        self._cluster.ensure_topic(self._topic, partitions)
        self._sender = Sender(self._cluster)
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
            self.facts["after an update"] += any(map(is_update, self._blobs.names()))

    def restart_broker(self) -> None:
        self._survive("kafka", lambda _: self._kafka.outage())

    def restart_redis(self) -> None:
        @contextmanager
        def crashed(_):
            self._store.primary.kill()
            yield
            self._store.primary.start()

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
                client = redis.from_url(self._store.primary.address)
                client.config_set("maxmemory", "1mb")
                yield
                client.config_set("maxmemory", 0)

        self._survive("store", full)

    def lose_leader(self) -> None:
        """Kills the broker that leads a partition. It comes back once the others have gone on."""
        admin = self._cluster.client(AdminClient, {}, {})

        def partitions():
            return admin.list_topics(self._topic, 30).topics[self._topic].partitions

        node = self._kafka.nodes[self._random.choice(partitions()).leader]
        self._strike(node.kill)
        node.start()
        eventually(lambda: all(len(each.isrs) == 3 for each in partitions().values()))
        self.facts["lost leaders"] += 1

    def fail_over_redis(self, loses_writes: bool = False) -> None:
        if loses_writes:
            self._strike(self._store.demote_primary, before=self._store.promote_replica)
        else:
            self._strike(self._store.fail_over)
        self.facts["Redis failovers"] += 1

    def damage(self, kills_first: bool = False) -> None:
        """Spoils a blob. The trainer mends that, or else the next one falls back."""
        with self._trainer(*BUSY) as trainer:
            self._catch_up(trainer)
            trainer.until(self._is_settled)
            if kills_first:
                self._kill(trainer)
            *fallback, chain = read_manifest(self._blobs).chains
            # A state's first base has nothing before it, so only a running trainer can replace it.
            first = chain.base + 1 if kills_first and not fallback else chain.base
            names = [name for name in self._blobs.names() if (piece_of(name) or 0) >= first]
            self._spoil(self._random.choice(sorted(names)))
            if not kills_first:
                trainer.says("written again")
                self._kill(trainer)
        with self._trainer(*BUSY) as trainer:
            trainer.says("Learning from")
            assert ("is damaged" in trainer.log) == kills_first, trainer.log
            self._catch_up(trainer)
            self._stop(trainer)
        self.facts["damaged blobs"] += 1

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
        _, state = load_newest(open_blobs(self._state), announce=False)
        eventually(lambda: self._stored_events() == state.loop.counts.events and self._is_settled())
        assert digest(self._follower.root) == digest(state), "a follower went astray"
        assert digest(self._replica.root) == digest(state), "updates left a trace in a replica"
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
        with suppress(UnavailableError):  # a demoted Redis loads its successor's data
            self._replica.poll()
            self._follower.poll()
        return self._follower.root.loop.counts.events if self._follower.root else 0

    def _is_settled(self) -> bool:
        """Whether the store has all that was sent. A fallback would bring an erasure forward."""
        self._stored_events()
        ends = self._cluster.offsets(self._topic, range(self._partitions), "latest")
        positions = self._follower.root.offsets.topics[self._topic].positions
        return [at.offset for at in positions] == ends and not self._follower.manifest.erasures

    def _spoil(self, name: str) -> None:
        blob = bytearray(self._blobs.get(name))
        place = self._random.randrange(16, len(blob))
        blob[place] ^= 1 << self._random.randrange(8)
        spoiled = self._random.choice([bytes(blob), bytes(blob[:place]), None])
        if isinstance(self._store, Path):
            path = self._store / f"{name}.driftrec"
            if spoiled:
                path.write_bytes(spoiled)
            else:
                path.unlink()
        else:
            key = f"driftrec:{{{self._topic}}}:blob:{name}"
            with redis.from_url(self._store.primary.address) as client:
                if spoiled:
                    client.set(key, spoiled)
                else:
                    client.delete(key)

    def _strike(self, trouble, before=lambda: None) -> None:
        """At a random moment while events arrive. The trainer is killed in it, or after it."""
        with self._trainer(*BUSY) as trainer, ThreadPoolExecutor(1) as pool:
            self._catch_up(trainer)
            before()
            sending = pool.submit(self._send, _TURN)
            time.sleep(self._random.uniform(0, _TURN))
            trouble()
            if self._random.random() < 0.5:
                sending.result()
                self._catch_up(trainer)
            self._kill(trainer)
            sending.result()
        with self._trainer(*BUSY) as trainer:
            self._catch_up(trainer)
            self._stop(trainer)

    def _kill(self, trainer: Command) -> None:
        assert trainer.status is None, trainer.log
        trainer.signal(signal.SIGKILL)
        trainer.wait()
        self.facts["kills"] += 1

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
