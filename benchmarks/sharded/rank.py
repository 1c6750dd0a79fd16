"""One rank's saves and restores, by DCP or by Epochal. It writes its figures as JSON to FOLDER/TOOL-RANK.json."""

import argparse
import json
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.checkpoint import state_dict_loader, state_dict_saver
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import epochal
from benchmarks.harness import Growth

_LAYERS_A_GIB = 32


class Trial:
    """A model of 32 MiB layers, sharded by FSDP2 if there are several ranks."""

    def __init__(self, gib: float) -> None:
        self.figures: dict[str, list[float]] = defaultdict(list)
        with torch.device("meta"):
            self.model = nn.Sequential(*(nn.Linear(4096, 2048, bias=False) for _ in range(int(gib * _LAYERS_A_GIB))))
        if dist.get_world_size() > 1:
            mesh = init_device_mesh("cpu", (dist.get_world_size(),))
            for module in (*self.model, self.model):
                fully_shard(module, mesh=mesh)
        self.model.to_empty(device="cpu")
        self._shards = [getattr(p, "to_local", p.detach)().detach() for p in self.model.parameters()]
        noise = torch.rand(self._shards[0].shape, generator=torch.Generator().manual_seed(dist.get_rank()))
        for number, shard in enumerate(self._shards):
            torch.add(noise, number * 2**-10, out=shard)
        self.figures["shard"].append(sum(shard.nbytes for shard in self._shards))

    def train(self) -> None:
        """Changes every layer, so that no save can reuse the last one's blobs."""
        for shard in self._shards:
            shard.add_(1)

    @contextmanager
    def timing(self, name: str) -> Iterator[float]:
        """From a disk with nothing left to write, until the slowest rank is through. Gives the start."""
        os.sync()
        dist.barrier()
        start = time.perf_counter()
        yield start
        dist.barrier()
        self.figures[name].append(time.perf_counter() - start)

    @contextmanager
    def restoring(self, name: str) -> Iterator[None]:
        sums = [shard.sum().item() for shard in self._shards]
        self.train()
        with self.timing(name):
            yield
        assert sums == [shard.sum().item() for shard in self._shards], f"{name} gave other weights"


def with_dcp(trial: Trial, folder: Path, rounds: int) -> None:
    def remove() -> None:
        if dist.get_rank() == 0:
            shutil.rmtree(folder)

    for _ in range(rounds):
        trial.train()
        with trial.timing("committed"):
            state_dict_saver.save({"model": trial.model.state_dict()}, checkpoint_id=folder)
        with trial.restoring("restore"):
            state_dict_loader.load({"model": trial.model.state_dict()}, checkpoint_id=folder)
        remove()
        with trial.timing("committed in the background") as start:
            saving: Any = state_dict_saver.async_save({"model": trial.model.state_dict()}, checkpoint_id=folder)
            trial.figures["blocked"].append(time.perf_counter() - start)
            saving.result()
        remove()


def with_epochal(trial: Trial, rounds: int) -> None:
    state = {"model": trial.model}
    with epochal.init(project="sharded", policy={"last": 1}) as run:
        run.flush()
        with Growth() as growth:
            for step in range(rounds):
                trial.train()
                with trial.timing("committed") as start:
                    run.save(state, step)
                    trial.figures["blocked"].append(time.perf_counter() - start)
                    run.flush()
                assert epochal.Client().run(run.id).checkpoint("latest").step == step
                with trial.restoring("restore here"):
                    run.restore(state)
                with patch.dict(os.environ, EPOCHAL_COPIES_BYTES="0"), trial.restoring("restore"):
                    run.restore(state)
    trial.figures["memory"].append(growth.bytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", choices=["dcp", "epochal"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("gib", type=float)
    parser.add_argument("rounds", type=int)
    args = parser.parse_args()
    dist.init_process_group("gloo")
    trial = Trial(args.gib)
    if args.tool == "dcp":
        with_dcp(trial, args.folder / "dcp", args.rounds)
    else:
        with_epochal(trial, args.rounds)
    (args.folder / f"{args.tool}-{dist.get_rank()}.json").write_text(json.dumps(trial.figures))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
