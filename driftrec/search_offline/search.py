"""The search from end to end: read, split, run rounds of trials, test once, and save."""

import hashlib
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from driftrec.errors import DriftrecError
from driftrec.events.batch import NO_EVENTS, SCHEMA, Batch
from driftrec.events.meaning import USUAL, Meanings
from driftrec.models.neural.architecture import NAMED_MODELS, Architecture
from driftrec.search_offline import report
from driftrec.search_offline.dataset import Split, split_events
from driftrec.search_offline.final_test import score_in_time
from driftrec.search_offline.journal import FUSED_WINNERS, Journal, is_by_the_paper, open_journal
from driftrec.search_offline.metrics import Metrics
from driftrec.search_offline.schedule import Schedule, leaders
from driftrec.search_offline.seed import Seed, Winner, restore, save_seed
from driftrec.search_offline.settings import SearchSettings
from driftrec.search_offline.storage import write_json
from driftrec.search_offline.trial import NOT_STARTED, Trial, TrialRequest
from driftrec.search_offline.wanted import LikedFrom, wanted_events
from driftrec.search_offline.workers import Job, Worker, open_workers, run_trials

# Takes all trials so far and the latest, which is None at the start.
ProgressCallback = Callable[[Sequence[Trial], Trial | None], None]

# A resumed search may have another budget and other machines, but nothing else may change.
_MAY_CHANGE = {"trials", "budget", "patience", "device", "workers", "ray_address", "test_pairs"}
# Of the time that is left, so that the named models cannot use up a short budget.
_NAMED_TIME_SHARE = 1 / 3
# Of the budget, for the test of a ranking.
_TEST_TIME_SHARE = 0.1


@dataclass(frozen=True)
class SearchResult:
    """What a search reports: its winners, its effort and the metrics on the test part."""

    best: dict[str, Any]
    """The winner's architecture and settings."""
    fused: list[dict[str, Any]]
    trials: int
    """Trials over the whole space."""
    named_trials: int
    """Further trials, spent on the named models."""
    failed_trials: int
    test: dict[str, Metrics]
    """The metrics of `best`, `fused` and each named model."""
    unseen_share: float
    """The share of test events whose user or item has no training event."""
    ranked_users: int | None
    """The lists that a ranking was tested on: one for an event, or in the paper's way a user."""
    gain: float | None
    """The share of a compiled learner's validation loss that the winner saves."""


def run_search(
    source: Iterable[Batch],
    folder: Path,
    settings: SearchSettings,
    random_seed: int = 0,
    on_progress: ProgressCallback = lambda trials, latest: None,
    meanings: Meanings = USUAL,
    catalogue: Batch = NO_EVENTS,
    spent: float = 0.0,
    liked_from: LikedFrom = "auto",
) -> SearchResult:
    """Search in `folder`, or go on with the search that is there.

    `catalogue` is for the seed. `spent` seconds of the budget have gone on opening the source.
    """
    budget = settings.budget or math.inf
    started = time.monotonic()
    if is_by_the_paper(folder) and "validation" not in settings.model_fields_set:
        settings = settings.model_copy(update={"validation": "paper"})
    events = _read(source, settings.max_events)
    wanted = wanted_events(events, settings, meanings, liked_from)
    split = split_events(wanted, settings, random_seed)
    identity = settings.model_dump(mode="json", exclude=_MAY_CHANGE)
    identity |= {"events": _digest(wanted), "random_seed": random_seed}
    if settings.protocol == "paper":  # recorded as 0.1.0 did, whose searches can go on
        del identity["validation"], identity["cost_penalty"], identity["max_items"]
    test_seconds = _TEST_TIME_SHARE * budget if settings.task == "ranking" else 0
    # Saving takes about as long as reading did.
    kept_back = min(time.monotonic() - started + test_seconds, budget / 2) if settings.budget else 0
    deadline = started + budget - spent - kept_back
    with ExitStack() as stack:
        training = stack.enter_context(ExitStack())
        workers = training.enter_context(open_workers(Job(split.dataset, settings, random_seed)))
        journal = stack.enter_context(open_journal(folder, identity))
        on_progress(journal.trials, None)
        schedule = Schedule(settings, random_seed, len(workers))
        report.prepare()
        _run_rounds(schedule, workers, journal, deadline, on_progress)
        training.close()  # the test needs their memory, and some may be busy with a dropped trial
        winners, result = _conclude(journal, split, settings.test_pairs, test_seconds)
        seed = Seed(
            split=settings.split,
            vocabulary=split.vocabulary,
            winners=winners,
            history=split.history,
            events=events,
            catalogue=catalogue,
            protocol=settings.protocol,
            gain=result.gain,
        )
        save_seed(seed, folder)
        write_json(folder / "result.json", asdict(result))
        report.write_leaderboard(folder / "leaderboard.csv", journal.trials)
        report.draw(folder / "search.png", journal.trials, result.test)
    return result


