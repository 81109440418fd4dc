"""What the SOURCE of a command names: a file, a MovieLens edition or a synthetic stream."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from driftrec.errors import DriftrecError
from driftrec.events.batch import NO_EVENTS, Batch
from driftrec.events.meaning import Meanings
from driftrec.generator.settings import PRESETS, SHOP, GeneratorSettings, ShopSettings
from driftrec.settings import Settings, explain

if TYPE_CHECKING:
    from driftrec.files.reader import EventFile
    from driftrec.generator.shop import Shop
    from driftrec.generator.stream import SyntheticStream


@dataclass
class Source:
    """Batches in time order. It can be read more than once."""

    events: "EventFile | Shop | SyntheticStream"
    rejected: int = 0
    """Rows that could not be read."""
    notes: list[str] = field(default_factory=list)
    catalogue: Batch = field(default_factory=lambda: NO_EVENTS)
    """The events that describe its items. They go before the others, and are not among them."""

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
        raise DriftrecError(
            f"There is no preset {preset!r}. Choose from {', '.join(PRESETS)}, {SHOP}."
        )
    chosen = PRESETS[preset].model_dump()
    if chosen["chunks"] is None and not endless:
        chosen["chunks"] = 4 * chosen["drift_every"]
    try:
        return SyntheticStream(
            GeneratorSettings(**chosen | settings.generator), settings.random_seed
        )
    except ValidationError as error:
        raise DriftrecError(explain(error, "generator.")) from None


def synthetic_shop(settings: Settings) -> "Shop":
    """The `shop` preset as changed by `settings.generator`."""
    from driftrec.generator.shop import Shop

    try:
        return Shop(ShopSettings(**settings.generator), settings.random_seed)
    except ValidationError as error:
        raise DriftrecError(explain(error, "generator.")) from None


def open_source(
    name: str | Path, settings: Settings, endless: bool = False, items: str | Path | None = None
) -> Source:
    """`endless` allows a stream without end. `items` replaces the source's own catalogue."""
    from driftrec.files.items import Items, described, find_items, read_items
    from driftrec.files.reader import EventFile

    encoding = settings.columns.encoding
    given = read_items(items, encoding) if items else None
    kind, _, preset = str(name).partition(":")
    if kind == "synthetic" and preset == SHOP:
        if settings.task == "rating":
            raise DriftrecError(f"{name} has no ratings. Try --task ranking.")
        shop = synthetic_shop(settings)
        catalogue = given or described(shop.details, "the generator")
        return Source(shop, 0, catalogue.notes, catalogue.events)
    if kind == "synthetic":
        stream = synthetic_stream(preset or "demo", settings, endless)
        catalogue = given or Items()
        return Source(stream, 0, catalogue.notes, catalogue.events)
    file = EventFile(name, settings.columns, Meanings(settings.input.types))
    if settings.task == "rating" and not file.rated:
        raise DriftrecError(f"{name} has no ratings. {' '.join(file.notes)} Try --task ranking.")
    catalogue = given or find_items(name, encoding)
    return Source(file, file.rejected, file.notes + catalogue.notes, catalogue.events)
