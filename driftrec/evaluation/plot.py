"""The picture of a run: error over time, with drifts, tuning and the embedding size."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from driftrec.errors import DriftrecError
from driftrec.evaluation.trace import Trace
from driftrec.loop.recall import Hits
from driftrec.loop.scores import Errors

_POINTS = 400
_TWO_WEEKS = 14 * 86_400_000


def curve[Sums: (Errors, Hits)](blocks: Mapping[int, Sums]) -> tuple[list[int], list[Sums]]:
    """The event numbers at which equal windows end, and the sums over each."""
    ends = list(blocks)
    sums = np.array(list(blocks.values()))
    kind = type(blocks[min(blocks)])
    width = max(len(ends) // _POINTS, min(8, len(ends) // 12), 1)
    starts = range(len(ends) % width, len(ends), width)
    return (
        [ends[start + width - 1] for start in starts],
        [kind(*sums[start : start + width].sum(0)) for start in starts],
    )


def draw(trace: Trace, path: Path, title: str) -> None:
    loop = trace.loop
    panels = []
    if loop.scores.cumulative.ratings:
        ends, errors = curve(trace.blocks or {loop.counts.events: loop.scores.cumulative})
        panels.append(("RMSE", "biases only", ends, [(e.baseline_rmse, e.rmse) for e in errors]))
    if loop.ranking:
        ends, hits = curve(trace.hits or {loop.counts.events: loop.ranking.recall.cumulative})
        panels.append(
            ("Recall@20", "most popular", ends, [(h.popular_recall, h.recall) for h in hits])
        )
    figure = Figure(figsize=(10, 2.5 + 2.7 * len(panels)), layout="constrained")
    heights = [3] * len(panels) + [1.2]
    *quality, sizes = figure.subplots(
        len(heights), sharex=True, squeeze=False, height_ratios=heights
    ).flat
    figure.suptitle(title, parse_math=False)
    for axes, panel in zip(quality, panels, strict=True):
        _draw_quality(axes, loop.drifts, *panel)
    _draw_tuning(sizes, trace)
    _label_events(sizes, trace)
    figure.legend(
        *sizes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    try:
        figure.savefig(path, dpi=110)
    except ValueError as error:
        raise DriftrecError(f"Cannot write {path}: {error}") from error


def _label_events(axes: Axes, trace: Trace) -> None:
    """Events are evenly spaced, since a log's pace varies a hundredfold. Ticks give their dates."""
    count = EngFormatter(sep="")
    times = list(trace.times.values())
    span = max(times, default=0) - min(times, default=0)

    def dated(number: float, _: float) -> str:
        time = np.datetime64(int(np.interp(number, list(trace.times), times)), "ms")
        date = np.datetime_as_string(time, "D" if span > _TWO_WEEKS else "m").replace("T", "\n")
        return f"{date}\n{count(number)}"

    axes.set(
        xlabel="date (UTC), and events" if span else "events",
        xlim=(0, max(trace.loop.counts.events, 1)),
    )
    axes.xaxis.set_major_formatter(dated if span else count)


def _draw_quality(
    axes: Axes,
    drifts: list[int],
    measure: str,
    peer: str,
    ends: list[int],
    pairs: list[tuple[float | None, float | None]],
) -> None:
    values = np.array(pairs, float)
    marker = "." if len(ends) < 10 else None
    axes.plot(ends, values[:, 0], color="0.6", marker=marker, label=peer)
    axes.plot(ends, values[:, 1], color="C0", marker=marker, label="driftrec")
    if drifts:
        across = axes.get_xaxis_transform()
        axes.vlines(drifts, 0, 1, "C3", "dashed", label="drift", transform=across, lw=1)
    axes.set_ylabel(f"windowed {measure}")
    axes.legend(ncols=3, frameon=False)


def _draw_tuning(axes: Axes, trace: Trace) -> None:
    """That of the rating learner, if there is one."""
    settings = trace.loop.settings
    task = next(iter(trace.loop.tuners), "rating")
    first_size = (settings.model if task == "rating" else settings.ranking).embedding_size
    decisions = [d for d in trace.decisions if d.task == task]
    across = axes.get_xaxis_transform()
    for label, colour, spans in (
        ("collecting", "#e8f0e0", {(d.start, d.end - d.start) for d in decisions}),
        ("searching", "#fbd9a5", {(d.end, d.at - d.end) for d in decisions}),
    ):
        axes.broken_barh(list(spans), (0, 1), color=colour, label=label, transform=across)
    adopted = {d.at: d.adopted.get("embedding_size", first_size) for d in decisions if d.adopted}
    sizes = {0: first_size, **adopted}
    ends = [*sizes, trace.loop.counts.events]
    axes.stairs(list(sizes.values()), ends, baseline=None, color="C2", linewidth=1.5)
    axes.plot(list(adopted), list(adopted.values()), ".", color="C2", label="settings adopted")
    axes.set(ylabel="K", ylim=(0, 1.15 * max(sizes.values())))
