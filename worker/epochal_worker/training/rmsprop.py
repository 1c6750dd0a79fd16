"""RMSProp as in DeepMind's DQN: centred, with the epsilon inside the square root, which torch's has outside."""

from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import ParamsT


class DeepMindRMSProp(torch.optim.Optimizer):
    """m and v are moving averages of g and g², and w moves by -lr · g / √(v - m² + eps)."""

    def __init__(self, params: ParamsT, lr: float = 0.00025, decay: float = 0.95, eps: float = 0.01) -> None:
        if not (lr >= 0 and 0 <= decay < 1 and eps > 0):
            raise ValueError(f"Expected lr >= 0, 0 <= decay < 1 and eps > 0, not {lr}, {decay} and {eps}.")
        super().__init__(params, {"lr": lr, "decay": decay, "eps": eps})

    def step(self, closure: Callable[[], float] | None = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        self._update(parameter, parameter.grad.to_dense(), group)
        return loss

    def _update(self, parameter: torch.Tensor, gradient: torch.Tensor, group: dict[str, Any]) -> None:
        state = self.state[parameter]
        if not state:
            state.update(mean=torch.zeros_like(parameter), mean_square=torch.zeros_like(parameter))
        mean = state["mean"].lerp_(gradient, 1 - group["decay"])
        mean_square = state["mean_square"].lerp_(gradient.square(), 1 - group["decay"])
        # Rounding can leave the variance of a large, steady gradient below zero.
        spread = mean_square.addcmul(mean, mean, value=-1).clamp_(min=0).add_(group["eps"]).sqrt_()
        parameter.addcdiv_(gradient, spread, value=-group["lr"])
