from pathlib import Path
from typing import Annotated

from typer import Argument

from driftrec.cli.options import BrokersOption, ConfigOption, JsonOption, SetOption, TopicOption
from driftrec.cli.output import console, print_result, progress_bar
from driftrec.errors import DriftrecError

_ITEMS_AT_ONCE = 2**16


def items(
    file: Annotated[
        Path, Argument(help="A row for each item, with its title, categories and attributes.")
    ],
    brokers: BrokersOption,
    topic: TopicOption,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    assignments: SetOption = None,
) -> None:
    """Load or update the catalogue of a topic's trainer."""
    from driftrec.files.items import read_items
    from driftrec.kafka.cluster import Cluster
    from driftrec.producers.control import ControlWriter
    from driftrec.settings import load_settings

    settings = load_settings(config, assignments or ())
    cluster = Cluster(brokers, settings.kafka)
    if not cluster.facts(topic):
        raise DriftrecError(f"There is no topic {topic} at {brokers}. Create it first.")
    catalogue = read_items(file, settings.columns.encoding, settings.columns.decimal)
    for note in catalogue.notes:
        console.print(note)
    if not len(catalogue.events):
        raise DriftrecError(f"{file} describes no item.")
    writer = ControlWriter(cluster, topic)
    with progress_bar("Sending", len(catalogue.events)) as advance:
        for start in range(0, len(catalogue.events), _ITEMS_AT_ONCE):
            batch = catalogue.events[start : start + _ITEMS_AT_ONCE]
            writer.write(batch)
            advance(len(batch))
    print_result({"items": len(catalogue.events)}, as_json)
