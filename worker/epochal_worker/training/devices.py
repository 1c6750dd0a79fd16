"""Chooses where to train."""

from typing import Literal

import torch

import epochal

Device = Literal["auto", "cpu", "cuda"]


def pick_device(wanted: Device) -> torch.device:
    """`auto` is CUDA if this process can see a GPU. A job sees only the GPUs that it asked for."""
    if wanted != "cpu" and torch.cuda.is_available():
        return torch.device("cuda")
    if wanted == "cuda":
        raise epochal.UsageError("device is 'cuda', but torch sees no GPU. Submit with --gpus 1, or set device=cpu.")
    return torch.device("cpu")
