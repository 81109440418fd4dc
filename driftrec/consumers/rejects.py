"""Tells settings that cannot read a topic from a topic that has some bad messages."""

import logging
from collections import Counter

import numpy as np

from driftrec.errors import DriftrecError
from driftrec.events.wire.decoder import Decoded
from driftrec.settings import Settings

_LOG = logging.getLogger(__name__)
# How many rejects stop the trainer.
_REJECTS_AT_END_OF_TOPIC = 100
_REJECTS_AT_START = 1000
_REJECTS_ONCE_PROVEN = 10_000
_UNUSABLE = 100_000
"""Ratings, or the wanted types, may be rare. So it takes more to show that there are none."""


class RejectWatch:
    """Stops a trainer whose input settings cannot read its topic.

    Settings are `proven` once they have given something to learn from.
    """

    def __init__(self, settings: Settings, proven: bool) -> None:
        self.proven = proven or settings.input.most_rejected == 1
        self._input = settings.input
        self._task = settings.task
        self._reasons: Counter[str] = Counter()
        self._events = self._passed_over = self._ratings = 0
        self._awaits_rating = not self.proven and self._task != "ranking"
        self._unrated = 0
        self._warned = False

    @property
    def in_doubt(self) -> bool:
        """Whether messages have come, and nothing has yet shown that they can be read."""
        return not self.proven and self._seen > 0

    @property
    def _seen(self) -> int:
        return self._reasons.total() + self._events + self._passed_over

    def take(self, decoded: Decoded) -> None:
        self._reasons.update(reason.split(" (byte")[0] for reason in decoded.faults.values())
        batch, _, passed_over = decoded.interpreted
        events = int(np.count_nonzero(~passed_over)) - len(decoded.faults)
        self._events += events
        self._passed_over += int(np.count_nonzero(passed_over))
        if self._awaits_rating:
            rated = np.array(batch["rating"].is_valid()) & ~passed_over
            rated[list(decoded.faults)] = False
            self._awaits_rating = not rated.any()
            self._unrated += events
        usable = self._events and not (self._awaits_rating and self._task == "rating")
        if (self.proven or usable) and not self._mostly_rejected:
            self._reasons.clear()
            self._events = 0
            self._passed_over = 0
            self.proven = True

    def check(self, at_end: bool) -> None:
        """Raise if enough has shown the settings to be wrong, and warn if they only seem so."""
        if self.proven:
            enough = _REJECTS_ONCE_PROVEN
        else:
            enough = _REJECTS_AT_END_OF_TOPIC if at_end else _REJECTS_AT_START
        if (self._mostly_rejected and self._reasons.total() >= enough) or (
            self.in_doubt and self._seen >= _UNUSABLE
        ):
            raise self.explanation()
        if self._warned:
            return
        if self.in_doubt and at_end:
            _LOG.warning("Nothing is learned yet. %s", self.explanation())
            self._warned = True
        elif self.proven and self._awaits_rating and (at_end or self._unrated >= _UNUSABLE):
            _LOG.warning("Only ranking is learned so far. %s", self._no_ratings())
            self._warned = True

    def explanation(self) -> DriftrecError:
        if self._mostly_rejected:
            causes = "".join(f"\n  {n:,}: {reason}" for reason, n in self._reasons.most_common(3))
            cause = (
                f"{self._reasons.total():,} of the last {self._seen:,} events were rejected:"
                f"{causes}\nName your fields as in --set input.user=customer.id."
            )
        elif self._events:
            cause = self._no_ratings()
        else:
            cause = (
                f"None of {self._passed_over:,} messages has in its field {self._input.type!r} "
                f"a type that input.types names ({', '.join(self._input.types)})."
            )
        return DriftrecError(f"{cause} To go past these messages: --set input.most_rejected=1.")

    @property
    def _mostly_rejected(self) -> bool:
        return self._reasons.total() > self._input.most_rejected * self._seen

    def _no_ratings(self) -> str:
        return (
            f"None of {self._unrated:,} events has a rating in the field {self._input.rating!r}. "
            "Name the field with --set input.rating=FIELD, give event types a rating with "
            "input.types, or use --task ranking."
        )
