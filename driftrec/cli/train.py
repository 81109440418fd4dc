import logging
import signal
from dataclasses import asdict
from functools import partial
from typing import Annotated

from typer import Option

from driftrec.cli.news import tell_news
from driftrec.cli.options import (
    DEFAULT_STATE,
    BrokersOption,
    ConfigOption,
    DeviceOption,
    FromSeedOption,
    ItemsOption,
    JsonOption,
    NoTuningOption,
    SetOption,
    StateOption,
    TaskOption,
    TopicOption,
    learning_flags,
)
from driftrec.cli.output import print_result, print_shards
from driftrec.errors import DriftrecError

_LOG = logging.getLogger(__name__)


def train(
    brokers: BrokersOption,
    topic: TopicOption,
    state: StateOption = DEFAULT_STATE,
    start: Annotated[
        str, Option(metavar="earliest|latest|TIME", help="Where a new state begins to read.")
    ] = "earliest",
    history: Annotated[
        str | None,
        Option(metavar="SOURCE", help="Files that a new state learns before the topic."),
    ] = None,
    items: ItemsOption = None,
    shards: Annotated[
        int,
        Option(
            min=1,
            max=4096,
            envvar="DRIFTREC_SHARDS",
            help="Split the users into this many models. Each process takes a free one.",
        ),
    ] = 1,
    until_idle: Annotated[
        bool, Option("--until-idle", help="Read to the end, checkpoint and exit.")
    ] = False,
    skip_lost: Annotated[
        bool, Option("--skip-lost", help="Go on although unread messages were lost to retention.")
    ] = False,
    metrics_host: Annotated[str, Option(help="Address for /metrics and /readyz.")] = "127.0.0.1",
    metrics_port: Annotated[
        int | None, Option(min=0, max=65535, help="Their port. \\[default: 9464, or a free one]")
    ] = None,
    task: TaskOption = None,
    no_tuning: NoTuningOption = False,
    from_seed: FromSeedOption = None,
    device: DeviceOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    assignments: SetOption = None,
) -> None:
    """Learn from a Kafka topic, with checkpoints. A second trainer on a state is its standby."""
    from driftrec.consumers.history import HistorySource
    from driftrec.consumers.probes import serve_probes
    from driftrec.consumers.reader import ReadOptions
    from driftrec.consumers.shards.trainer import ShardTrainer
    from driftrec.consumers.trainer import Trainer
    from driftrec.kafka.cluster import Cluster
    from driftrec.settings import load_settings
    from driftrec.store.blobs import open_blobs

    if items and not history:
        raise DriftrecError("--items goes with --history. Without one, use `driftrec items`.")
    settings = load_settings(
        config, assignments or (), learning_flags(task, no_tuning, device, from_seed)
    )
    options = ReadOptions(_starting_point(start), skip_lost)
    blobs = open_blobs(state, settings.checkpoint.lease)
    cluster = Cluster(brokers, settings.kafka)
    source = HistorySource(history, items) if history else None
    tell = partial(tell_news, _LOG.info)
    arguments = settings, cluster, topic, blobs, options, tell, source
    trainer = ShardTrainer(shards, *arguments) if shards > 1 else Trainer(*arguments)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: trainer.stop.set())
    with serve_probes(trainer, metrics_host, metrics_port) as url:
        _LOG.info("Metrics are at %s/metrics", url)
        report = trainer.run(until_idle)
    if isinstance(trainer, ShardTrainer) and (results := sorted(trainer.results.items())):
        reports = [{"shard": number, **asdict(own)} for number, (_, own) in results]
        print_shards([figures for _, (figures, _) in results], reports, as_json)
    elif report:
        print_result(report, as_json)


def _starting_point(start: str) -> str | int:
    import pyarrow as pa

    from driftrec.events.times import to_timestamps

    if start in ("earliest", "latest"):
        return start
    if (milliseconds := to_timestamps(pa.array([start]))[0].value) is None:
        raise DriftrecError("--start takes earliest, latest or a time such as 2026-05-01T12:00Z.")
    return max(milliseconds, 0)
