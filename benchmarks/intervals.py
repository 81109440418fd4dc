"""The coverage of the 90% intervals."""

from contextlib import closing

import numpy as np

from benchmarks.common import data_option, events, print_table
from driftrec.events.batch import joined
from driftrec.loop.prequential import Loop
from driftrec.settings import make_settings

INTERVAL_EVERY = 25


def _intervals(name: str) -> tuple:
    """Asks for the interval of one event in 25, just before it is learned."""
    batch, asked = joined(events(name).to_batches()), []
    with closing(Loop(make_settings({"task": "rating"}))) as loop:
        for start in range(0, len(batch), INTERVAL_EVERY):
            event = batch[start : start + 1]
            rows = loop.users.find(event["user"]), loop.items.find(event["item"])
            _, (low,), (high,) = loop.rating.predict(*rows, start)
            asked.append((low <= event["rating"][0].as_py() <= high, high - low))
            loop.process(batch[start : start + INTERVAL_EVERY])
    return name, *np.mean(asked, axis=0)


def main() -> None:
    names = data_option(__doc__, ["ml-100k", "movietweetings", "ml-1m"]).parse_args().data
    print_table(("data", "coverage", "mean width"), map(_intervals, names))


if __name__ == "__main__":
    main()
