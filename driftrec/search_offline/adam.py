"""torch's fused Adam without `torch.optim.Optimizer`, which takes seconds to import a compiler."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    """The optimiser of Kingma and Ba, with an L2 penalty."""

    def __init__(
        self, parameters: Iterable[Tensor], rate: float, weight_decay: float, beta2: float = 0.999
    ) -> None:
        self._rate = rate
        self._weight_decay = weight_decay
        self._beta2 = beta2
        # For each tensor: its mean gradient, the mean square of that, and its number of steps.
        self._states = [
            (each, torch.zeros_like(each), torch.zeros_like(each), each.new_zeros(()))
            for each in parameters
        ]

    @torch.no_grad()
    def step(self) -> None:
        """Follow the gradients, and clear them."""
        moving = [state for state in self._states if state[0].grad is not None]
        parameters, means, squares, steps = map(list, zip(*moving, strict=True))
        adam(
            parameters,
            [each.grad for each in parameters],
            means,
            squares,
            max_exp_avg_sqs=[],
            state_steps=steps,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=self._beta2,
            lr=self._rate,
            weight_decay=self._weight_decay,
            eps=1e-8,
            maximize=False,
        )
        for each in parameters:
            each.grad = None
