"""What a Stable-Baselines3 logger is given, in a run."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.logger import Figure, HParam, Image, KVWriter, Video

import epochal
from epochal.integrations._summaries import SummaryMethods, Write


class _Summaries(SummaryMethods):
    def __init__(self, run: "epochal.Run") -> None:
        self._run = run

    def _write(self, write: Write, tag: str, step: Any, is_scalar: bool = False) -> None:
        write(self._run, tag, step)


class Output(KVWriter):
    """`place` is told a dump's timestep and numbers, and gives the run's step."""

    def __init__(self, run: "epochal.Run", place: Callable[[int, dict[str, Any]], int]) -> None:
        self._run, self._place, self._summaries = run, place, _Summaries(run)
        self.is_training = True

    def write(self, key_values: Mapping[str, Any], key_excluded: Mapping[str, Any], step: int = 0) -> None:
        wanted = {key: value for key, value in key_values.items() if "epochal" not in key_excluded.get(key, ())}
        numbers = {key: value for key, value in wanted.items() if _is_number(value)}
        step = self._place(step, numbers)
        try:
            self._run.log(numbers, step)
            for key, value in wanted.items():
                if key not in numbers and "tensorboard" not in key_excluded.get(key, ()):
                    self._write_other(key, value, step)
        except epochal.UsageError:
            if self.is_training:  # A logger of the script's own may outlast the run.
                raise

    def _write_other(self, key: str, value: Any, step: int) -> None:
        if isinstance(value, str):
            self._summaries.add_text(key, value, step)
        elif isinstance(value, np.ndarray | torch.Tensor):
            self._summaries.add_histogram(key, value, step)
        elif isinstance(value, Video):
            self._summaries.add_video(key, value.frames, step, value.fps)
        elif isinstance(value, Figure):
            self._summaries.add_figure(key, value.figure, step, value.close)
        elif isinstance(value, Image):
            self._summaries.add_image(key, value.image, step, dataformats=value.dataformats)
        elif isinstance(value, HParam):  # Its metrics only hold places in TensorBoard's table.
            self._run.update_config(dict(value.hparam_dict), built=True)

    def close(self) -> None:
        """The run ends with the script."""


def _is_number(value: Any) -> bool:
    return isinstance(value, Real | np.bool_) or (isinstance(value, np.ndarray | torch.Tensor) and not value.ndim)
