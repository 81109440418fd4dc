from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from driftrec.cli.options import ConfigOption, JsonOption, SetOption
from driftrec.cli.output import print_result, progress_bar


def generate(
    out: Annotated[Path, Argument(metavar="OUT.parquet", help="The file to write.")],
    preset: Annotated[str, Option(help="paper-1, paper-2 or demo.")] = "demo",
    chunks: Annotated[int | None, Option(help="How many chunks to write.")] = None,
    drift_every: Annotated[int | None, Option(help="Chunks between drifts. 0 is never.")] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    assignments: SetOption = None,
) -> None:
    """Write a drifting synthetic stream to a Parquet file, and say where its drifts are."""
    from pyarrow.parquet import ParquetWriter

    from driftrec.events.batch import UNTYPED_SCHEMA
    from driftrec.settings import load_settings
    from driftrec.sources import synthetic_stream

    flags = {"generator.chunks": chunks, "generator.drift_every": drift_every}
    stream = synthetic_stream(preset, load_settings(config, assignments or (), flags))
    schema = UNTYPED_SCHEMA.remove(UNTYPED_SCHEMA.get_field_index("kind"))
    events = 0
    with ParquetWriter(out, schema) as writer, progress_bar("Writing", stream.total) as advance:
        for batch in stream:
            writer.write_batch(batch.select(schema.names))
            events += len(batch)
            advance(len(batch))
    print_result({"events": events, "drifts": stream.drifts(events)}, as_json)
