"""Averages metrics over a data set."""

from collections.abc import Callable, Mapping

import torch
from torch import nn

from epochal_worker.training.batches import Batch, count_rows

Measure = Callable[[nn.Module, Batch], Mapping[str, torch.Tensor]]


def evaluate(model: nn.Module, data: Batch, measure: Measure, batch_size: int = 1024) -> dict[str, float]:
    """Average the per-batch means that `measure` returns, in evaluation mode and without gradients.

    Batches count by their size, so a short last one does not bias the result.
    """
    rows = count_rows(data)
    totals: dict[str, float] = {}
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad():
            for start in range(0, rows, batch_size):
                batch = {name: column[start : start + batch_size] for name, column in data.items()}
                for name, mean in measure(model, batch).items():
                    totals[name] = totals.get(name, 0.0) + mean.item() * count_rows(batch)
    finally:
        for module, training in modes:
            module.training = training
    return {name: total / rows for name, total in totals.items()}
