"""Training one candidate."""

import math
import time
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial
from operator import attrgetter

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import register_parametrization

from driftrec.models.neural.network import Network, pairs_at_once
from driftrec.models.neural.stages import Encoded
from driftrec.search_offline.adam import Adam
from driftrec.search_offline.dataset import Dataset, Part, history_levels
from driftrec.search_offline.losses import Lookup, Loss, make_loss
from driftrec.search_offline.settings import SearchSettings
from driftrec.search_offline.space import Candidate

FOLDS = 10
# Validating a ranking is costly, and one negative for each event teaches little in an epoch.
EPOCHS_PER_CHECK = {"squared": 1, "softmax": 2, "bpr": 4}
_AVERAGING_RATE = 0.2
_CENTRING = 0.9


class Trainer:
    """Trains candidates on a data set, which it indexes once for all of them.

    An epoch deals the events at random into ten folds, and takes one step of Adam on each. The
    step's histories lack its whole fold. So no target is in its own history, and each user and
    item is encoded once a step rather than once an event.
    """

    def __init__(self, dataset: Dataset, settings: SearchSettings) -> None:
        device = settings.device
        training = dataset.training.to(device)
        validation = dataset.validation.to(device)
        self.dataset = replace(dataset, training=training, validation=validation)
        self.histories = self.dataset.histories()
        self._device = training.users.device
        self._trained_shape = dataset.trained_shape
        self._objective = settings.objective
        self._epochs_per_check = EPOCHS_PER_CHECK[settings.objective]

    def train(
        self, candidate: Candidate, random_seed: int, deadline: float = math.inf
    ) -> Iterator[Network]:
        """Yield a moving average of the weights whenever it is due for validation, for ever.

        After `deadline`, on the monotonic clock, it is due after every step.
        """
        torch.manual_seed(random_seed)
        levels = history_levels(self.dataset.task)
        architecture = candidate.architecture
        size = candidate.embedding_size
        network = Network(architecture, size, levels, *self._trained_shape)
        network.grow(*self.dataset.shape)
        average = deepcopy(network.to(self._device)).requires_grad_(False)
        sides = (network.users, self.histories.users), (network.items, self.histories.items)
        for encoder, side in sides:
            if encoder.pools_history:
                register_parametrization(encoder, "table", _Centred(side.usage))
        decay = candidate.weight_decay / len(self.dataset.training.users)
        optimiser = Adam(network.parameters(), candidate.learning_rate, decay, beta2=0.99)
        while True:
            for withheld in self._steps():
                self._add_gradients(network, withheld)
                optimiser.step()
                _follow(average, network)
                if time.monotonic() >= deadline:
                    break
            yield self._complete(average)

    @cached_property
    def _loss(self) -> Loss:
        return make_loss(self._objective, self.dataset)

    def _encode(self, network: Network, withheld: Tensor) -> tuple[Encoded, Encoded]:
        return self.histories.encode(network, withheld)

    def _block_loss(
        self, network: Network, users: Lookup, items: Lookup, events: Part, places: Tensor
    ) -> Tensor:
        """Of the `events` at these `places` among the withheld ones."""
        return self._loss(network, users, items, events)

    def _complete(self, average: Network) -> Network:
        """The network as it is to be used."""
        return average

    def _steps(self) -> Iterator[Tensor]:
        events = self.dataset.training.users.shape
        for _ in range(self._epochs_per_check):
            folds = torch.randint(FOLDS, events, dtype=torch.uint8, device=self._device)
            yield from folds.argsort(stable=True).split(folds.bincount(minlength=FOLDS).tolist())

    def _add_gradients(self, network: Network, withheld: Tensor) -> None:
        training = self.dataset.training
        encoded = self._encode(network, withheld)
        # Gradients gather here block by block, and then pass through the encoders once.
        users, items = map(_Gatherer, encoded)
        for places in torch.arange(len(withheld), device=self._device).split(
            pairs_at_once(self._device)
        ):
            events = training.take(withheld[places])
            loss = self._block_loss(network, users.take, items.take, events, places)
            (loss * (FOLDS / len(training.users))).backward()
        # As one number, since torch imports sympy to check gradients that it is given.
        columns = zip([*encoded[0], *encoded[1]], users.gradients + items.gradients, strict=True)
        torch.stack([each.flatten() @ given.flatten() for each, given in columns]).sum().backward()


class _Gatherer:
    """Hands out rows, and adds up their gradients in place.

    Autograd would make a gradient of the whole table for each block, costing events times ids.
    """

    def __init__(self, encoded: Encoded) -> None:
        self._encoded = Encoded(*(column.detach() for column in encoded))
        self.gradients = [torch.zeros_like(column) for column in encoded]

    def take(self, rows: Tensor) -> Encoded:
        taken = self._encoded.take(rows)
        for column, total in zip(taken, self.gradients, strict=True):
            column.requires_grad_().register_hook(partial(_add_rows, total, rows))
        return taken


def _add_rows(total: Tensor, rows: Tensor, gradient: Tensor) -> None:
    total.index_add_(0, rows.flatten(), gradient.flatten(0, rows.dim() - 1))


@torch.no_grad()
def _follow(average: Network, network: Network) -> None:
    for name, mean in average.named_parameters():
        mean.lerp_(attrgetter(name)(network), _AVERAGING_RATE)


class _Centred(nn.Module):
    """Takes most of the mean out of a history table, in training only.

    What all rows share adds up in every long history, and would swamp the gradient of the rest.
    """

    def __init__(self, usage: Tensor) -> None:
        super().__init__()
        self._used = (usage > 0).float()
        self._shares = usage / usage.sum()

    def forward(self, table: Tensor) -> Tensor:
        return table - self._used[:, None] * (_CENTRING * self._shares @ table)
