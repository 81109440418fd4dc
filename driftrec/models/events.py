"""Events as the tasks get them."""

from typing import NamedTuple

import numpy as np

from driftrec.compute.jit import Array

NO_TIME = np.iinfo(np.int64).min


class Events(NamedTuple):
    """Consecutive valid events, as columns, with row numbers in place of ids."""

    first: int
    """The number of the first in the stream."""
    users: Array
    items: Array
    ratings: Array
    """NaN where there is none."""
    times: Array
    """Milliseconds since 1970, or `NO_TIME`."""
    actions: Array
    """uint8: `PLAIN`, `VIEW` and the others of `events.meaning`."""
    is_duplicate: Array
    """Whether it is a second copy of a recent event. It is then learned, but not scored."""

    def cut(self, part: slice) -> "Events":
        return Events(self.first + part.start, *(column[part] for column in self[1:]))
