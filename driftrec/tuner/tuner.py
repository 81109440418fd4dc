"""When tuning happens, and what becomes of its results.

A campaign starts with the stream and after each drift. It keeps a window of the events since then
and holds a round whenever that has grown fourfold. A round runs in the background, and its result
takes effect at an event number fixed when it began, so that nothing depends on the clock.
"""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from driftrec.compute.jit import Array
from driftrec.models.learner import AnyLearner
from driftrec.models.space import Hyperparameters
from driftrec.tables.stored import Side, Stateful, stored
from driftrec.tuner.campaign import Campaign, Reason
from driftrec.tuner.replay import Replay
from driftrec.tuner.round import Candidate, Outcome, Plan, Round, free_axes
from driftrec.tuner.settings import TunerSettings
from driftrec.tuner.window import Window

Phase = Literal["off", "collecting", "searching", "converged"]

STEP = 32_768
"""The loop prepares up to this many events at once, and does its chores at each multiple."""
_KEPT_DECISIONS = 64


@dataclass
class Decision:
    """A finished round. It tried `candidates` on events `start` to `end`, and took effect `at`."""

    task: str
    reason: Reason
    start: int
    end: int
    at: int
    candidates: list[Candidate]
    adopted: Hyperparameters | None


@dataclass
class _Progress:
    spent: float = 0.0
    """Updates charged to the budget. Savings past the allowance count as spent."""
    updates: int = 0
    rounds: int = 0
    campaign: Campaign | None = None
    waiting: Reason | None = "start"
    last_start: int = 0


@dataclass
class _Log:
    decisions: list[Decision] = field(default_factory=list)


