"""The candidates that a search can try."""

from itertools import product
from typing import Any, NamedTuple, get_args

import numpy as np

from driftrec.models.neural.architecture import Architecture, Encoding, Head, Interaction
from driftrec.search_offline.settings import SearchSettings

_WEIGHT_DECAYS = {
    "squared": (1.5, 3.0, 6.0, 12.0, 24.0, 48.0),
    "softmax": (3.0, 6.0, 12.0, 24.0, 48.0),
    "bpr": (0.5, 1.0, 2.0, 4.0, 8.0),
}
_NEXT_ITEM_DECAYS = (1.0, 2.0, 4.0, 8.0, 16.0)


class Candidate(NamedTuple):
    """A point of the search space: an architecture and its hyperparameters."""

    architecture: Architecture
    embedding_size: int
    learning_rate: float
    weight_decay: float

    def __str__(self) -> str:
        return (
            f"{self.architecture}, size {self.embedding_size}, rate {self.learning_rate:g}, "
            f"decay {self.weight_decay:g}"
        )

    @property
    def choices(self) -> tuple[Any, ...]:
        return (*self.architecture, *self[1:])

    def describe(self) -> dict[str, Any]:
        return {**self._asdict(), "architecture": self.architecture._asdict()}


class Space:
    """Every combination of the options in the settings."""

    def __init__(self, settings: SearchSettings) -> None:
        usual = _WEIGHT_DECAYS[settings.objective]
        if settings.pools_recent_items and settings.objective == "softmax":
            usual = _NEXT_ITEM_DECAYS
        decays = settings.weight_decays or usual
        numbers = (settings.embedding_sizes, settings.learning_rates, decays)
        self._numbers: list[list[Any]] = [sorted(set(options)) for options in numbers]
        stages = (settings.encodings, settings.encodings, settings.interactions, settings.heads)
        self.architectures = [Architecture(*choices) for choices in dict.fromkeys(product(*stages))]
        self.candidates = [each for shape in self.architectures for each in self.around(shape)]

    def around(self, architecture: Architecture) -> list[Candidate]:
        """The candidates that have this architecture, which may lie outside the space."""
        return [Candidate(architecture, *numbers) for numbers in product(*self._numbers)]

    def middle(self, architecture: Architecture) -> Candidate:
        return Candidate(architecture, *(options[len(options) // 2] for options in self._numbers))

    def one_hot(self, candidates: list[Candidate]) -> np.ndarray:
        """A row for each candidate, with a block of columns for each choice."""
        stages = [get_args(stage) for stage in (Encoding, Encoding, Interaction, Head)]
        choices = zip(*(candidate.choices for candidate in candidates), strict=True)
        blocks = [
            np.array(chosen)[:, None] == np.array(options)
            for chosen, options in zip(choices, stages + self._numbers, strict=True)
        ]
        return np.hstack(blocks, dtype=np.float32)
