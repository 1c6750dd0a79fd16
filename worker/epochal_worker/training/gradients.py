"""Looking at gradients: a guard against non-finite ones, and all of them as one vector."""

from collections.abc import Iterable, Mapping
from typing import Literal

import torch
from torch import Tensor, nn

import epochal


class DivergedError(epochal.EpochalError, FloatingPointError):
    """A gradient is NaN or infinite."""


class NonFiniteGuard:
    """Call `allows_step` between `backward` and the optimizer's step. It waits for the GPU once."""

    def __init__(self, model: nn.Module, action: Literal["skip", "fail"] = "fail") -> None:
        if action not in ("skip", "fail"):
            raise ValueError(f"action must be 'skip' or 'fail', not {action!r}.")
        self._model, self._action = model, action
        self.skipped = 0

    def allows_step(self) -> bool:
        """False if the step should be skipped. With `fail`, this raises `DivergedError` and names the parameter."""
        gradients = {
            name: gradient.coalesce().values() if gradient.is_sparse else gradient
            for name, parameter in self._model.named_parameters()
            if (gradient := parameter.grad) is not None
        }
        checks = [gradient.isfinite().all() for gradient in gradients.values()]
        finite = torch.stack([check.to(checks[0].device) for check in checks]).tolist() if checks else []
        bad = [name for name, is_finite in zip(gradients, finite, strict=True) if not is_finite]
        if bad and self._action == "fail":
            others = f" (and those of {len(bad) - 1} more)" if len(bad) > 1 else ""
            raise DivergedError(
                f"The gradient of {bad[0]}{others} is NaN or infinite. Lower the learning rate, or clip gradients."
            )
        self.skipped += bool(bad)
        return not bad

    def state_dict(self) -> dict[str, int]:
        return {"skipped": self.skipped}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        self.skipped = state["skipped"]


def flat_gradients(parameters: Iterable[Tensor]) -> Tensor:
    """One dense vector in the order of the parameters, with zeros for missing gradients."""
    pieces = [torch.zeros_like(p) if p.grad is None else p.grad.to_dense() for p in parameters]
    return torch.cat([piece.detach().reshape(-1) for piece in pieces]) if pieces else torch.zeros(0)
