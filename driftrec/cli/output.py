"""What commands print. Only a result goes to stdout."""

import dataclasses
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from driftrec.cli.back_test import TABLED, back_test_lines

if TYPE_CHECKING:
    from driftrec.loop.report import Report
    from driftrec.queries.pooling import ShardFigures
    from driftrec.settings import Settings
    from driftrec.sources import Source

# Without markup, since users' ids and file names pass through.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def announce_source(
    name: str, settings: "Settings", endless: bool = False, items: Path | None = None
) -> "Source":
    """Open a source, and say how it is being read."""
    from driftrec.sources import open_source

    source = open_source(name, settings, endless, items)
    for note in source.notes:
        console.print(note)
    return source


@contextmanager
def progress_bar(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes the number of events just done."""
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=console, redirect_stdout=False, refresh_per_second=4) as bar:
        task = bar.add_task(label, total=total)
        yield lambda events: bar.advance(task, events)


def shown(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {inner}" for name, inner in value.items()) or "none"
    if isinstance(value, list):
        latest = ", ".join(shown(inner) for inner in value[-8:]) or "none"
        return f"…, {latest}" if len(value) > 8 else latest
    if isinstance(value, float):
        return (
            f"{value:,.0f}"
            if 1e4 <= value < 1e15
            else f"{value:.4f}"
            if 0.01 <= value < 1e4
            else f"{value:.4g}"
        )
    return f"{value:,}" if isinstance(value, int) else str(value)


def print_result(result: "Report | dict[str, Any]", as_json: bool) -> None:
    fields = result if isinstance(result, dict) else dataclasses.asdict(result)
    if as_json:
        print(json.dumps(fields))
        return
    table = [] if isinstance(result, dict) else back_test_lines(result)
    if not isinstance(result, dict) and result.seed:
        table += ["", fields["seed"].pop("verdict")]
        del fields["seed"]["comparison"]
    for name, value in fields.items():
        is_tabled = any(word in name for word in TABLED) and not isinstance(result, dict)
        if value is not None and not is_tabled:
            print(f"{name.replace('_', ' '):<23} {shown(value)}")
    for line in table:
        print(line)


def print_shards(
    figures: "list[ShardFigures]", shards: list[dict[str, Any]], as_json: bool, **more: Any
) -> None:
    """The figures of the shards as one, and then each one's own."""
    from driftrec.queries.pooling import pool

    whole = more | dataclasses.asdict(pool(figures))
    for name in ("drifts", "tuning", "hyperparameters", "rating_scale"):
        del whole[name]
    if as_json:
        print_result(whole | {"shards": shards}, as_json)
        return
    print_result(whole, as_json)
    for shard in shards:
        print()
        print_result({name: shard[name] for name in shard if name != "baselines"}, as_json)
