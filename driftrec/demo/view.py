"""The terminal's picture of a running trainer."""

import time
from collections import deque

import numpy as np
from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from driftrec.loop.prequential import Loop
from driftrec.loop.scores import Errors
from driftrec.serving.startup import Progress

_BARS = " ▁▂▃▄▅▆▇█"
_HEIGHT = 8
_MARGIN = 14
_BLOCKS_PER_COLUMN = 16
_NEWS_LINES = 6


def _against(measure: str, own: float | None, peer: str, other: float | None) -> str | None:
    return None if own is None else f"{measure} {own:.4f} ({peer} {other:.4f})"


def describe_start(progress: Progress) -> str:
    if not progress.compiled:
        return "Starting."
    return (
        f"Compiling for this machine: {progress.compiled} functions in {progress.seconds:.0f} s. "
        "It takes about a minute, the first time only."
    )


class View:
    """The demo's picture in the terminal.

    It reads the loop from another thread, so a figure may be one batch old.
    """

    def __init__(self, title: str) -> None:
        self.news: deque[str] = deque(maxlen=_NEWS_LINES)
        self._title = title
        self._paces: deque[tuple[float, int]] = deque(maxlen=8)

    def figures(self, loop: Loop) -> list[str]:
        self._paces.append((time.monotonic(), loop.counts.events))
        (then, earlier), (now, events) = self._paces[0], self._paces[-1]
        errors = loop.scores.windowed
        figures = [
            f"{events:,} events ({(events - earlier) / max(now - then, 1e-3):,.0f} a second)",
            _against("RMSE", errors.rmse, "biases only", errors.baseline_rmse),
        ]
        if loop.ranking:
            hits = loop.ranking.recall.windowed
            figures.append(_against("Recall@20", hits.recall, "most popular", hits.popular_recall))
        phases = ", ".join(f"{task} {tuner.phase}" for task, tuner in loop.tuners.items())
        return [*filter(None, figures), f"tuner: {phases}"]

    def picture(self, loop: Loop, width: int) -> RenderableType:
        news = Text("\n".join(self.news), "dim", no_wrap=True, overflow="ellipsis")
        parts = Text("\n".join(self.figures(loop))), _chart(loop, max(width - _MARGIN, 8)), news
        return Panel(Group(*parts), title=Text(self._title), subtitle="Ctrl-C stops")


def _chart(loop: Loop, columns: int) -> RenderableType:
    """The error of the latest blocks as bars, red where a drift was noticed."""
    blocks = loop.scores.blocks.latest()
    if not len(blocks):
        return Text()
    span = min(-(-len(blocks) // columns), _BLOCKS_PER_COLUMN)
    # Columns keep their blocks as the chart moves, or it would flicker.
    newest = int(loop.scores.cumulative.ratings // blocks[0, 1]) % span
    blocks = blocks[: len(blocks) - newest][-span * columns :]
    groups = blocks[len(blocks) % span :].reshape(-1, span, blocks.shape[1])
    heights = np.array([Errors(*group[:, 1:].sum(0)).rmse for group in groups])
    drifted = np.isin(groups[:, :, 0], loop.drifts).sum(1)
    top = max(heights.max(initial=0), 1e-12)
    chart = Table.grid(padding=(0, 1))
    for line in reversed(range(_HEIGHT)):
        eighths = np.clip(np.round(8 * (_HEIGHT * heights / top - line)), 0, 8).astype(int)
        bars = zip(eighths, drifted, strict=True)
        chart.add_row(
            f"{top * (line + 1) / _HEIGHT:8.3g}" if line % 2 else "",
            Text.assemble(*((_BARS[fill], "red" if red else "cyan") for fill, red in bars)),
        )
    return Group(Text("\nRMSE over time, with drifts in red", "bold"), chart, Text())
