"""With shuffled ratings there is nothing to learn, so no architecture may beat the mean."""

import numpy as np
import pyarrow as pa

from benchmarks import common
from benchmarks.search_options import parser
from driftrec.search_offline.dataset import split_events
from driftrec.search_offline.evaluators import final_evaluator
from driftrec.search_offline.metrics import Fusion
from driftrec.search_offline.seed import restore
from driftrec.search_offline.settings import SearchSettings
from driftrec.search_offline.space import Space
from driftrec.search_offline.trial import TrialRequest, TrialRunner


def errors_on_shuffled(events: pa.Table, settings: SearchSettings) -> list[float]:
    """Each architecture's test RMSE, divided by that of the mean training rating."""
    ratings = np.random.default_rng(0).permutation(events["rating"].to_numpy())
    events = events.set_column(events.schema.get_field_index("rating"), "rating", [ratings])
    split = split_events(events, settings, random_seed=0)
    runner, space = TrialRunner(split.dataset, settings, random_seed=0), Space(settings)
    evaluate = final_evaluator(split.dataset, split.test, settings.test_pairs)
    of_mean = float(split.test.ratings.square().mean().sqrt()) * split.dataset.scale.spread
    ratios = []
    for candidate in map(space.middle, space.architectures):
        network = restore(
            candidate, runner.run(TrialRequest(candidate))[1], split.vocabulary
        ).network
        ratios.append(evaluate(Fusion([network], runner.trainer.histories))["rmse"] / of_mean)
    return ratios


def main() -> None:
    events = common.events(parser(__doc__).parse_args().data)
    ratios = errors_on_shuffled(events, SearchSettings(split="random", embedding_sizes=(16,)))
    print(f"{len(ratios)} architectures, {sum(ratio < 1 for ratio in ratios)} below the mean")
    print(f"RMSE / RMSE of the mean: from {min(ratios):.5f} to {max(ratios):.5f}")


if __name__ == "__main__":
    main()
