"""How long a restarted default trainer takes to catch up from its oldest possible checkpoint."""

import argparse
import time

from benchmarks.common import print_table
from benchmarks.logs import load_log
from benchmarks.trainers import new_topic, store_of
from driftrec.consumers.pace import LONGEST_PAUSE
from driftrec.events.batch import joined
from driftrec.kafka.cluster import Cluster
from driftrec.kafka.sender import Sender
from driftrec.producers.replay import Replayer
from infra import services
from infra.services.commands import Command, eventually


def _row(brokers: str, name: str, rate: int) -> tuple:
    """The topic runs on past the checkpoint by the events of the longest pause between two."""
    events = joined(load_log(name).events.to_batches())
    saved = max(len(events) - int(rate * LONGEST_PAUSE), 1)
    cluster = Cluster(brokers)
    topic = new_topic()
    cluster.ensure_topic(topic)
    sender = Sender(cluster)
    with store_of("redis") as state:
        train = "train", "--brokers", brokers, "--topic", topic, "--state", state
        Replayer(sender, topic, 1, "arrow").send(events[:saved])
        sender.flush()
        with Command(*train, "--until-idle", "--json") as earlier:
            earlier.result(900)
        Replayer(sender, topic, 1, "json").send(events[saved:])
        sender.flush()

        began = time.monotonic()
        with Command(*train, "--metrics-port=0", cold=True) as trainer:
            trainer.says("Learning from")
            started = time.monotonic() - began
            eventually(lambda: trainer.metric("driftrec_events_total") == len(events), seconds=900)
            caught_up = time.monotonic() - began
    return name, f"{len(events) - saved:,}", f"{started:.1f}", f"{caught_up:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", default=["diginetica"])
    parser.add_argument("--rate", type=int, default=1000, help="events a second during that pause")
    given = parser.parse_args()
    header = "log", "events to learn again", "learning after, s", "caught up after, s"
    with services.kafka() as brokers:
        print_table(header, (_row(brokers, name, given.rate) for name in given.data))


if __name__ == "__main__":
    main()
