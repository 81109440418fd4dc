"""The options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option


class Device(StrEnum):
    """The choices of `--device`."""

    CPU = "cpu"
    CUDA = "cuda"


class Task(StrEnum):
    """The choices of `--task`."""

    RATING = "rating"
    RANKING = "ranking"
    BOTH = "both"


def learning_flags(
    task: Task | None, no_tuning: bool, device: Device | None, from_seed: Path | None = None
) -> dict[str, Any]:
    """The settings that these options stand for. None is not given."""
    return {
        "task": task and task.value,
        "tuner.enabled": False if no_tuning else None,
        "device": device and device.value,
        "seeding.folder": from_seed,
    }


SourceArgument = Annotated[
    str,
    Argument(
        metavar="SOURCE",
        help="A file, a MovieLens name such as ml-1m, or synthetic\\[:paper-1|paper-2|demo|shop].",
    ),
]
ItemsOption = Annotated[
    Path | None,
    Option(
        "--items",
        metavar="FILE",
        help="Titles, categories and attributes, or none. \\[default: items.* beside the source]",
    ),
]
ConfigOption = Annotated[Path | None, Option("--config", help="A TOML file of settings.")]
SetOption = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="One setting. May be repeated.")
]
JsonOption = Annotated[
    bool, Option("--json", help="Print one JSON object, and all else on stderr.")
]
NoTuningOption = Annotated[bool, Option("--no-tuning", help="Keep the model's settings as given.")]
TaskOption = Annotated[
    Task | None, Option("--task", help="Predict ratings, rank items, or both. \\[default: both]")
]
DeviceOption = Annotated[
    Device | None, Option("--device", help="Where to compute. \\[default: cpu]")
]
FromSeedOption = Annotated[
    Path | None,
    Option("--from-seed", metavar="DIR", help="Start a new state from the output of a search."),
]
BrokersOption = Annotated[
    str, Option("--brokers", envvar="DRIFTREC_BROKERS", help="Kafka brokers, as host:port,...")
]
TopicOption = Annotated[
    str, Option("--topic", envvar="DRIFTREC_TOPIC", help="The topic of events.")
]

DEFAULT_STATE = "driftrec-state"
StateOption = Annotated[
    str,
    Option(
        "--state", envvar="DRIFTREC_STATE", metavar="DIR|redis://…", help="Where checkpoints are."
    ),
]