def _read(source: Iterable[Batch], limit: int | None) -> pa.Table:
    batches = []
    total = 0
    for batch in source:
        batches.append(batch)
        total += len(batch)
        if limit and total >= limit:
            break
    return pa.Table.from_batches(batches, SCHEMA).slice(0, limit)


def _digest(events: pa.Table) -> str:
    """A hash of the events' values, whichever way they were cut into batches."""
    digest = hashlib.sha256()
    for batch in events.select(["user", "item", "rating", "kind"]).to_batches():
        text = pa.BufferOutputStream()
        pa.csv.write_csv(batch, text, pa.csv.WriteOptions(include_header=False))
        digest.update(text.getvalue())
    return digest.hexdigest()


def _run_rounds(
    schedule: Schedule,
    workers: list[Worker],
    journal: Journal,
    deadline: float,
    on_progress: ProgressCallback,
) -> None:
    def in_time(requests: list[TrialRequest], share: float) -> Iterator[TrialRequest]:
        """The requests that can start within this share of the time that is left."""
        last_start = time.monotonic() + share * (deadline - time.monotonic())
        for request in requests:
            # However short the budget, there has to be one result.
            is_first = request is requests[0]
            is_needed = not leaders(journal.trials) and (is_first or bool(journal.trials))
            if time.monotonic() < last_start or is_needed:
                yield request._replace(seconds=deadline - time.monotonic(), is_needed=is_needed)

    # The last round of an earlier run may be incomplete, so it is planned again.
    for number in count(journal.trials[-1].round if journal.trials else 0):
        plan = schedule.next_round([trial for trial in journal.trials if trial.round < number])
        if plan is None:
            return
        done = {trial.candidate for trial in journal.trials}
        requests = [request for request in plan.requests if request.candidate not in done]
        share = _NAMED_TIME_SHARE if plan.named else 1
        for request, (outcome, weights) in run_trials(workers, in_time(requests, share)):
            if outcome == NOT_STARTED:
                continue
            trial = Trial(number, plan.named, request.candidate, outcome)
            journal.add(trial, weights)
            on_progress(journal.trials, trial)
        if not leaders(journal.trials):
            # The fault lies with the set-up, so these candidates deserve another go.
            error = journal.trials[0].outcome.error
            journal.clear()
            raise DriftrecError(f"Every trial of the first round failed. {error}")
        if time.monotonic() >= deadline:
            return


def _conclude(
    journal: Journal, split: Split, test_pairs: int, seconds: float
) -> tuple[list[Winner], SearchResult]:
    """The only reader of the test part. Every model is chosen before it is read."""
    trials = journal.trials
    dataset = split.dataset
    best = {architecture: trial.candidate for architecture, trial in leaders(trials).items()}

    @cache
    def load(architecture: Architecture) -> Winner:
        candidate = best[architecture]
        return restore(candidate, journal.weights(candidate), split.vocabulary)

    fused = tuple(best)[:FUSED_WINNERS]
    winners = list(map(load, fused))
    members = {"best": fused[:1], "fused": fused}
    members |= {name: each for name, each in NAMED_MODELS.items() if set(each) <= set(best)}
    models = {name: tuple(load(one).network for one in each) for name, each in members.items()}
    test, ranked = score_in_time(models, split, test_pairs, seconds)
    users, items = dataset.trained_shape
    return winners, SearchResult(
        best=winners[0].candidate.describe(),
        fused=[winner.candidate.describe() for winner in winners],
        trials=sum(not trial.named for trial in trials),
        named_trials=sum(trial.named for trial in trials),
        failed_trials=sum(trial.outcome.status == "failed" for trial in trials),
        test=test,
        unseen_share=float(
            ((split.test.users >= users) | (split.test.items >= items)).float().mean()
        ),
        ranked_users=ranked,
        gain=leaders(trials)[fused[0]].outcome.gain,
    )
