"""The part of a network that all ids share, in torch."""

import torch
from torch import Tensor

from driftrec.compute.jit import Array
from driftrec.errors import DriftrecError
from driftrec.models.neural.architecture import Architecture
from driftrec.models.neural.network import Network
from driftrec.models.neural.stages import Encoded


class Dense:
    """The layers of a network that all ids share.

    It takes and gives numpy arrays, and keeps no weights of its own between calls.
    """

    def __init__(self, architecture: Architecture, size: int, device: str) -> None:
        if device == "cuda" and not torch.cuda.is_available():
            raise DriftrecError("torch finds no GPU for the seed's network. Use --device cpu.")
        # Blocks are too small to share out, and the order of a sum must not depend on the machine.
        torch.set_num_threads(1)
        self._device = device
        self._network = Network(architecture, size, 1, 0, 0).to(device)
        self._parameters = self._network.shared_parameters
        sizes = [weights.numel() for weights in self._parameters]
        self._flat = torch.zeros(sum(sizes), device=device)
        for weights, part in zip(self._parameters, self._flat.split(sizes), strict=True):
            weights.data = part.view_as(weights)
        self._zero = torch.zeros((), device=device)

    def forward(self, weights: Array, users: Array, items: Array) -> tuple[Tensor, list[Tensor]]:
        """Scores without biases for inputs of shapes (n, 1, K) and (n, m, K), and those inputs."""
        self._flat.copy_(torch.from_numpy(weights))
        inputs = [
            torch.tensor(side, device=self._device).requires_grad_() for side in (users, items)
        ]
        network = self._network
        encoded = network.users.layers(inputs[0]), network.items.layers(inputs[1])
        return network(*(Encoded(vectors, self._zero) for vectors in encoded)), inputs

    @torch.no_grad()
    def score(self, weights: Array, users: Array, items: Array) -> Array:
        return self.forward(weights, users, items)[0].numpy(force=True)

    def backward(self, scores: Tensor, inputs: list[Tensor], errors: Array) -> list[Array]:
        """Which way the user inputs, the item inputs and the weights lessen these errors."""
        pull = torch.tensor(errors, device=self._device)
        users, items, *shared = torch.autograd.grad(scores, [*inputs, *self._parameters], pull)
        flat = torch.cat([self._flat[:0], *(gradient.flatten() for gradient in shared)])
        return [gradient.contiguous().numpy(force=True) for gradient in (users, items, flat)]
