"""Trials until a strategy meets one of the best 0.5% of a space whose every point is trained."""

from pathlib import Path
from statistics import mean, median, stdev
from tempfile import TemporaryDirectory

from benchmarks import common
from benchmarks.search_options import parser
from driftrec.search_offline.journal import Journal
from driftrec.search_offline.schedule import CUTOFF_PLACE, Schedule, leaders
from driftrec.search_offline.search import run_search
from driftrec.search_offline.settings import SearchSettings
from driftrec.search_offline.space import Candidate
from driftrec.search_offline.trial import Outcome, Trial, cutoff, is_behind

# 135 architectures, each at 8 settings.
SPACE = SearchSettings(
    split="random",
    embedding_sizes=(16, 32),
    learning_rates=(0.02, 0.04),
    weight_decays=(6, 24),
    trials=1_080,
    patience=1_080,
    named_every=0,
    predictor=False,
    stop_weak_trials=False,
)
TOP_SHARE = 0.005
SEEDS = 20


def trials_to_the_top(table: dict[Candidate, Outcome], changes: dict, random_seed: int) -> int:
    """Run the product's own schedule, but look each outcome up instead of training."""
    top = sorted(table, key=lambda candidate: table[candidate].loss)[: int(TOP_SHARE * len(table))]
    schedule = Schedule(SPACE.model_copy(update=changes), random_seed)
    trials: list[Trial] = []
    while plan := schedule.next_round(trials):
        number = len(trials)
        for request in plan.requests:
            trials.append(Trial(number, False, request.candidate, table[request.candidate]))
            if request.candidate in top:
                return len(trials)
    raise AssertionError("The whole space was tried without meeting its best.")


def report_early_stopping(trials: list[Trial]) -> None:
    """Replay the whole curves against the hardest cutoff, which is that of the finished table."""
    hardest = cutoff(list(leaders(trials).values()), CUTOFF_PLACE)
    spent, kept = 0.0, 0
    for _, curve, _, seconds, _ in (trial.outcome for trial in trials):
        checks = next((n for n in range(len(curve)) if is_behind(curve[:n], hardest)), len(curve))
        spent += seconds * checks / len(curve)
        kept += min(curve[:checks]) <= hardest
    share = spent / sum(trial.outcome.cpu_seconds for trial in trials)
    deserving = sum(trial.outcome.loss <= hardest for trial in trials)
    print(f"stopping weak trials takes {share:.0%} of the time, and keeps {kept} of {deserving}")


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--work", type=Path, help="a folder that keeps the table between runs")
    options = arguments.parse_args()
    with TemporaryDirectory() as scratch:
        folder = (options.work or Path(scratch)) / f"table-{options.data}"
        run_search(common.events(options.data).to_batches(), folder, SPACE)
        trials = Journal(folder).trials
    table = {trial.candidate: trial.outcome for trial in trials}
    seconds = mean(outcome.cpu_seconds for outcome in table.values())
    print(f"{len(table)} trials of {seconds:.2f} CPU seconds each")
    report_early_stopping(trials)
    print(f"random search expects {(len(table) + 1) / (int(TOP_SHARE * len(table)) + 1):.0f}")
    variants = [
        {"strategy": strategy, "predictor": predictor}
        for strategy in ("random", "reinforce")
        for predictor in (False, True)
    ]
    for changes in [*variants, {"predictor": True, "round_rejects": 10}]:
        needed = [trials_to_the_top(table, changes, seed) for seed in range(SEEDS)]
        error = stdev(needed) / SEEDS**0.5
        print(f"{changes}: mean {mean(needed):.1f} ± {error:.1f}, median {median(needed):.0f}")


if __name__ == "__main__":
    main()
