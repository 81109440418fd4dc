from typing import Annotated

from typer import Option

from driftrec.cli.options import BrokersOption, ConfigOption, SetOption, TopicOption
from driftrec.cli.output import console
from driftrec.errors import DriftrecError


def archive(
    brokers: BrokersOption,
    topic: TopicOption,
    state: Annotated[
        str | None, Option(help="The trainer's state, for the catalogue that Kafka has dropped.")
    ] = None,
    config: ConfigOption = None,
    assignments: SetOption = None,
) -> None:
    """Keep the item details, hides and erasures that 0.1.0 or another program wrote."""
    from driftrec.kafka.cluster import Cluster
    from driftrec.kafka.topics import archive_topic
    from driftrec.producers.backfill import backfill
    from driftrec.settings import load_settings
    from driftrec.state.compatibility import check_topic
    from driftrec.state.root import load_newest
    from driftrec.store.blobs import open_blobs
    from driftrec.store.shards import best_informed, read_layout, shard_stores

    cluster = Cluster(brokers, load_settings(config, assignments or ()).kafka)
    if not cluster.facts(topic):
        raise DriftrecError(f"There is no topic {topic} at {brokers}.")
    loop = None
    if state:
        blobs = open_blobs(state)
        if layout := read_layout(blobs):
            blobs = best_informed(shard_stores(blobs, layout), topic)
        manifest, saved = load_newest(blobs)
        check_topic(blobs.location, manifest, topic)
        loop = saved.loop
    count = backfill(cluster, topic, loop)
    console.print(f"Copied {count:,} write(s) to {archive_topic(topic)}.")
