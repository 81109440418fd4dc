"""The logs on which ranking is measured. They are in the folder that DRIFTREC_DATA names."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from driftrec.events.frames import to_batch
from driftrec.files.reader import EventFile

CLICK_LOGS = ("diginetica", "online-retail", "globo", "amazon-beauty", "wikipedia")
# The ratings, the catalogue, and the lowest rating of a liked event.
RATED_LOGS = {
    "ml-100k": ("ml-100k/u.data", "ml-100k/u.item", 3),
    "ml-1m": ("ml-1m/ratings.dat.gz", "ml-1m/movies.dat", 3),
    "movietweetings": ("movietweetings/ratings.dat", "movietweetings/movies.dat", 4),
}
LOGS = (*CLICK_LOGS, *RATED_LOGS)


class Log(NamedTuple):
    """A log's events in time order, with the batch's schema, and the file for `--items`."""

    events: pa.Table
    catalogue: Path | None
    liked_from: float | None
    """Of a log with ratings. There only liked events are scored, without the user's own items."""

    @property
    def scored(self) -> np.ndarray:
        """Whether each event is one that a ranker should foresee."""
        if self.liked_from is None:
            return np.ones(len(self.events), np.bool_)
        return self.events["rating"].to_numpy() >= self.liked_from


def load_log(name: str, published_order: bool = False) -> Log:
    """One of `LOGS`. online-retail comes without its cancellations.

    amazon-beauty's ties are shuffled, unless they are wanted in the `published_order`.
    """
    if "DRIFTREC_DATA" not in os.environ:
        raise SystemExit("Set DRIFTREC_DATA to the folder of the logs.")
    folder = Path(os.environ["DRIFTREC_DATA"])
    if name in RATED_LOGS:
        ratings, catalogue, liked_from = RATED_LOGS[name]
        events = pa.Table.from_batches(EventFile(folder / ratings))
        return Log(events, folder / catalogue, liked_from)
    rows = pq.read_table(folder / "logs" / name / "events.parquet")
    if "type" in rows.column_names:
        rows = rows.filter(pc.field("type") != "cancel")
    if published_order and "published_order" in rows.column_names:
        rows = rows.sort_by([("timestamp", "ascending"), ("published_order", "ascending")])
    items = folder / "logs" / name / "items.csv.gz"
    return Log(pa.table(to_batch(rows)), items if items.exists() else None, None)
