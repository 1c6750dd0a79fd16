"""Generalised advantage estimation."""

import torch
from torch import Tensor


def advantages(
    rewards: Tensor, values: Tensor, terminated: Tensor, ended: Tensor, discount: float, gae_lambda: float
) -> Tensor:
    """Time is the first axis, and `values` has one more step than the rest.

    The step after an episode's end must hold its last observation, as it does with `Environments`. A time limit
    bootstraps from that value, and a terminal state does not.
    """
    errors = rewards + discount * values[1:] * ~terminated - values[:-1]
    carries = discount * gae_lambda * ~(ended | terminated)
    later = torch.zeros_like(errors[0])
    backwards = [
        later := error.addcmul(carry, later) for error, carry in zip(errors.flip(0), carries.flip(0), strict=True)
    ]
    return torch.stack(backwards[::-1])
