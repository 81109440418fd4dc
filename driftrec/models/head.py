"""How the rows of the compiled learners begin: with a head of named numbers, one lane wide."""

import numpy as np

from driftrec.compute.lanes import LANES

HEAD = LANES
COUNT = 0
BIAS = 1

ZERO = np.float32(0)
ONE = np.float32(1)
