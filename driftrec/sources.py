"""What the SOURCE of a command names: a file, a MovieLens edition or a synthetic stream."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from driftrec.errors import DriftrecError
from driftrec.events.batch import NO_EVENTS, Batch
from driftrec.events.details import detail_events
from driftrec.events.meaning import Meanings
from driftrec.generator.settings import PRESETS, SHOP, GeneratorSettings, ShopSettings
from driftrec.settings import Settings, explain

if TYPE_CHECKING:
    from driftrec.files.reader import EventFile
    from driftrec.generator.catalogue import SyntheticCatalogue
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
    drifting: "SyntheticCatalogue | None" = None
    """The categories of a synthetic stream, which change as it goes."""

    @property
    def total(self) -> int | None:
        """The number of events, or None if there is no end."""
        return self.events.total

    def __iter__(self) -> Iterator[Batch]:
        return iter(self.events)

    def with_details(
        self, batches: Iterable[Batch], skipped: int = 0
    ) -> Iterator[tuple[Batch, Batch]]:
        """Each of `batches`, after the events that describe items anew at that point, if any.

        `batches` are the source's own from event `skipped` on, and may have been cut smaller.
        """
        periods = self.drifting.genres(skipped) if self.drifting else None
        number = due = skipped
        for batch in batches:
            details = NO_EVENTS
            if periods and len(batch) and number >= due:
                events, genres = next(periods)
                details = detail_events(genres.items(), at=0)
                due = events.stop
            yield details, batch
            number += len(batch)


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
    """`items` replaces the source's own catalogue.

    `endless` is for a source that is watched: a synthetic stream may then have no end, and its
    items get names. A back-test goes without those, since they give the hidden features away.
    """
    from driftrec.files.items import Items, described, find_items, read_items
    from driftrec.files.reader import EventFile
    from driftrec.generator.catalogue import MOST_ITEMS, SyntheticCatalogue

    columns = settings.columns
    given = read_items(items, columns.encoding, columns.decimal) if items else None
    kind, _, preset = str(name).partition(":")
    if kind == "synthetic" and preset == SHOP:
        if settings.task == "rating":
            raise DriftrecError(f"{name} has no ratings. Try --task ranking.")
        shop = synthetic_shop(settings)
        catalogue = given or described(shop.details, "the generator")
        return Source(shop, 0, catalogue.notes, catalogue.events)
    if kind == "synthetic":
        stream = synthetic_stream(preset or "demo", settings, endless)
        if endless and not given and stream.settings.items <= MOST_ITEMS:
            films = SyntheticCatalogue(stream)
            catalogue = described(films.titles(), "the generator")
            return Source(stream, 0, catalogue.notes, catalogue.events, films)
        catalogue = given or Items()
        return Source(stream, 0, catalogue.notes, catalogue.events)
    file = EventFile(name, settings.columns, Meanings(settings.input.types))
    if settings.task == "rating" and not file.rated:
        raise DriftrecError(f"{name} has no ratings. {' '.join(file.notes)} Try --task ranking.")
    catalogue = given or find_items(name, columns.encoding, columns.decimal)
    return Source(file, file.rejected, file.notes + catalogue.notes, catalogue.events)
