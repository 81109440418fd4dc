"""Tells settings that cannot read a topic from a topic that has some bad messages."""

import logging
from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from driftrec.compute.jit import Array
from driftrec.errors import DriftrecError
from driftrec.events.batch import numbers
from driftrec.events.meaning import TOMBSTONE, is_usual
from driftrec.events.wire.decoder import Decoded, Decoder
from driftrec.settings import Settings

_LOG = logging.getLogger(__name__)
# How many rejected messages stop the trainer.
_REJECTS_AT_END_OF_TOPIC = 100
_REJECTS_AT_START = 1000
_REJECTS_ONCE_PROVEN = 10_000
_UNUSABLE = 100_000
"""Ratings, or the wanted types, may be rare. So it takes more to show that there are none."""
_MOST_BYTES_IN_DOUBT = 256 * 2**20

_SAMPLES = 50
_LARGEST_SAMPLE = 2**20
_SHOWN_FIELDS = 60
_SHOWN_TYPES = 10
_NAME_FIELDS = (
    "Name your fields as in --set input.item=product.id, or several as in "
    "--set input.user=userId,anonymousId."
)


def place_of(message: Any) -> str:
    return f"offset {message.offset()} of partition {message.partition()}"


class _Stretch:
    """The messages since the settings were last seen to work.

    One counts as rejected if it has a fault and no event to learn, however many events it has.
    """

    def __init__(self) -> None:
        self.accepted = 0
        self.causes: Counter[str] = Counter()
        self.examples: dict[str, str] = {}
        self.passed_over: Counter[str] = Counter()
        self.doubtful_events = 0
        """Those that other settings might read differently."""
        self.bytes = 0

    def reject(self, message: Any, reason: str) -> None:
        cause = reason.split(" (byte")[0].split(": ")[0]
        self.causes[cause] += 1
        if cause not in self.examples:
            self.examples[cause] = f"{reason} (first at {place_of(message)})"


