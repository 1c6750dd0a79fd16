"""The network that the agents are made of."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from epochal_worker.training.devices import PrecisionName, uses_bfloat16


class Network(nn.Module):
    """A multilayer perceptron. Pictures, as bytes with channels first, first pass the convolutions of Nature's DQN.

    `precision` is that of all but the last layer. The weights and the outputs stay float32.
    """

    def __init__(
        self,
        observation_shape: Sequence[int],
        hidden: Sequence[int],
        outputs: int,
        *,
        activation: type[nn.Module] = nn.ReLU,
        precision: PrecisionName = "float32",
    ) -> None:
        super().__init__()
        self._has_pixels, self._precision = len(observation_shape) == 3, precision
        features = observation_shape[0]
        self.body = nn.Sequential()
        if self._has_pixels:
            for channels, kernel, stride, padding in ((32, 8, 4, 1), (64, 4, 2, 0), (64, 3, 1, 0)):
                self.body.extend([nn.Conv2d(features, channels, kernel, stride, padding), nn.ReLU()])
                features = channels
            self.body.append(nn.Flatten())
            features = self.body(torch.zeros(1, *observation_shape)).shape[1]
        for width in hidden:
            self.body.extend([nn.Linear(features, width), activation()])
            features = width
        self.head = nn.Linear(features, outputs)

    def forward(self, observations: Tensor) -> Tensor:
        if uses_bfloat16(self._precision, observations.device):
            # Autocast's cache of converted weights would go stale inside a CUDA graph.
            with torch.autocast(observations.device.type, torch.bfloat16, cache_enabled=False):
                features = self.body(self._scale(observations, torch.bfloat16)).float()
        else:
            features = self.body(self._scale(observations, torch.float32))
        outputs: Tensor = self.head(features)
        return outputs

    def _scale(self, observations: Tensor, dtype: torch.dtype) -> Tensor:
        if not self._has_pixels:
            return observations
        # A channels-last input is enough to choose those kernels.
        return observations.to(dtype, memory_format=torch.channels_last).div_(255)
