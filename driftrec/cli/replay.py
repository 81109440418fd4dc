import time
from enum import StrEnum
from typing import Annotated

from typer import Option

from driftrec.cli.options import (
    BrokersOption,
    ConfigOption,
    ItemsOption,
    JsonOption,
    SetOption,
    SourceArgument,
    TopicOption,
)
from driftrec.cli.output import announce_source, console, print_result, progress_bar
from driftrec.errors import DriftrecError


class Format(StrEnum):
    """The message formats that `replay` can send."""

    ARROW = "arrow"
    JSON = "json"


def replay(
    source_name: SourceArgument,
    brokers: BrokersOption,
    topic: TopicOption,
    wire: Annotated[
        Format, Option("--format", help="Arrow mini-batches, or one JSON event a message.")
    ] = Format.ARROW,
    rate: Annotated[float | None, Option(min=1e-6, help="Events a second.")] = None,
    speed: Annotated[
        float | None, Option(min=1e-6, help="A multiple of the recorded time.")
    ] = None,
    append: Annotated[
        bool, Option("--append", help="Send although the topic already holds events.")
    ] = False,
    resume: Annotated[
        bool, Option("--resume", help="Keep a bookmark in Kafka, and go on from the last one.")
    ] = False,
    partitions: Annotated[int, Option(min=1, help="How many a new topic gets.")] = 1,
    batch_size: Annotated[int, Option(min=1, help="Most events in an Arrow message.")] = 16_384,
    items: ItemsOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    assignments: SetOption = None,
) -> None:
    """Send a source's events to a Kafka topic in time order, flat out unless told otherwise."""
    from driftrec.kafka.cluster import Cluster
    from driftrec.kafka.sender import Sender
    from driftrec.producers.control import ControlWriter
    from driftrec.producers.pacing import paced
    from driftrec.producers.replay import Replayer, prepare_topic
    from driftrec.producers.resuming import ResumableSender
    from driftrec.settings import load_settings

    if rate and speed:
        raise DriftrecError("Give --rate or --speed, not both.")
    settings = load_settings(config, assignments or ())
    cluster = Cluster(brokers, settings.kafka)
    cluster.facts(topic)  # an unreachable broker should not wait for a large file
    source = announce_source(source_name, settings, endless=bool(rate or speed), items=items)
    resumable = ResumableSender(cluster, topic, partitions) if resume else None
    sender = resumable or Sender(cluster)
    sent = 0
    batches = paced(source, rate, speed)
    if resumable:
        batches = resumable.committing(paced(resumable.unsent(source), rate, speed))
        if resumable.found:
            append = True
            sent = resumable.found.events
            console.print(f"Going on after {sent:,} events.")
    replayer = Replayer(
        sender, topic, prepare_topic(cluster, topic, partitions, append), wire.value, batch_size
    )
    control = ControlWriter(cluster, topic) if len(source.catalogue) else None
    if control and not sent:
        control.write(source.catalogue)
        console.print(f"Sent the details of {len(source.catalogue):,} items.")
    events = 0
    started = time.perf_counter()
    with progress_bar("Sending", source.total) as advance:
        advance(sent)
        for details, batch in source.with_details(batches, sent):
            if control and len(details):
                control.write(details)
            replayer.send(batch)
            events += len(batch)
            advance(len(batch))
        sender.flush()
    pace = events / (time.perf_counter() - started)
    print_result(
        {"events": events, "rejected": source.rejected, "events_per_second": pace}, as_json
    )
