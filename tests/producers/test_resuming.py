import signal
from contextlib import ExitStack

import pytest
from confluent_kafka import OFFSET_END, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, ConfigSource
from hypothesis import given
from hypothesis import strategies as st

from driftrec.errors import UnavailableError
from driftrec.events.batch import joined
from driftrec.generator.settings import GeneratorSettings
from driftrec.generator.stream import SyntheticStream
from driftrec.kafka.cluster import Cluster
from driftrec.kafka.sender import Sender
from driftrec.producers.replay import Replayer
from driftrec.producers.resuming import ResumableSender, bookmark_topic
from driftrec.sources import Source
from infra.services.commands import Command, eventually
from tests.support.deployment import events_in, first_events

SHORT = SyntheticStream(GeneratorSettings(chunk_size=100, chunks=6, drift_every=2))


@pytest.fixture
def cluster(brokers):
    return Cluster(brokers)


@pytest.fixture
def replay(brokers, topic):
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(
            Command("replay", *arguments, "--brokers", brokers, "--topic", topic, "--json")
        )


def write_ratings(path, count, rating=4):
    """The rows repeat, so only their number can tell where a replay stopped."""
    path.write_text("user,item,rating\n" + f"ann,heat,{rating}\n" * count)
    return path


@given(st.integers(0, SHORT.total))
def test_a_synthetic_stream_starts_at_any_event(start):
    assert joined(list(SHORT.from_event(start))).equals(joined(list(SHORT))[start:])


def test_an_endless_stream_goes_on_after_kills(replay, cluster, topic):
    sent = 0
    for rate in (5_000, 20_000, 9_000):
        command = replay(
            "synthetic", "--resume", "--rate", rate, "--set", "generator.drift_every=1"
        )
        command.until(lambda goal=sent + 3_000: len(events_in(cluster, topic)) > goal)
        command.signal(signal.SIGKILL)
        command.wait()
        found = events_in(cluster, topic)
        sent = len(found)
    assert found.equals(first_events(SyntheticStream(GeneratorSettings(drift_every=1)), sent))


@pytest.mark.parametrize("wire", ["arrow", "json"])
def test_a_batch_that_was_cut_short_counts_once(cluster, topic, wire):
    def sending():
        sender = ResumableSender(cluster, topic, partitions=3)
        for batch in sender.committing(sender.unsent(Source(SHORT))):
            Replayer(sender, topic, 3, wire).send(batch)
            sender.flush()
            yield

    earlier = sending()
    next(earlier), next(earlier)
    assert len(list(sending())) == 2
    with pytest.raises(UnavailableError, match="Cannot send"):
        next(earlier)
    whole = joined(list(SHORT))
    eventually(lambda: sum(len(events_in(cluster, topic, n)) for n in range(3)) >= len(whole))
    assert joined([events_in(cluster, topic, n) for n in range(3)]).sort_by("timestamp") == whole


def test_a_finished_file_stays_finished_when_retention_took_it(replay, cluster, topic, tmp_path):
    file = write_ratings(tmp_path / "ratings.csv", 50)
    assert replay(file, "--resume").result()["events"] == 50
    eventually(lambda: len(events_in(cluster, topic)) == 50)
    admin = cluster.client(AdminClient, {}, {})
    for deletion in admin.delete_records([TopicPartition(topic, 0, OFFSET_END)]).values():
        deletion.result()
    assert replay(file, "--resume").result()["events"] == 0
    assert replay(write_ratings(file, 70), "--resume").result()["events"] == 20
    assert len(eventually(lambda: events_in(cluster, topic))) == 20

    admin.delete_topics([topic])[topic].result()
    eventually(lambda: not cluster.facts(topic))
    assert replay(file, "--resume").result()["events"] == 70


def test_the_bookmarks_need_no_setting_that_a_managed_cluster_refuses(cluster, topic):
    """So their topic can be long, and the last one may lie far from its end."""
    sender = ResumableSender(cluster, topic, partitions=1)
    for _ in sender.committing(SHORT):
        pass
    resource = ConfigResource("topic", bookmark_topic(topic))
    admin = cluster.client(AdminClient, {}, {})
    entries = admin.describe_configs([resource])[resource].result().values()
    own = ConfigSource.DYNAMIC_TOPIC_CONFIG.value
    assert {e.name: e.value for e in entries if e.source == own} == {"cleanup.policy": "compact"}
    others = Sender(cluster)
    for _ in range(2000):
        others.send(bookmark_topic(topic), b"{}", key=b"another topic of this name")
    others.flush()
    assert ResumableSender(cluster, topic, partitions=1).found.events == SHORT.total


def test_other_events_are_not_taken_for_the_source(replay, cluster, topic, tmp_path):
    file = write_ratings(tmp_path / "ratings.csv", 50)
    replay(file).result()
    refused = replay(file, "--resume")
    assert refused.wait() == 1 and "already holds events" in refused.log
    assert replay(file, "--resume", "--append").result()["events"] == 50
    for count, rating in ((49, 4), (60, 1)):
        refused = replay(write_ratings(file, count, rating), "--resume")
        assert refused.wait() == 1 and "not the start of this source" in refused.log
    assert len(events_in(cluster, topic)) == 100
