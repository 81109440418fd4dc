"""Small inputs for the tests of the search."""

import numpy as np
import pyarrow as pa

from driftrec.events.batch import make_batch
from driftrec.models.neural.architecture import Architecture
from driftrec.search_offline.settings import SearchSettings
from driftrec.search_offline.space import Candidate

HISTORY_DOT = Candidate(Architecture("history", "history", "multiply", "sum"), 8, 0.04, 3)


def taste_events(count=2_000, users=80, items=120):
    """Users and items fall in four groups. People mostly pick, and like, their own group's."""
    random = np.random.default_rng(0)
    user, item = np.divmod(np.arange(users * items), items)
    alike = user % 4 == item % 4
    odds = np.where(alike, 6.0, 1.0)
    chosen = random.choice(len(user), count, replace=False, p=odds / odds.sum())
    random.shuffle(chosen)
    ratings = np.clip(np.round(2 + 2 * alike[chosen] + random.normal(0, 0.5, count)), 1, 5)
    ids = [f"{number:03}" for number in user[chosen]], [f"é{number}" for number in item[chosen]]
    return pa.table(make_batch(*ids, ratings, np.arange(count)))


def with_ratings(events, ratings):
    return events.set_column(2, "rating", pa.array(ratings, pa.float64()))


def quick(**changes):
    defaults = {"trials": 4, "round_trials": 2, "named_every": 0, "max_checks": 2, "workers": 0}
    return SearchSettings(**defaults | {"embedding_sizes": (8,), "split": "random"} | changes)


def outcomes(folder):
    """A search's leaderboard without its timings."""
    rows = [line.split(",") for line in (folder / "leaderboard.csv").read_text().splitlines()]
    timing = rows[0].index("cpu_seconds")
    return [row[:timing] + row[timing + 1 :] for row in rows[1:]]
