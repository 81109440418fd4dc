import time
from collections.abc import Sequence
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.console import Console
from rich.progress import Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from typer import Option

from driftrec.cli.options import (
    ConfigOption,
    DeviceOption,
    ItemsOption,
    JsonOption,
    SetOption,
    SourceArgument,
)
from driftrec.cli.output import announce_source, console, print_result
from driftrec.errors import needs_extra

if TYPE_CHECKING:
    from driftrec.search_offline.search import SearchResult
    from driftrec.search_offline.trial import Trial


class SearchTask(StrEnum):
    """The tasks that a search can be for."""

    RATING = "rating"
    RANKING = "ranking"


class SplitChoice(StrEnum):
    """The ways in which a search can split its events."""

    TIME = "time"
    RANDOM = "random"


def search(
    source_name: SourceArgument,
    out: Annotated[
        Path, Option(metavar="DIR", help="A new folder, or that of a search to go on with.")
    ],
    task: Annotated[SearchTask | None, Option(help="What to predict. \\[default: rating]")] = None,
    split: Annotated[
        SplitChoice | None, Option(help="How to hold events out. \\[default: time]")
    ] = None,
    trials: Annotated[
        int | None,
        Option(metavar="N", help="Trials, besides the named models'. \\[default: 100]"),
    ] = None,
    budget: Annotated[
        str | None, Option(metavar="TIME", help="End after about, say, 90s, 10m or 2h.")
    ] = None,
    device: DeviceOption = None,
    items: ItemsOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    assignments: SetOption = None,
) -> None:
    """Find the architecture that suits a source, with AutoCF."""
    started = time.monotonic()
    from driftrec.events.meaning import Meanings
    from driftrec.search_offline.processes import prepare_workers
    from driftrec.settings import load_settings

    flags = {"task": task, "split": split, "trials": trials, "budget": budget, "device": device}
    given = {f"search.{name}": str(value) for name, value in flags.items() if value is not None}
    settings = load_settings(config, assignments or (), given)
    prepare_workers(settings.search)
    with needs_extra("torch"):
        from driftrec.search_offline.search import run_search
    source = announce_source(source_name, settings, items=items)

    so_far: list[Trial] = []
    meanings = Meanings(settings.input.types)
    columns = *Progress.get_default_columns()[:2], TextColumn("{task.completed} trials")
    with Progress(
        *columns,
        TimeElapsedColumn(),
        console=console,
        redirect_stdout=False,
        refresh_per_second=2,
        transient=True,
    ) as bar:
        line = bar.add_task("Searching", total=settings.search.trial_limit)

        def watch(done: Sequence["Trial"], latest: "Trial | None") -> None:
            bar.update(line, completed=sum(not trial.named for trial in done))
            _announce(done, latest)
            so_far[:] = done

        try:
            result = run_search(
                source,
                out,
                settings.search,
                settings.random_seed,
                watch,
                meanings,
                source.catalogue,
                spent=time.monotonic() - started,
                liked_from=settings.ranking.liked_from,
            )
        except KeyboardInterrupt:
            console.print("Stopped. The same command goes on from the last finished trial.")
            raise
    if result.unseen_share > 0.2 and settings.search.protocol == "paper":
        console.print(
            f"{result.unseen_share:.0%} of the test events have a user or an item without "
            "training events, where architectures differ little."
        )
    if all(trial.outcome.status in ("out of time", "failed") for trial in so_far):
        console.print("No trial finished within the budget, so the winner is not fully trained.")
    if not result.trials:
        console.print("The budget ended among the named models. The same command goes on.")
    console.print(f"The leaderboard, the plot and the winners are in {out}.")
    if as_json:
        print_result(asdict(result), as_json)
    else:
        _print_table(result)


def _announce(done: Sequence["Trial"], latest: "Trial | None") -> None:
    """Lines that stay, and so show progress in a log file too."""
    if latest is None:
        if done:
            console.print(f"Going on after {len(done)} trials.")
    elif latest.outcome.validation is None:
        console.print(f"Trial {len(done)} failed: {latest.candidate}. {latest.outcome.error}")
    elif all(
        latest.outcome.standing < each.outcome.standing for each in done if each is not latest
    ):
        metric, value = next(iter(latest.outcome.validation.items()))
        gain = "" if latest.outcome.gain is None else f", gain {latest.outcome.gain:.2%}"
        console.print(
            f"Trial {len(done)}: validation {metric} {value:.4f}{gain}, {latest.candidate}"
        )


def _print_table(result: "SearchResult") -> None:
    print(f"{result.trials} trials, and {result.named_trials} of the named models")
    for label, winner in zip(("best", "fused with"), result.fused, strict=False):
        numbers = (f"{name} {value:g}" for name, value in winner.items() if name != "architecture")
        print(f"{label}: {'/'.join(winner['architecture'].values())}, {', '.join(numbers)}")
    if result.gain is not None:
        print(f"gain for the compiled learner, on validation events: {result.gain:.2%}")
    table = Table("test", *result.test["best"], box=None)
    for name, metrics in result.test.items():
        table.add_row(name, *(f"{value:.4f}" for value in metrics.values()))
    Console().print(table)