class RejectWatch:
    """Stops a trainer whose input settings cannot read its topic.

    Settings are `proven` once they have given something to learn from.
    """

    def __init__(self, settings: Settings, decoder: Decoder, proven: bool) -> None:
        self.proven = proven or settings.input.most_rejected == 1
        self._input = settings.input
        self._task = settings.task
        self._decoder = decoder
        self._stretch = _Stretch()
        self._samples: deque[Any] = deque(maxlen=_SAMPLES)
        self._awaits_type = not self.proven and self._input.type != "none"
        self._unknown_types: list[str] = []
        self._awaits_rating = not self.proven and self._task != "ranking"
        self._events = 0
        self._warned: set[str] = set()

    @property
    def in_doubt(self) -> bool:
        """Whether messages have come, and nothing has yet shown that they can be read."""
        return not self.proven and self._stretch.doubtful_events > 0

    def take(self, messages: Sequence[Any], decoded: Decoded) -> None:
        batch, _, passed_over = decoded.interpreted
        usable = ~passed_over
        usable[list(decoded.faults)] = False
        self._events += int(np.count_nonzero(usable))
        if self._awaits_rating:
            self._awaits_rating = not (usable & np.array(batch["rating"].is_valid())).any()
        if self._awaits_type:
            self._note_types(batch["type"].filter(usable).drop_null().unique().to_pylist())
        self._count(messages, decoded, usable)
        if not self.proven:
            self._count_doubts(decoded, usable)
        if not self.proven or self._mostly_rejected:
            small = (m for m in messages[:_SAMPLES] if 0 < len(m) <= _LARGEST_SAMPLE)
            self._samples.extend(small)
        learnable = self._stretch.accepted and not (self._awaits_rating and self._task == "rating")
        if (self.proven or learnable) and not self._mostly_rejected:
            self._stretch = _Stretch()
            self.proven = True

    def _note_types(self, names: list[str]) -> None:
        """Of events that are learned. With `input.types`, an unknown one would be passed over."""
        self._awaits_type = not (names if self._input.types else any(map(is_usual, names)))
        self._unknown_types = self._unknown_types or [n[:64] for n in names[:_SHOWN_TYPES]]

    def _count(self, messages: Sequence[Any], decoded: Decoded, usable: Array) -> None:
        if usable.all():
            self._stretch.accepted += int(np.count_nonzero(decoded.counts))
            return
        accepted = np.zeros(len(messages), np.bool_)
        accepted[decoded.owners[usable]] = True
        self._stretch.accepted += int(np.count_nonzero(accepted))
        for number, faulty in decoded.faults_by_message().items():
            if not accepted[number]:
                self._stretch.reject(messages[number], decoded.faults[faulty[0]])

    def _count_doubts(self, decoded: Decoded, usable: Array) -> None:
        types = decoded.batch["type"]
        is_tombstone = numbers(pc.equal(types, TOMBSTONE).cast("uint8"), 0) > 0
        passed_over = decoded.interpreted.passed_over & ~is_tombstone
        mendable = ~is_tombstone & ~np.isin(decoded.owners, decoded.beyond_settings)
        stretch = self._stretch
        stretch.doubtful_events += int(np.count_nonzero(usable | passed_over | mendable))
        if stretch.doubtful_events:
            stretch.bytes += decoded.batch.nbytes
        names = pc.utf8_slice_codeunits(types.filter(passed_over), 0, 64)
        stretch.passed_over.update(names.to_pylist())

    def check(self, at_end: bool) -> None:
        """Raise if enough has shown the settings to be wrong, and warn if they only seem so."""
        stretch = self._stretch
        if self.proven:
            enough = _REJECTS_ONCE_PROVEN
        else:
            enough = _REJECTS_AT_END_OF_TOPIC if at_end else _REJECTS_AT_START
        if self._mostly_rejected and stretch.causes.total() >= enough:
            raise self.explanation()
        if stretch.doubtful_events >= _UNUSABLE or stretch.bytes > _MOST_BYTES_IN_DOUBT:
            raise self.explanation()
        if self.in_doubt and at_end:
            self._warn_once("doubt", lambda: f"Nothing is learned yet. {self.explanation()}")
        elif self.proven and (at_end or self._events >= _UNUSABLE):
            expects_types = self._input.types or self._input.type != "type" or self._unknown_types
            if self._awaits_type and expects_types:
                self._warn_once("type", lambda: self._no_known_types() + self._fields())
            if self._awaits_rating:
                self._warn_once(
                    "rating", lambda: f"Only ranking is learned so far. {self._no_ratings()}"
                )

    def _warn_once(self, about: str, warning: Callable[[], str]) -> None:
        if about not in self._warned:
            self._warned.add(about)
            _LOG.warning("%s", warning())

    def explanation(self) -> DriftrecError:
        stretch = self._stretch
        if self._mostly_rejected:
            cause = self._rejects()
        elif stretch.accepted:
            cause = self._no_ratings()
        else:
            cause = self._all_passed_over()
        return DriftrecError(
            f"{cause}{self._fields()}\nTo go past these messages: --set input.most_rejected=1."
        )

    @property
    def _mostly_rejected(self) -> bool:
        rejected = self._stretch.causes.total()
        return rejected > self._input.most_rejected * (rejected + self._stretch.accepted)

    def _rejects(self) -> str:
        stretch = self._stretch
        rejected = stretch.causes.total()
        commonest = stretch.causes.most_common(3)
        causes = "".join(f"\n  {count:,}: {stretch.examples[cause]}" for cause, count in commonest)
        return (
            f"{rejected:,} of the last {rejected + stretch.accepted:,} messages were rejected:"
            f"{causes}\n{_NAME_FIELDS}"
        )

    def _no_ratings(self) -> str:
        return (
            f"None of {self._events:,} events has a rating in the field {self._input.rating!r}. "
            "Name the field with --set input.rating=FIELD, give event types a rating with "
            "input.types, or use --task ranking."
        )

    def _no_known_types(self) -> str:
        found = f", only {', '.join(map(repr, self._unknown_types))}" if self._unknown_types else ""
        return (
            f"None of {self._events:,} events has a known type in the field {self._input.type!r}"
            f"{found}, so views and purchases are not told apart. Name the field with "
            "--set input.type=FIELD, or the types as in --set input.types.NAME=purchase."
        )

    def _all_passed_over(self) -> str:
        passed_over = self._stretch.passed_over
        found = ", ".join(repr(name) for name, _ in passed_over.most_common(_SHOWN_TYPES))
        if self._input.types:
            return (
                f"None of {passed_over.total():,} events has in its field {self._input.type!r} a "
                f"type that input.types names ({', '.join(self._input.types)}). Their types are "
                f"{found}."
            )
        return (
            f"All {passed_over.total():,} events were passed over: their types ({found}) are "
            f"ignored, or they have no item in the field {self._input.item!r}. {_NAME_FIELDS}"
        )

    def _fields(self) -> str:
        names = (name for m in self._samples for name in self._decoder.field_names(m.value(), m))
        shown = list(dict.fromkeys(names))[:_SHOWN_FIELDS]
        return f"\nThe messages have these fields: {', '.join(shown)}." if shown else ""
