"""What the SOURCE of a command names: a file, a MovieLens edition or a synthetic stream."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from driftrec.errors import DriftrecError
from driftrec.events.batch import Batch
from driftrec.generator.settings import PRESETS, GeneratorSettings
from driftrec.settings import Settings, explain

if TYPE_CHECKING:
    from driftrec.files.reader import EventFile
    from driftrec.generator.stream import SyntheticStream


@dataclass
class Source:
    """Batches in time order. It can be read more than once."""

    events: "EventFile | SyntheticStream"
    rejected: int = 0
    """Rows that could not be read."""
    notes: list[str] = field(default_factory=list)

    @property
    def total(self) -> int | None:
        """The number of events, or None if there is no end."""
        return self.events.total

    def __iter__(self) -> Iterator[Batch]:
        return iter(self.events)


def synthetic_stream(preset: str, settings: Settings, endless: bool = False) -> "SyntheticStream":
    """The preset as changed by `settings.generator`. It lasts four periods, unless `endless`."""
    from driftrec.generator.stream import SyntheticStream

    if preset not in PRESETS:
        raise DriftrecError(f"There is no preset {preset!r}. Choose from {', '.join(PRESETS)}.")
    chosen = PRESETS[preset].model_dump()
    if chosen["chunks"] is None and not endless:
        chosen["chunks"] = 4 * chosen["drift_every"]
    try:
        return SyntheticStream(
            GeneratorSettings(**chosen | settings.generator), settings.random_seed
        )
    except ValidationError as error:
        raise DriftrecError(explain(error, "generator.")) from None


def open_source(name: str | Path, settings: Settings, endless: bool = False) -> Source:
    """`endless` allows a stream without end."""
    kind, _, preset = str(name).partition(":")
    if kind == "synthetic":
        return Source(synthetic_stream(preset or "demo", settings, endless))
    from driftrec.files.reader import EventFile

    file = EventFile(name, settings.columns)
    if settings.task == "rating" and not file.rated:
        raise DriftrecError(f"{name} has no ratings. {' '.join(file.notes)} Try --task ranking.")
    return Source(file, file.rejected, file.notes)
