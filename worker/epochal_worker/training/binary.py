"""BinaryConnect (Courbariaux et al. 2015): layers that compute with the signs of their weights.

The gradient with respect to the signs is applied to the real weights, which `clamp_binary_weights` keeps within ±1.
Each layer divides its input by the root of its fan-in, so that signs do not blow the activations up.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional


def binarize(weight: Tensor) -> Tensor:
    """Exactly 1 or -1, with 1 for zero. The gradient passes through unchanged."""
    real = weight.detach()
    return torch.where(real >= 0, 1.0, -1.0).to(weight.dtype) + (weight - real)


class BinaryLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return functional.linear(input / math.sqrt(self.in_features), binarize(self.weight), self.bias)


class BinaryConv2d(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        scaled = input / math.sqrt(self.weight[0].numel())
        return torch.as_tensor(self._conv_forward(scaled, binarize(self.weight), self.bias))


@torch.no_grad()
def clamp_binary_weights(model: nn.Module) -> None:
    """Call it after each step of the optimizer. Biases and other layers are left alone."""
    for layer in model.modules():
        if isinstance(layer, BinaryLinear | BinaryConv2d):
            layer.weight.clamp_(-1, 1)
