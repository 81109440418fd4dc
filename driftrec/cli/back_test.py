"""The table that shows whether driftrec's lists beat simple ones."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from driftrec.loop.recall import RankingMetrics
    from driftrec.loop.report import Report

TABLED = ("recall_at_20", "baselines", "tied_share")
"""The report's fields that have one of these in their name are shown here and not as lines."""

_COLUMNS = {
    "all events": "recall_at_20",
    "new to the user": "new_recall_at_20",
    "first of a visit": "opening_recall_at_20",
}
_NAMES = {"popular": "most popular", "own_items": "own items", "covisits": "co-visits"}
_LABEL_WIDTH = 24
_CELL_WIDTH = 19


def _cell(metrics: "RankingMetrics | Report", field: str) -> str:
    recall = getattr(metrics, field)
    error = getattr(metrics, f"{field}_error")
    if recall is None:
        return "-"
    return f"{recall:.3f} ± {error:.3f}" if error else f"{recall:.3f}"


def _line(label: str, cells: list[str]) -> str:
    return (label.ljust(_LABEL_WIDTH) + "".join(c.ljust(_CELL_WIDTH) for c in cells)).rstrip()


def back_test_lines(report: "Report") -> list[str]:
    if not report.baselines or report.recall_at_20 is None:
        return []
    models: dict[str, RankingMetrics | Report] = {"driftrec": report, **report.baselines}
    lines = ["", _line("Recall@20", list(_COLUMNS))]
    for name, metrics in models.items():
        cells = [_cell(metrics, field) for field in _COLUMNS.values()]
        lines.append(_line(_NAMES.get(name, name), cells))
    if report.recall_at_20_error:
        lines.append(
            "± is the sample's standard error. --set ranking.score_every=1 ranks all events."
        )
    if report.tied_share and report.tied_share > 0.5:
        lines.append(
            f"{report.tied_share:.0%} of the events have the same time as the one before, as the "
            "lines of a basket do. Their order can give the next item away, so unless it is the "
            "order in which people chose, go by the first event of a visit."
        )
    return lines
