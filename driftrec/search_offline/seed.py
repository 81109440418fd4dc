"""What a search leaves for later use: the winners, and the events that they come from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from driftrec.errors import DriftrecError
from driftrec.events.batch import NO_EVENTS, Batch, joined, with_type_column, without_empty_columns
from driftrec.models.neural.architecture import Architecture
from driftrec.models.neural.histories import Histories
from driftrec.models.neural.network import Network
from driftrec.search_offline import storage
from driftrec.search_offline.dataset import Scale, Vocabulary, find_rows, history_levels
from driftrec.search_offline.metrics import Fusion
from driftrec.search_offline.settings import SplitKind, Validation, pools_recent_items
from driftrec.search_offline.space import Candidate
from driftrec.search_offline.trial import Weights

_DESCRIPTION = "seed.json"
_CATALOGUE = "catalogue.parquet"


class Winner(NamedTuple):
    """One of a search's best candidates, with its trained network."""

    candidate: Candidate
    network: Network


def restore(candidate: Candidate, weights: Weights, vocabulary: Vocabulary) -> Winner:
    levels = history_levels(vocabulary.task)
    network = Network(candidate.architecture, candidate.embedding_size, levels, *vocabulary.shape)
    network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    return Winner(candidate, network)


@dataclass(frozen=True)
class Seed:
    """The result of a search. The mean of its winners' scores is the fused model."""

    split: SplitKind
    vocabulary: Vocabulary
    """The task, the ids in the order of the networks' rows, and the rating scale."""
    winners: list[Winner]
    """The best first."""
    history: pa.Table
    """The training events, of which the histories are made."""
    events: pa.Table
    """Every event that the search read from its source, in stream order."""
    catalogue: Batch = field(default_factory=lambda: NO_EVENTS)
    """The events that describe the source's items."""
    protocol: Validation = "paper"
    gain: float | None = None
    """The share of a compiled learner's validation loss that the best winner saves, if known."""

    @property
    def pools_recent_items(self) -> bool:
        return pools_recent_items(self.vocabulary.task, self.protocol)

    @cached_property
    def histories(self) -> Histories:
        levels = history_levels(self.vocabulary.task)
        events = self.vocabulary.part(self.history)
        return Histories(*events, levels, self.vocabulary.shape, self.pools_recent_items)

    @cached_property
    def _fusion(self) -> Fusion:
        return Fusion([winner.network for winner in self.winners], self.histories)

    def predict(self, users: Sequence[str], items: Sequence[str]) -> np.ndarray:
        """The fused rating, or ranking score, of each pair. The ids need not be known."""
        vocabulary = self.vocabulary
        scores = self._fusion.score(
            find_rows(pa.array(users, pa.string()), vocabulary.users),
            find_rows(pa.array(items, pa.string()), vocabulary.items),
        )
        return (vocabulary.scale.ratings(scores) if vocabulary.task == "rating" else scores).numpy()


def save_seed(seed: Seed, folder: Path) -> None:
    # The description goes first and comes back last, so that no reader meets a mixture.
    (folder / _DESCRIPTION).unlink(missing_ok=True)
    for name in ("history", "events"):
        events = without_empty_columns(getattr(seed, name))
        with storage.replacing(folder / f"{name}.parquet") as file:
            pq.write_table(events, file, compression="zstd")
    (folder / _CATALOGUE).unlink(missing_ok=True)
    if len(seed.catalogue):
        with storage.replacing(folder / _CATALOGUE) as file:
            pq.write_table(
                without_empty_columns(pa.table(seed.catalogue)), file, compression="zstd"
            )
    for name in ("users", "items"):
        ids = pa.table({"id": getattr(seed.vocabulary, name)})
        storage.write_table(folder / f"{name}.arrow", ids)
    for place, winner in enumerate(seed.winners, 1):
        weights = {name: values.numpy() for name, values in winner.network.state_dict().items()}
        storage.write_weights(folder / f"winner-{place}.arrow", weights)
    description = {
        "format": storage.FORMAT,
        "task": seed.vocabulary.task,
        "split": seed.split,
        "validation": seed.protocol,
        "gain": seed.gain,
        "events": len(seed.events),
        "described_items": len(seed.catalogue),
        "scale": seed.vocabulary.scale._asdict(),
        "winners": [winner.candidate.describe() for winner in seed.winners],
    }
    storage.write_json(folder / _DESCRIPTION, description)


def load_seed(folder: str | Path) -> Seed:
    """The output of `driftrec search`, on the CPU."""
    path = Path(folder) / _DESCRIPTION
    if not path.is_file():
        raise DriftrecError(f"{folder} holds no finished search. Make one with driftrec search.")
    try:
        description = msgspec.json.decode(path.read_bytes())
        if description["format"] != storage.FORMAT:
            raise DriftrecError(
                f"{folder} has format {description['format']}, and this version reads "
                f"{storage.FORMAT}. Run the search again in a new folder."
            )
        return _read(path.parent, description)
    except (OSError, ValueError, TypeError, LookupError, RuntimeError, pa.ArrowException) as error:
        reason = str(error).partition("\n")[0]
        raise DriftrecError(f"The search result in {folder} is damaged: {reason}") from error


def _read(folder: Path, description: dict[str, Any]) -> Seed:
    users, items = (
        storage.read_table(folder / f"{name}.arrow")["id"].combine_chunks()
        for name in ("users", "items")
    )
    vocabulary = Vocabulary(description["task"], users, items, Scale(**description["scale"]))
    winners = []
    for place, fields in enumerate(description["winners"], 1):
        candidate = Candidate(**fields | {"architecture": Architecture(**fields["architecture"])})
        weights = storage.read_weights(folder / f"winner-{place}.arrow")
        winners.append(restore(candidate, weights, vocabulary))
    history, events = (
        with_type_column(pq.read_table(folder / f"{name}.parquet"))
        for name in ("history", "events")
    )
    catalogue = NO_EVENTS
    if description.get("described_items"):  # a seed of 0.1.0 has neither this nor the next two
        catalogue = joined(with_type_column(pq.read_table(folder / _CATALOGUE)).to_batches())
    protocol = description.get("validation", "paper")
    gain = description.get("gain")
    split = description["split"]
    return Seed(split, vocabulary, winners, history, events, catalogue, protocol, gain)
