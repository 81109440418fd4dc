"""The performance predictor: an MLP that learns which of two candidates is the better."""

import numpy as np
import torch
from torch import nn
from torch.nn.functional import softplus

from driftrec.search_offline.adam import Adam

_HIDDEN = (32, 16)
_STEPS = 100
_PAIRS = 512
_LEARNING_RATE = 0.01
_WEIGHT_DECAY = 0.003


class Predictor:
    """An MLP that predicts which candidates will do best (equations 7 and 8 of the paper).

    It is fitted to one-hot candidates and their losses.
    """

    def __init__(self, features: np.ndarray, losses: np.ndarray, random_seed: int) -> None:
        torch.manual_seed(random_seed)
        first, second = _HIDDEN
        self._mlp = nn.Sequential(
            nn.Linear(features.shape[1], first),
            nn.ReLU(),
            nn.Linear(first, second),
            nn.ReLU(),
            nn.Linear(second, 1),
            nn.Flatten(0),
        )
        optimiser = Adam(self._mlp.parameters(), _LEARNING_RATE, _WEIGHT_DECAY)
        inputs = torch.from_numpy(features)
        targets = torch.from_numpy(losses)
        for one, other in torch.randint(len(losses), (_STEPS, 2, _PAIRS)):
            scores = self._mlp(inputs)
            # One way round only, which also leaves out ties.
            better = targets[one] < targets[other]
            (softplus(scores[other] - scores[one]) * better).mean().backward()
            optimiser.step()

    @torch.no_grad()
    def predict(self, features: np.ndarray) -> np.ndarray:
        """Higher for a candidate that is expected to do better."""
        return self._mlp(torch.from_numpy(features)).numpy()
