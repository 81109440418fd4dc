"""Events and checks that the tests of operations share."""

import numpy as np
from confluent_kafka import Consumer, TopicPartition

from driftrec.consumers.reader import ReadOptions, TopicReader
from driftrec.events.batch import make_batch
from driftrec.events.wire.decoder import Decoder
from driftrec.settings import make_settings
from driftrec.state.root import Offsets
from driftrec.store.blobs import open_blobs
from infra.services.commands import eventually

START = 1_700_000_000


def events(count, first=0):
    """As JSON would hold them, one a second."""
    return [
        {"user": f"u{n % 37}", "item": f"i{n % 23}", "rating": 1 + n % 5, "timestamp": START + n}
        for n in range(first, first + count)
    ]


def random_batch(count, users=500, first=0):
    """Ratings with some structure, one a second."""
    random = np.random.default_rng(first)
    user, item = random.integers(users, size=count), random.integers(200, size=count)
    ratings = np.clip(3 + np.sin(user) * np.cos(item) * 2 + random.normal(0, 0.4, count), 1, 5)
    times = 1000 * (START + first + np.arange(count))
    return make_batch(user.astype(str), item.astype(str), ratings.round(), times)


def reader_of(cluster, topic):
    settings = make_settings()
    return TopicReader(cluster, topic, settings, Decoder(settings.input), Offsets(), ReadOptions())


def failure(command):
    """The message of a command that must end in a clear error."""
    assert command.wait() == 1, command.log
    assert "Traceback" not in command.log, command.log
    return command.log.partition("Error: ")[2]


def stored(location):
    blobs = open_blobs(location)
    return {name: blobs.get(name) for name in blobs.names()}


def messages_of(cluster, topic, partition=0):
    eventually(lambda: cluster.facts(topic))
    required = {"group.id": "tests", "enable.partition.eof": True}
    with cluster.client(Consumer, required, {"fetch.wait.max.ms": 10}) as consumer:
        consumer.assign([TopicPartition(topic, partition, 0)])
        found = []
        while not (message := eventually(lambda: consumer.consume(1, 0.1))[0]).error():
            found.append(message)
        return found
