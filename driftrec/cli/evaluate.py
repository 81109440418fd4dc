import gc
from pathlib import Path
from typing import Annotated

from typer import Option

from driftrec.cli.options import (
    ConfigOption,
    DeviceOption,
    FromSeedOption,
    ItemsOption,
    JsonOption,
    NoTuningOption,
    SetOption,
    SourceArgument,
    TaskOption,
    learning_flags,
)
from driftrec.cli.output import announce_source, print_result, progress_bar


def evaluate(
    source_name: SourceArgument,
    predictions: Annotated[
        Path | None, Option(metavar="OUT.csv", help="Write each event with its prediction.")
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="OUT.png", help="Draw the error, drifts and tuning over time.")
    ] = None,
    decisions: Annotated[
        Path | None, Option(metavar="OUT.jsonl", help="Write each of the tuner's decisions.")
    ] = None,
    task: TaskOption = None,
    no_tuning: NoTuningOption = False,
    from_seed: FromSeedOption = None,
    device: DeviceOption = None,
    items: ItemsOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    assignments: SetOption = None,
) -> None:
    """Predict, score and learn each event of a source in time order, without Kafka."""
    gc.set_threshold(100_000)  # or importing sets off several searches of the whole heap
    from driftrec.evaluation.run import Outputs, run_through
    from driftrec.settings import load_settings

    settings = load_settings(
        config, assignments or (), learning_flags(task, no_tuning, device, from_seed)
    )
    outputs = Outputs(predictions, plot, decisions)
    outputs.check(source_name, items)
    source = announce_source(source_name, settings, items=items)
    with progress_bar("Learning", source.total) as advance:
        report = run_through(
            source, source.catalogue, source.rejected, source_name, settings, outputs, advance
        )
    print_result(report, as_json)
