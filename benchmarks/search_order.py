"""Whether the search orders ten architectures as the stream that they seed does."""

from statistics import mean

import pyarrow as pa
from scipy.stats import spearmanr

from benchmarks.seeding import parser, parts_of, score, settings_of
from driftrec.events.batch import Batch
from driftrec.events.meaning import USUAL
from driftrec.loop.warm_up import warm_up
from driftrec.models.neural.architecture import Architecture
from driftrec.search_offline.dataset import split_events
from driftrec.search_offline.seed import Seed, restore
from driftrec.search_offline.space import Space
from driftrec.search_offline.trial import TrialRequest
from driftrec.search_offline.wanted import wanted_events
from driftrec.search_offline.workers import Job, make_runner
from driftrec.seeding import warm_start
from driftrec.settings import Settings

ARCHITECTURES = [
    Architecture(*name.split("/"))
    for name in (
        "id/id/multiply/sum",
        "id/id/concat/mlp",
        "id/history/min/vec",
        "history/id/multiply/sum",
        "history/id/minus/mlp",
        "history/history/multiply/vec",
        "history/history/max/mlp",
        "history/history_mlp/min/sum",
        "history_mlp/history_mlp/multiply/sum",
        "history_mlp/history_mlp/concat/mlp",
    )
]


def correlation(start: Batch, rest: Batch, settings: Settings) -> float:
    """Spearman's. Each architecture has the middle of each range of settings."""
    search = settings.search
    events = pa.table(start)
    wanted = wanted_events(events, search, USUAL, settings.ranking.liked_from)
    split = split_events(wanted, search, settings.random_seed)
    runner = make_runner(Job(split.dataset, search, settings.random_seed))
    warm_up(settings)
    standings = []
    losses = []
    for candidate in map(Space(search).middle, ARCHITECTURES):
        outcome, weights = runner.run(TrialRequest(candidate))
        winners = [restore(candidate, weights, split.vocabulary)]
        known = {"protocol": search.protocol, "gain": outcome.gain}
        seed = Seed(search.split, split.vocabulary, winners, split.history, events, **known)
        figure = score(warm_start(seed, settings), rest).figure
        standings.append(outcome.standing)
        losses.append(figure if search.task == "rating" else -figure)
        print(
            f"{candidate.architecture}: own loss {outcome.loss:.4f}, gain {outcome.gain}, "
            f"stream {figure:.5f}, {outcome.cpu_seconds:.1f} s",
            flush=True,
        )
    return spearmanr([sorted(standings).index(each) for each in standings], losses).statistic


def main() -> None:
    given = parser(__doc__).parse_args()
    start, rest = parts_of(given)
    found = [correlation(start, rest, settings_of(given, each)) for each in given.seeds]
    print(f"rank correlation {mean(found):.2f}, by seed: {' '.join(f'{x:.2f}' for x in found)}")


if __name__ == "__main__":
    main()
