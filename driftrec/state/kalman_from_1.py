"""Format 1 kept two planes in a row of the `kalman` learner, and no centres."""

import msgspec
import numpy as np
from msgspec.structs import replace

from driftrec.models.head import HEAD
from driftrec.store.parts import Part, SomeRows, Value, bytes_of

_TABLES = tuple(
    f"loop.rating.{learner}.{side}"
    for learner in ("learner", "tuner.window.before")
    for side in ("users", "items")
)


class KalmanFrom1:
    """Gives each row centres of zero, which change no prediction. A chain's settings come first."""

    def __init__(self) -> None:
        self._is_kalman = False

    def convert(self, part: Part) -> Part:
        if isinstance(part, Value) and part.path == "loop.rating.learner.settings":
            self._is_kalman = msgspec.msgpack.decode(part.data)["kind"] == "kalman"
        if not (self._is_kalman and isinstance(part, SomeRows) and part.path in _TABLES):
            return part
        size, width = part.shape
        _, rows = part.decoded(np.dtype(np.float32))
        widened = np.pad(rows, [(0, 0), (0, (width - HEAD) // 2)])
        return replace(part, shape=(size, widened.shape[1]), data=bytes_of(widened))
