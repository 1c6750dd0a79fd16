"""Data-parallel training under torchrun, written so that the same loop runs in one process too."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import distributed, nn

import epochal
from epochal_worker.training.batches import Batch, Measure, count_rows, evaluate
from epochal_worker.training.devices import DeviceName, pick_device


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    world_size: int = 1

    def wrap(self, model: nn.Module) -> nn.Module:
        """The module to train through. Save and evaluate `model` itself."""
        return nn.parallel.DistributedDataParallel(model) if self.world_size > 1 else model

    def share(self, batch: Batch) -> tuple[Batch, float]:
        """This rank's rows of a batch that all have, and the weight for their mean loss.

        With the weights, DDP's average is the gradient of the whole batch, however unevenly it divides. A rank that
        would get no row gets one of weight 0, because the others wait for its backward pass.
        """
        if self.world_size == 1:
            return batch, 1.0
        rows = count_rows(batch)
        own = len(range(self.rank, rows, self.world_size))
        chosen = slice(self.rank, None, self.world_size) if own else slice(1)
        return {name: column[chosen] for name, column in batch.items()}, own * self.world_size / rows

    def mean(self, value: torch.Tensor) -> torch.Tensor:
        """Over all ranks, without gradients."""
        if self.world_size == 1:
            return value.detach()
        part = value.detach() / self.world_size
        distributed.all_reduce(part)
        return part

    def require_same(self, value: object, what: str) -> None:
        """Raises on every rank unless all give an equal value, which pickle must take."""
        values = [value] * self.world_size
        if self.world_size > 1:
            distributed.all_gather_object(values, value)
        if others := [rank for rank, theirs in enumerate(values) if theirs != values[0]]:
            raise epochal.UsageError(f"{what} differs between ranks 0 and {others[0]}. Give every host the same.")

    def evaluate(self, model: nn.Module, data: Batch, measure: Measure, batch_size: int = 1024) -> dict[str, float]:
        """Like `evaluate`, with the rows divided. All ranks get the same result, and so decide alike."""
        if self.world_size == 1:
            return evaluate(model, data, measure, batch_size)
        for buffer in model.buffers():  # Batch normalisation's averages differ, and it is rank 0's that are saved.
            distributed.broadcast(buffer, 0)
        rows, weight = self.share(data)
        means = evaluate(model, rows, measure, batch_size)
        totals = torch.tensor([mean * weight for mean in means.values()], dtype=torch.float64, device=self.device)
        return dict(zip(means, self.mean(totals).tolist(), strict=True))


@contextmanager
def init_ranks(wanted: DeviceName) -> Iterator[Ranks]:
    """Under torchrun, takes this rank's GPU and makes the process group. In the block, only rank 0 prints."""
    device = pick_device(wanted)
    if _world_size() == 1:
        yield Ranks(device)
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        if device.index >= torch.cuda.device_count():
            raise epochal.UsageError(
                f"There are more ranks on this host than its {torch.cuda.device_count()} GPUs. Start one for each."
            )
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    with ExitStack() as stack:
        if distributed.get_rank():
            stack.enter_context(redirect_stdout(stack.enter_context(Path(os.devnull).open("w"))))
        yield Ranks(device, distributed.get_rank(), distributed.get_world_size())
    # Not after an error: NCCL would wait here for collectives that can no longer end.
    distributed.destroy_process_group()


def require_one_rank(recipe: str) -> None:
    if _world_size() > 1:
        raise epochal.UsageError(
            f"The recipe {recipe} trains on one GPU, but was started with {_world_size()} ranks. Submit it with"
            " --gpus 1, and use the other GPUs for other seeds."
        )


def _world_size() -> int:
    size = os.environ.get("WORLD_SIZE", "")
    return int(size) if size.isdecimal() and os.environ.get("RANK") else 1
