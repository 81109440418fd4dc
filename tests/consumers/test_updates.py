"""Replicas stay fresh and safe between rare checkpoints, and checkpoints keep to their budget."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from driftrec.cli import app
from driftrec.consumers.pace import LONGEST_CATCH_UP, LONGEST_PAUSE, Pace
from driftrec.events.batch import erasures, joined, make_batch, merges
from driftrec.events.wire import arrow
from driftrec.kafka.sender import Sender
from driftrec.producers.control import ControlWriter
from driftrec.queries.queries import Queries
from driftrec.serving.replica import Replica
from driftrec.settings import make_settings
from driftrec.state.compatibility import recorded_settings
from driftrec.state.migrations import matches
from driftrec.state.root import SavedState, load_newest
from driftrec.state.update_plan import LAGGING, UNREAD, update_plan
from driftrec.store.blobs import open_blobs
from driftrec.store.format import Manifest, is_update
from driftrec.store.parts import digest
from driftrec.store.saving import Saver
from driftrec.store.settings import CheckpointSettings
from driftrec.tables.stored import leaves
from infra.services.commands import eventually
from tests.support.seeds import SEEN, seeded, taste_seed, taste_stream
from tests.support.servers import hide, settings_with, tastes, titles
from tests.support.topics import reader_of, stored


def loop_of(replica):
    replica._follower.poll()
    return replica.ready and replica.ask(lambda queries: queries.loop)


def content(leaf):
    value = getattr(leaf.value, "used", leaf.value)
    return value.tobytes() if isinstance(value, np.ndarray) else value


class Followed:
    """A state with its first checkpoint, and a replica of it."""

    def __init__(self, folder, state):
        self.state = state
        self.plan = update_plan(state)
        blobs = open_blobs(folder)
        blobs.acquire()
        manifest = Manifest(topic="t", settings=recorded_settings(state.settings))
        self.saver = Saver(blobs, state, manifest, plan=self.plan)
        self.saver.save()
        self.replica = Replica(blobs)
        self.loop = loop_of(self.replica)

    def update(self, batch):
        self.state.loop.process(batch)
        self.saver.update(len(batch))
        assert loop_of(self.replica) is self.loop
        pairs = zip(leaves(self.replica._follower.root), leaves(self.state), strict=True)
        for theirs, ours in pairs:
            if ours.path in self.plan.lagging:
                assert theirs.value.size == ours.value.size, ours.path
            elif ours.path not in self.plan.unread:
                assert content(theirs) == content(ours), ours.path

    def checkpoint(self):
        self.saver.save()
        assert loop_of(self.replica) is self.loop
        assert digest(self.loop) == digest(self.state.loop)


@pytest.mark.parametrize("task", ["both", "rating"])
def test_a_replica_lists_as_the_trainer_would_with_older_weights(tmp_path, task):
    state = SavedState(settings_with({"task": task}))
    state.loop.process(tastes())
    followed = Followed(tmp_path, state)
    replica = followed.replica
    loop = followed.loop
    erased_row = loop.users.row_of("u1")
    newcomers = [f"new-{number}" for number in range(3000)]
    for batch in (
        titles(),
        tastes(2000, random_seed=1),
        erasures(["u1"]),
        make_batch(newcomers, newcomers, np.full(3000, 5.0)),
        hide("i0"),
    ):
        followed.update(batch)

    assert loop.users.row_of("new-0") == erased_row
    assert not loop.ranking or not loop.ranking.ranker.embedding.users.used[erased_row].any()
    if loop.ranking:
        newest = loop.ranking.ranker.embedding.items.used[-3000:]
        assert 1000 < np.count_nonzero(newest.any(axis=1)) < 1500, "a third of a row an event"
    listed = replica.ask(Queries.recommend, "new-2999", candidates=["new-2998", "i0", "i1"])
    assert {each.item for each in listed.items} >= {"new-2998", "i1"}
    assert "i0" not in {each.item for each in listed.items}
    assert len(replica.ask(Queries.recommend, "new-2999", n=1000).items) == 1000
    followed.checkpoint()


def test_updates_follow_expiry_logins_and_tuning(tmp_path):
    days = {"expiry.user_days": 0.01, "expiry.item_days": 0.01}
    state = SavedState(make_settings(days, {"tuner.first_window": 1024, "task": "ranking"}))
    followed = Followed(tmp_path, state)
    random = np.random.default_rng(0)
    with closing(state.loop):
        for step in range(14):
            numbers = 10_000 * step + np.arange(10_000)
            users, items, visitors = (numbers // 50 + random.integers(99, size=(3, 10_000))).astype(
                str
            )
            batch = make_batch(users, items, None, 1000 * numbers)
            logins = merges(visitors[:3].tolist(), users[-3:].tolist(), 1000 * numbers[-1])
            followed.update(joined([batch, logins]))
            assert len(followed.replica.ask(Queries.recommend, users[-1], n=50).items) == 50
            if step % 5 == 3:
                followed.checkpoint()
    assert state.loop.counts.expired and state.loop.decisions


def test_updates_follow_a_seeds_network_and_the_plan_names_only_what_exists(tmp_path):
    with seeded(taste_seed("ranking"), task="both") as loop:
        state = SavedState(make_settings(recorded_settings(loop.settings)))
        state.loop = loop
        followed = Followed(tmp_path, state)
        followed.update(taste_stream()[SEEN : SEEN + 2000])
        user = taste_stream()["user"][SEEN + 1999].as_py()
        assert loop.member.weight and followed.replica.ask(Queries.recommend, user).items
        followed.checkpoint()
    paths = [leaf.path for leaf in leaves(state)]
    named = *UNREAD, *LAGGING
    assert [each for each in named if not any(matches(path, [each]) for path in paths)] == []


def test_a_replica_outlives_a_crash_between_checkpoints_and_never_steps_back(
    cluster, topic, send, train, state
):
    flags = "--no-tuning", "--set", "checkpoint.write_rate=1e-6"
    replica = Replica(open_blobs(state))
    send([arrow.encode(tastes())])
    first = train(*flags)
    first.until(lambda: (loop := loop_of(replica)) and loop.counts.events == 6000)
    writer = ControlWriter(cluster, topic)
    writer.write(make_batch(["victim"], ["i1"], [5.0], [0]))
    first.until(lambda: loop_of(replica).users.row_of("victim") >= 0)
    writer.write(hide("i0"))
    first.until(lambda: loop_of(replica) and replica.ask(Queries.item, "i0").hidden)
    assert first.metric("driftrec_checkpoints_total") == 1
    first.signal(signal.SIGKILL)
    first.wait()
    assert load_newest(open_blobs(state))[1].loop.counts.events == 0
    assert loop_of(Replica(open_blobs(state))).counts.events == 6001, "one that starts meanwhile"

    writer.write(erasures(["victim"]))
    second = train(*flags)

    def has_lost_the_victim():
        loop = loop_of(replica)
        assert loop.counts.events == 6001
        assert replica.ask(Queries.item, "i0").hidden
        return loop.users.row_of("victim") < 0

    second.until(has_lost_the_victim)
    second.until(lambda: second.metric("driftrec_checkpoints_total"))
    blobs = stored(state)
    assert not any(is_update(name) or b"victim" in blobs[name] for name in blobs)
    assert digest(loop_of(replica)) == digest(load_newest(open_blobs(state))[1].loop)


def checkpoints(size_after, events_at, seconds, caught_up=True):
    """The times and sizes of those of a trainer that polls ten times a second."""
    pace = Pace(CheckpointSettings(), 0)
    made = []
    unsaved = 0
    for tick in range(1, 10 * seconds):
        now = tick / 10
        pace.note_poll(now, events_at(tick), caught_up)
        unsaved += events_at(tick)
        if unsaved and pace.may_write(now) and pace.is_checkpoint_due(now):
            made.append((now, size_after(unsaved)))
            pace.note_checkpoint(now, now, size_after(unsaved))
            unsaved = 0
    return np.array(made).T


@pytest.mark.parametrize("ticks", [1, 10, 100], ids=["steady", "each second", "every ten seconds"])
def test_checkpoints_keep_to_the_rate_over_time(ticks):
    _, sizes = checkpoints(
        lambda events: min(16_000 * events, 10e6 + 150 * events),
        lambda tick: 0 if tick % ticks else 100 * ticks,
        seconds=7200,
    )
    assert 0.22e6 < sizes.sum() / 7200 < 0.28e6


@pytest.mark.parametrize(
    ("events", "caught_up", "pause"),
    [(1, True, LONGEST_PAUSE), (10_000, True, LONGEST_CATCH_UP), (1, False, LONGEST_CATCH_UP)],
)
def test_no_budget_leaves_a_restart_much_to_learn(events, caught_up, pause):
    times, _ = checkpoints(lambda _: 1e10, lambda _: events, 1000, caught_up)
    assert np.diff(times) == pytest.approx(pause, abs=0.25)


def test_a_topic_that_goes_idle_is_checkpointed_within_half_a_minute():
    times, _ = checkpoints(lambda _: 1e10, lambda tick: int(tick < 50), 1000)
    assert len(times) == 2
    assert times[-1] < 36


def test_an_export_leaves_out_what_was_hidden_since_the_checkpoint(tmp_path):
    state = SavedState(settings_with({"task": "ranking"}))
    state.loop.process(tastes())
    best = Queries(state.loop).recommend("u1").items[0].item
    Followed(tmp_path / "state", state).update(hide(best))
    arguments = ["export", f"--state={tmp_path / 'state'}", f"--out={tmp_path / 'out'}"]
    CliRunner().invoke(app, arguments, catch_exceptions=False)
    listed = pq.read_table(tmp_path / "out" / "lists.parquet")["item"].to_pylist()
    assert (len(listed) > 100, best in listed) == (True, False)


def test_steady_traffic_is_not_taken_for_a_backlog(cluster, topic):
    """Kafka reports an end only once a fetch comes back empty."""
    cluster.ensure_topic(topic)
    sender = Sender(cluster)
    stop = threading.Event()

    def send():
        while not stop.wait(0.01):
            sender.send(topic, b'{"user": "u", "item": "i"}')

    def has_waited_for_events():
        polls = (reader.poll() for _ in range(20))
        return any(len(each.batch) and each.has_waited and not each.caught_up for each in polls)

    with closing(reader_of(cluster, topic)) as reader, ThreadPoolExecutor(1) as pool:
        pool.submit(send)
        try:
            assert eventually(has_waited_for_events)
        finally:
            stop.set()
