"""Events as learners see them: row numbers, and ratings on a unit scale."""

import numpy as np

EVENT = np.dtype(
    [
        ("user", np.int32),
        ("item", np.int32),
        ("target", np.float32),
        # The ends of the rating scale, as far as earlier events have shown them.
        ("low", np.float32),
        ("high", np.float32),
        # An earlier event, to be rehearsed after this one.
        ("past_user", np.int32),
        ("past_item", np.int32),
        ("past_target", np.float32),
    ],
    align=True,
)
