"""Writing predictions as CSV."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from driftrec.events.batch import Batch

# A spreadsheet that expects another separator starts a cell inside the id, whatever the quotes.
# Apostrophes that are there already get one more, so that no two ids become one.
_CELL_START = r"(^|[;\t\r\n])"
_SIGN = r"""([ "']*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}])"""
_BLANK_START = r"^('*[\t\r\n])"


def _inert(ids: pa.StringArray) -> pa.StringArray:
    """The ids, with an apostrophe wherever a spreadsheet could start a formula."""
    risky = pc.match_substring_regex(ids, f"{_CELL_START}{_SIGN}|{_BLANK_START}")
    if not risky.true_count:
        return ids
    marked = pc.replace_substring_regex(ids, _CELL_START + _SIGN, r"\1'\2")
    marked = pc.replace_substring_regex(marked, _BLANK_START, r"'\1")
    return pc.if_else(pc.match_substring_regex(ids, r"^-\d+$"), ids, marked)


class PredictionWriter:
    """Writes events to a CSV file, each with its prediction, rank, weight and time."""

    def __init__(self, path: Path, ranking: bool) -> None:
        self._ranking = ranking
        self._file = path.open("wb")
        self._started = False

    def write(
        self, batch: Batch, predictions: NDArray[Any], ranks: NDArray[Any], weights: NDArray[Any]
    ) -> None:
        """A NaN is left empty."""
        columns = {
            "user": _inert(batch["user"]),
            "item": _inert(batch["item"]),
            "rating": batch["rating"],
            "prediction": pa.array(predictions, from_pandas=True),
        }
        if self._ranking:
            columns["rank"] = pa.array(ranks, from_pandas=True)
            columns["weight"] = pa.array(weights, from_pandas=True)
        columns["timestamp"] = batch["timestamp"]
        options = csv.WriteOptions(include_header=not self._started, quoting_header="none")
        csv.write_csv(pa.table(columns), self._file, options)
        self._started = True

    def close(self) -> None:
        self._file.close()
