from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from driftrec.cli.options import ConfigOption, JsonOption, SetOption
from driftrec.cli.output import print_result, progress_bar
from driftrec.errors import DriftrecError

if TYPE_CHECKING:
    from driftrec.events.batch import Batch


def generate(
    out: Annotated[Path, Argument(metavar="OUT.parquet", help="The file to write.")],
    preset: Annotated[str, Option(help="paper-1, paper-2, demo or shop.")] = "demo",
    chunks: Annotated[int | None, Option(help="How many chunks to write.")] = None,
    drift_every: Annotated[int | None, Option(help="Chunks between drifts. 0 is never.")] = None,
    items: Annotated[
        Path | None, Option(metavar="OUT.csv", help="Write the shop's catalogue too.")
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    assignments: SetOption = None,
) -> None:
    """Write a synthetic stream to a Parquet file, and say where its drifts or its bot are."""
    from driftrec.files.items import write_items
    from driftrec.generator.settings import SHOP
    from driftrec.settings import load_settings
    from driftrec.sources import synthetic_shop, synthetic_stream

    flags = {"generator.chunks": chunks, "generator.drift_every": drift_every}
    settings = load_settings(config, assignments or (), flags)
    if preset == SHOP:
        shop = synthetic_shop(settings)
        _write(shop, shop.total, ["user", "item", "timestamp", "type"], out)
        if items:
            write_items(shop.details, items)
        print_result({"events": shop.total, "bot": shop.bot, "bot_item": shop.bot_item}, as_json)
        return
    if items:
        raise DriftrecError(f"Only the preset {SHOP} has a catalogue for --items.")
    stream = synthetic_stream(preset, settings)
    events = _write(stream, stream.total, ["user", "item", "rating", "timestamp"], out)
    print_result({"events": events, "drifts": stream.drifts(events)}, as_json)


def _write(batches: Iterable["Batch"], total: int | None, columns: list[str], out: Path) -> int:
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    from driftrec.events.batch import SCHEMA

    schema = pa.schema(map(SCHEMA.field, columns))
    events = 0
    with ParquetWriter(out, schema) as writer, progress_bar("Writing", total) as advance:
        for batch in batches:
            writer.write_batch(batch.select(columns))
            events += len(batch)
            advance(len(batch))
    return events
