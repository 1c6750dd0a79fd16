"""Reads the 8x8 handwritten digits that come with scikit-learn."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from epochal_worker.training.datasets.source import Examples, Splits


def read() -> Splits:
    digits = load_digits()
    images, labels = digits.images, digits.target
    rest, test = train_test_split(np.arange(len(labels)), test_size=0.2, stratify=labels, random_state=0)
    train, val = train_test_split(rest, test_size=0.25, stratify=labels[rest], random_state=0)
    chosen = {"train": train, "val": val, "test": test}
    return {split: Examples(images[rows], labels[rows]) for split, rows in chosen.items()}
