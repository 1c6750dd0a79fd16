"""Labelled images for `classify`, or for a loop of your own: IDX files, an `.npz`, or a folder of images by class."""

from epochal_worker.training.datasets.loading import Dataset, load_dataset
from epochal_worker.training.datasets.source import DatasetError

__all__ = ["Dataset", "DatasetError", "load_dataset"]
