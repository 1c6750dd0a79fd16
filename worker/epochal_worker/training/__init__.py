"""Parts for training loops. The recipes are built from them, and a script of your own can be too."""

from epochal_worker.training.batches import Batch, Measure, Minibatches, evaluate
from epochal_worker.training.best import load_best
from epochal_worker.training.binary import BinaryConv2d, BinaryLinear, binarize, clamp_binary_weights
from epochal_worker.training.config import Interval, RecipeConfig
from epochal_worker.training.devices import DeviceName, PrecisionName, pick_device, tune_torch, uses_bfloat16
from epochal_worker.training.gradients import (
    DivergedError,
    NonFiniteGuard,
    clip_gradients,
    flat_gradients,
    step_with_clipped_update,
)
from epochal_worker.training.graphs import Graphed
from epochal_worker.training.optimizers import DeepMindRMSProp, OptimizerName, keep_settings, make_optimizer
from epochal_worker.training.progress import EarlyStopping, Pace, RollingMean
from epochal_worker.training.ranks import Ranks, init_ranks, require_one_rank
from epochal_worker.training.replay import Replay, Rounds, Sequences, Transitions
from epochal_worker.training.schedules import DecayName, Schedule

__all__ = [
    "Batch",
    "BinaryConv2d",
    "BinaryLinear",
    "DecayName",
    "DeepMindRMSProp",
    "DeviceName",
    "DivergedError",
    "EarlyStopping",
    "Graphed",
    "Interval",
    "Measure",
    "Minibatches",
    "NonFiniteGuard",
    "OptimizerName",
    "Pace",
    "PrecisionName",
    "Ranks",
    "RecipeConfig",
    "Replay",
    "RollingMean",
    "Rounds",
    "Schedule",
    "Sequences",
    "Transitions",
    "binarize",
    "clamp_binary_weights",
    "clip_gradients",
    "evaluate",
    "flat_gradients",
    "init_ranks",
    "keep_settings",
    "load_best",
    "make_optimizer",
    "pick_device",
    "require_one_rank",
    "step_with_clipped_update",
    "tune_torch",
    "uses_bfloat16",
]
