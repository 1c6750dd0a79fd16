"""Parts for training loops. The recipes are built from them, and a script of your own can be too."""

from epochal_worker.training.batches import Batch, Minibatches
from epochal_worker.training.best import load_best
from epochal_worker.training.config import RecipeConfig
from epochal_worker.training.devices import Device, pick_device
from epochal_worker.training.evaluation import evaluate

__all__ = ["Batch", "Device", "Minibatches", "RecipeConfig", "evaluate", "load_best", "pick_device"]
