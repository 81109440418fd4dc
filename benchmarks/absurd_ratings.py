"""By how much RMSE on the other ratings rises when 1% of them, at random, are made absurd."""

import numpy as np
import pyarrow as pa

from benchmarks.common import data_option, events, print_table
from driftrec.events.batch import joined, with_column
from driftrec.loop.prequential import Loop
from driftrec.settings import make_settings

KINDS = {
    "-1": lambda random, count: np.full(count, -1.0),
    "10": lambda random, count: np.full(count, 10.0),
    "20": lambda random, count: np.full(count, 20.0),
    "99": lambda random, count: np.full(count, 99.0),
    "9999": lambda random, count: np.full(count, 9999.0),
    "-999": lambda random, count: np.full(count, -999.0),
    "a Unix time": lambda random, count: random.uniform(1.6e9, 1.7e9, count),
    "1e100": lambda random, count: np.full(count, 1e100),
    "uniform in 0 to 100": lambda random, count: random.uniform(0, 100, count),
    "uniform in ±1000": lambda random, count: random.uniform(-1000, 1000, count),
    "any size and sign": lambda random, count: (
        random.choice([-1, 1], count) * 10 ** random.uniform(2, 99, count)
    ),
}


def _predictions(batch: pa.RecordBatch, ratings: np.ndarray) -> np.ndarray:
    loop = Loop(make_settings({"task": "rating"}))
    predictions = loop.process(with_column(batch, "rating", ratings)).predictions
    loop.close()
    return predictions


def _rises(name: str, share: float) -> list[str]:
    batch = joined(events(name).to_batches())
    ratings = batch["rating"].to_numpy()
    random = np.random.default_rng(0)
    is_absurd = random.random(len(ratings)) < share
    clean = np.mean((_predictions(batch, ratings) - ratings)[~is_absurd] ** 2)
    rises = []
    for draw in KINDS.values():
        spoiled = np.where(is_absurd, draw(random, len(ratings)), ratings)
        squared = np.mean((_predictions(batch, spoiled) - ratings)[~is_absurd] ** 2)
        rises.append(f"{(squared / clean) ** 0.5 - 1:.2%}")
    return rises


def main() -> None:
    parser = data_option(__doc__, ["ml-100k", "ml-1m", "jester", "movietweetings"])
    parser.add_argument("--share", type=float, default=0.01)
    arguments = parser.parse_args()
    rows = ([name, *_rises(name, arguments.share)] for name in arguments.data)
    print_table(["data", *KINDS], rows)


if __name__ == "__main__":
    main()
