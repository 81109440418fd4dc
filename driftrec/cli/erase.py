from typing import Annotated

from typer import Argument

from driftrec.cli.options import BrokersOption, ConfigOption, SetOption, TopicOption
from driftrec.cli.output import console
from driftrec.errors import DriftrecError


def erase(
    users: Annotated[list[str], Argument(metavar="USER...", help="The ids of the users.")],
    brokers: BrokersOption,
    topic: TopicOption,
    config: ConfigOption = None,
    assignments: SetOption = None,
) -> None:
    """Tell the trainer of a topic to erase these users, and all their events up to now."""
    from driftrec.events.batch import erasures
    from driftrec.kafka.cluster import Cluster
    from driftrec.producers.control import ControlWriter
    from driftrec.settings import load_settings

    cluster = Cluster(brokers, load_settings(config, assignments or ()).kafka)
    if not cluster.facts(topic):
        raise DriftrecError(f"There is no topic {topic} at {brokers}.")
    ControlWriter(cluster, topic).write(erasures(users))
    console.print(f"Kafka has {len(users)} erasure(s) for the trainer of {topic}.")
