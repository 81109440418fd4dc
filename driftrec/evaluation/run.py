"""Running the loop over a source without Kafka, for the command and for Python."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.compute as pc

from driftrec.errors import DriftrecError
from driftrec.evaluation.trace import Trace
from driftrec.events.batch import NO_EVENTS, Batch
from driftrec.events.frames import to_batch
from driftrec.events.meaning import Meanings
from driftrec.files.items import read_items
from driftrec.files.predictions import PredictionWriter
from driftrec.loop.report import Report, make_report
from driftrec.loop.warm_up import warm_up
from driftrec.seeding import new_loop
from driftrec.settings import Settings, make_settings
from driftrec.sources import open_source

PathLike = str | os.PathLike[str]

_ROWS_AT_ONCE = 2**18


class Outputs(NamedTuple):
    """The files that an evaluation is asked to write."""

    predictions: Path | None
    plot: Path | None
    decisions: Path | None

    def check(self, source_name: str, items: PathLike | None = None) -> None:
        for out in filter(None, self):
            for what, given in (("source", source_name), ("catalogue", items)):
                if given and out.exists() and Path(given).exists() and out.samefile(given):
                    raise DriftrecError(f"{out} is the {what}, and would be overwritten.")
            if not out.absolute().parent.is_dir():
                raise DriftrecError(f"Cannot write {out}: there is no folder {out.parent}.")


def evaluate(
    source: Any,
    settings: Mapping[str, Any] | None = None,
    *,
    items: PathLike | None = None,
    predictions: PathLike | None = None,
    plot: PathLike | None = None,
    decisions: PathLike | None = None,
) -> Report:
    """Predict, score and learn each event of `source` in time order, as `driftrec evaluate` does.

    Args:
        source: a path, a MovieLens name, `synthetic[:PRESET]`, a pandas or polars frame, an Arrow
            table or a dict of columns. Bad rows are skipped, and counted in `Report.rejected`.
        settings: by the keys of `--set`, such as `{"task": "rating", "model.kind": "sgd"}`.
        items: a file of titles, categories and attributes, in place of `items.*` beside the source.
        predictions: a CSV file to write each event to, with its prediction and rank.
        plot: an image file to draw the error, drifts and tuning in.
        decisions: a JSON Lines file to write the tuner's decisions to.
    """
    chosen = make_settings(settings or {})
    outputs = Outputs(*(Path(out) if out else None for out in (predictions, plot, decisions)))
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        outputs.check(name, items)
        opened = open_source(name, chosen, items=Path(items) if items else None)
        return run_through(opened, opened.catalogue, opened.rejected, name, chosen, outputs)
    outputs.check("", items)
    columns = chosen.columns
    described = read_items(Path(items), columns.encoding, columns.decimal) if items else None
    catalogue = described.events if described else NO_EVENTS
    events = to_batch(source, columns, Meanings(chosen.input.types))
    order = pc.sort_indices(events["timestamp"])  # stable, as for a file
    starts = range(0, len(order), _ROWS_AT_ONCE)
    batches = (events.take(order[start : start + _ROWS_AT_ONCE]) for start in starts)
    return run_through(batches, catalogue, 0, "", chosen, outputs)


def run_through(
    batches: Iterable[Batch],
    catalogue: Batch,
    rejected: int,
    name: str,
    settings: Settings,
    outputs: Outputs,
    advance: Callable[[int], None] = lambda events: None,
) -> Report:
    """`rejected` rows of the source have been left out already."""
    warm_up(settings)
    with ExitStack() as stack:
        loop = stack.enter_context(closing(new_loop(settings)))
        seeded = loop.counts.events
        loop.counts.rejected += rejected
        loop.process(catalogue)
        trace = Trace(loop)
        writer = outputs.predictions and stack.enter_context(
            closing(PredictionWriter(outputs.predictions, loop.ranking is not None))
        )
        started = time.perf_counter()
        for batch in batches:
            processed = trace.process(batch)
            if writer:
                kept = ~(processed.seen | processed.passed_over)
                kept[list(processed.faults)] = False
                learned = loop.meanings.interpret(batch).batch.filter(kept)
                results = processed.predictions, processed.ranks, processed.weights
                writer.write(learned, *(column[kept] for column in results))
            advance(len(batch))
        report = make_report(loop, time.perf_counter() - started, seeded)
    if outputs.decisions:
        trace.write_decisions(outputs.decisions)
    if outputs.plot:
        from driftrec.evaluation.plot import draw

        draw(trace, outputs.plot, name)
    return report
