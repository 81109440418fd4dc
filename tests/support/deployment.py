"""What the tests of deployment share."""

import shutil
import subprocess
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from driftrec.events.batch import NO_EVENTS, joined
from driftrec.events.input import InputSettings
from driftrec.events.wire.decoder import Decoder
from infra.services.commands import eventually

ROOT = Path(__file__).parents[2]


def fetch(request):
    """The body, or None while the server is away or answers with an error."""
    try:
        with build_opener(ProxyHandler({})).open(request, timeout=30) as response:
            return response.read().decode()
    except OSError:
        return None


def events_in(cluster, topic, partition=0):
    """What a reader of committed messages finds in the partition."""
    if not cluster.facts(topic):
        return NO_EVENTS
    required = {"group.id": "tests", "enable.partition.eof": True}
    with cluster.client(Consumer, required, {"fetch.wait.max.ms": 10}) as consumer:
        consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING)])
        values = []
        while not (message := eventually(lambda: consumer.consume(1, 0.1))[0]).error():
            values.append(message.value())
    decoder = Decoder(InputSettings())
    # One by one, because a call stops early once it has many events.
    return joined([NO_EVENTS, *(decoder.decode([value]).batch for value in values)])


def first_events(stream, count):
    batches = []
    for batch in stream:
        batches.append(batch)
        if sum(map(len, batches)) >= count:
            break
    return joined(batches)[:count]


def succeeds(*command):
    return shutil.which(command[0]) and not subprocess.run(command, capture_output=True).returncode


def compose_program():
    programs = ["docker", "compose"], ["docker-compose"]
    return next((program for program in programs if succeeds(*program, "version")), None)