class Tuner(Stateful):
    """A wrapper that feeds a learner its events and tunes its hyperparameters meanwhile."""

    _progress: _Progress = stored("progress")
    _log: _Log = stored("log")
    _window: Window = stored("window")

    def __init__(self, task: str, settings: TunerSettings, learner: AnyLearner) -> None:
        self.task = task
        self.origin = 0
        """The number in the stream of the learner's first event, from which it counts its own."""
        self._new_decisions: list[Decision] = []
        self._settings = settings
        self._learner = learner
        self._original = learner.settings
        self._enabled = settings.enabled
        self._running: tuple[Round, Future[Outcome]] | None = None
        self._resume_at: int | None = 0
        """When a round that an erasure cancelled may run again. None until that is settled."""
        self.clear()

    def clear(self) -> None:
        """Be as before the first event."""
        self._progress = _Progress()
        self._log = _Log()
        self._end_campaign()
        self.end_step(self.origin)

    def restored(self) -> None:
        if not self._enabled and self._progress.campaign:
            self._end_campaign()

    @property
    def phase(self) -> Phase:
        if not self._enabled:
            return "off"
        if (campaign := self._progress.campaign) is None:
            return "collecting" if self._progress.waiting else "converged"
        return "searching" if campaign.plan else "collecting"

    @property
    def decisions(self) -> list[Decision]:
        """The latest ones."""
        return self._log.decisions

    @property
    def rounds(self) -> int:
        return self._progress.rounds

    @property
    def updates(self) -> int:
        """Learner updates spent on candidates."""
        return self._progress.updates

    @property
    def window_events(self) -> int:
        return self._window.events.size

    def take_new_decisions(self) -> list[Decision]:
        """Those made since this was last called."""
        taken = self._new_decisions
        self._new_decisions = []
        return taken

    def answer_drift(self, number: int) -> None:
        """Start a campaign at event `number`. A round that is under way takes effect first."""
        if self._enabled:
            self.conclude_round(number)
            self._progress.waiting = "drift"
            self.end_step(number)

    def conclude_round(self, number: int) -> None:
        """Let a round that is under way take effect now, after `number` events."""
        campaign = self._progress.campaign
        if campaign and campaign.plan:
            campaign.plan.adopt_at = number - self.origin
            self._adopt(campaign, campaign.plan)

    def merge(self, visitor: int, account: int) -> None:
        """Merge two users in the learner, so that learning the window again does it too."""
        if self.needs("user", np.array([account]))[0]:
            self._window.record_merge(self._learner, visitor, account)
        self._learner.merge(visitor, account)

    def learn(
        self,
        events: Array,
        users: Array,
        items: Array,
        first: int,
        learn: Callable[[Array, int], Array] | None = None,
    ) -> Array:
        """Have the learner predict and learn `events`, pausing wherever tuning is due.

        They are numbered from `first`, and lie within one `STEP`. `learn` wraps the learner's own.
        """
        first -= self.origin
        results = []
        start = 0
        learner = self._learner
        while start < len(events):
            campaign = self._progress.campaign
            part = slice(start, campaign.next_stop - first if campaign else len(events))
            learner.grow("user", int(users[part].max()) + 1)
            learner.grow("item", int(items[part].max()) + 1)
            if campaign:
                self._window.record(learner, events[part])
                self._resume(campaign, first + start)
            results.append((learn or learner.learn)(events[part], first + start))
            start += len(results[-1])
            if campaign and not campaign.plan and campaign.next_stop == first + start:
                self._begin_round(campaign, first + start)
            if campaign and campaign.plan and campaign.next_stop == first + start:
                self._adopt(campaign, campaign.plan)
        return results[0] if len(results) == 1 else np.concatenate(results)

    def end_step(self, number: int) -> None:
        """Start a campaign if one is called for, now that `number` events are done."""
        progress = self._progress
        settings = self._settings
        if not self._enabled:
            return
        number -= self.origin
        self._respect_memory(number)
        if settings.every and number - progress.last_start >= settings.every:
            progress.waiting = progress.waiting or "timer"
        # A round that is under way has been paid for.
        if progress.waiting and not (progress.campaign and progress.campaign.plan):
            if after_drift := progress.waiting == "drift":
                self._learner.notice_drift()
            if free_axes(self._learner.settings, settings, after_drift):
                self._open(Campaign(progress.waiting, number, settings.first_window))
            progress.waiting = None
            progress.last_start = number

    def renew_window(self) -> None:
        """Begin the window here, since the learner's rows have been set from outside."""
        if campaign := self._progress.campaign:
            start = campaign.start + self.window_events
            self._open(Campaign(campaign.reason, start, campaign.length))

    def needs(self, side: Side, rows: Array) -> Array:
        """Which of these rows of users or items are in the window."""
        return self._window.holds(side, rows)

    def forget(self, users: Array, items: Array) -> None:
        """Items may go only if the window does not need them.

        A round that is under way is computed again without these users, as after a restart.
        """
        if self.needs("user", users).any():
            if self._running:
                self.close()
                self._resume_at = None
            self._window.forget(users, items)

    def close(self) -> None:
        """Stop background work. A round that is needed after all is computed again."""
        if self._running:
            running, _ = self._running
            running.cancelled.set()
            self._running = None

    def _respect_memory(self, number: int) -> None:
        """Give back factors that the tuner added, once new rows have made them too dear."""
        learner = self._learner
        size = learner.settings.embedding_size
        first_size = self._original.embedding_size
        if size > first_size and learner.size_in_bytes(learner.settings) > self._settings.memory:
            smaller = {"embedding_size": max(size // 2, first_size)}
            learner.configure(learner.settings.model_copy(update=smaller))
            self._end_campaign()
            self._decide("memory", (number, number, number), [], learner.settings.hyperparameters)

    def _open(self, campaign: Campaign | None) -> None:
        self.close()
        self._progress.campaign = campaign
        self._window = Window(self._learner)

    def _end_campaign(self) -> None:
        self._open(None)

    def _wait_for_longer_window(self, campaign: Campaign) -> None:
        if not campaign.lengthen(self._settings):
            self._end_campaign()

    def _begin_round(self, campaign: Campaign, number: int) -> None:
        progress = self._progress
        settings = self._settings
        learner = self._learner
        earned = settings.budget * number
        progress.spent = max(progress.spent, earned)
        evaluations = int((settings.allowance + earned - progress.spent) // campaign.length)
        after_drift = campaign.reason == "drift"
        if evaluations <= len(free_axes(learner.settings, settings, after_drift)) + 1:
            self._wait_for_longer_window(campaign)  # by then, more has been earned
            return
        campaign.plan_round(self._replay(campaign), learner, evaluations)
        self._keep_running(campaign)

    def _resume(self, campaign: Campaign, number: int) -> None:
        """A cancelled round waits for half its events, so that many erasures cost few runs."""
        if self._resume_at is None:
            self._resume_at = (number + campaign.next_stop) // 2
        if number >= self._resume_at:
            self._keep_running(campaign)

    def _replay(self, campaign: Campaign) -> Replay:
        window = self._window
        return Replay(
            self._settings,
            self._original,
            window.before,
            window.events.used,
            campaign.start,
            campaign.length,
        )

    def _keep_running(self, campaign: Campaign) -> None:
        if campaign.plan and not campaign.outcome and not self._running:
            search = Round(campaign.plan, self._replay(campaign))
            pool = ThreadPoolExecutor(1, "tuner")
            self._running = search, pool.submit(search.run)
            pool.shutdown(wait=False)

    def _outcome(self, campaign: Campaign) -> Outcome:
        if not campaign.outcome:
            self._keep_running(campaign)
            assert self._running
            _, future = self._running
            campaign.outcome = future.result()
            self._running = None
        return campaign.outcome

    def _adopt(self, campaign: Campaign, plan: Plan) -> None:
        outcome = self._outcome(campaign)
        progress = self._progress
        updates = len(outcome.candidates) * campaign.length
        progress.spent += updates
        progress.updates += updates
        progress.rounds += 1
        adopted = self._put_to_use(campaign, outcome.adopted) if outcome.adopted else None
        campaign.plan = campaign.outcome = None
        if self._settings.schedule == "paper":
            following = Campaign(campaign.reason, plan.end, campaign.length, outcome.simplex)
            self._open(following if outcome.simplex else None)
        else:
            self._wait_for_longer_window(campaign)
        numbers = plan.start, plan.end, plan.adopt_at
        self._decide(campaign.reason, numbers, outcome.candidates, adopted)

    def _put_to_use(self, campaign: Campaign, found: Hyperparameters) -> Hyperparameters | None:
        """Returns the new settings, unless the events since the round began speak against them."""
        winner = self._learner.settings.model_copy(update=found)
        onward = self._replay(campaign).confirm(winner)
        if onward is None:
            return None
        self._window.relearn(self._learner, campaign.start, winner, campaign.length, onward)
        return onward.hyperparameters

    def _decide(
        self,
        reason: Reason,
        numbers: tuple[int, int, int],
        candidates: list[Candidate],
        adopted: Hyperparameters | None,
    ) -> None:
        start, end, at = (self.origin + number for number in numbers)
        decision = Decision(self.task, reason, start, end, at, candidates, adopted)
        self._log.decisions = [*self.decisions[1 - _KEPT_DECISIONS :], decision]
        self._new_decisions.append(decision)
