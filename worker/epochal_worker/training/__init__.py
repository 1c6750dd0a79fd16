"""Parts for training loops. The recipes are built from them, and a script of your own can be too."""

from epochal_worker.training.batches import Batch, Minibatches
from epochal_worker.training.best import load_best
from epochal_worker.training.binary import BinaryConv2d, BinaryLinear, binarize, clamp_binary_weights
from epochal_worker.training.clipping import clip_gradients, step_with_clipped_update
from epochal_worker.training.config import RecipeConfig
from epochal_worker.training.devices import Device, pick_device, tuned
from epochal_worker.training.evaluation import evaluate
from epochal_worker.training.gradients import DivergedError, NonFiniteGuard, flat_gradients
from epochal_worker.training.graphs import Graphed
from epochal_worker.training.optimizers import OptimizerName, keep_settings, make_optimizer
from epochal_worker.training.progress import EarlyStopping, Pace, RollingMean
from epochal_worker.training.ranks import Ranks, join_ranks, refuse_several_ranks
from epochal_worker.training.replay import Replay, Sequences, Transitions
from epochal_worker.training.rmsprop import DeepMindRMSProp
from epochal_worker.training.rounds import Rounds
from epochal_worker.training.schedules import Decay, Schedule

__all__ = [
    "Batch",
    "BinaryConv2d",
    "BinaryLinear",
    "Decay",
    "DeepMindRMSProp",
    "Device",
    "DivergedError",
    "EarlyStopping",
    "Graphed",
    "Minibatches",
    "NonFiniteGuard",
    "OptimizerName",
    "Pace",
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
    "join_ranks",
    "keep_settings",
    "load_best",
    "make_optimizer",
    "pick_device",
    "refuse_several_ranks",
    "step_with_clipped_update",
    "tuned",
]
