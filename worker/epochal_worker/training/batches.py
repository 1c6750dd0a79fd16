"""Shuffled minibatches that resume at the very batch where they stopped."""

from collections.abc import Iterator, Mapping

import numpy as np
import torch

Batch = Mapping[str, torch.Tensor]
"""Named tensors with one row for each example."""


def count_rows(data: Batch) -> int:
    lengths = {name: len(column) for name, column in data.items()}
    if len(set(lengths.values())) != 1 or 0 in lengths.values():
        raise ValueError(f"The tensors must all have the same number of rows, at least one, but have {lengths}.")
    return next(iter(lengths.values()))


class Minibatches:
    """Yields every row once an epoch, the last batch short if need be, until `epochs` are done.

    An epoch's order depends on the seed and the epoch's number alone, so the state is three counters and no global
    generator is touched. The counters already include the batch in hand: save them after training on it.
    """

    def __init__(self, data: Batch, batch_size: int, *, epochs: int, seed: int) -> None:
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}.")
        self._data, self._rows = data, count_rows(data)
        self._batch_size, self._epochs, self._seed = batch_size, epochs, seed
        self._offset = 0
        self.step = 0
        """Batches yielded so far."""
        self.epoch = 0
        """Epochs completed so far."""

    @property
    def epoch_ended(self) -> bool:
        """Whether the batch in hand is the last of its epoch."""
        return self.step > 0 and self._offset == 0

    def __iter__(self) -> Iterator[Batch]:
        device = next(iter(self._data.values())).device
        while self.epoch < self._epochs:
            order = np.random.default_rng([self._seed, self.epoch]).permutation(self._rows)
            for rows in torch.split(torch.from_numpy(order[self._offset :]).to(device), self._batch_size):
                self.step += 1
                self._offset += len(rows)
                if self._offset >= self._rows:
                    self.epoch, self._offset = self.epoch + 1, 0
                yield {name: column[rows] for name, column in self._data.items()}

    def state_dict(self) -> dict[str, int]:
        return {"step": self.step, "epoch": self.epoch, "offset": self._offset}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        self.step, self.epoch, self._offset = state["step"], state["epoch"], state["offset"]
