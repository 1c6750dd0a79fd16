"""A rank of the benchmark's training, with or without Epochal. It strikes itself with the faults of the plan.

Rank 0 appends each step to the record, and any rank each fault. A step mostly sleeps, as one that waits for a GPU does.
"""

import json
import math
import os
import signal
import sys
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from torch import distributed
from torch.distributed.distributed_c10d import PrefixStore
from torch.distributed.rendezvous import rendezvous


class Training:
    def __init__(self, folder: Path) -> None:
        self.folder, self.plan = folder, json.loads((folder / "plan.json").read_text())
        # A restart under torchrun meets the keys of the launch before in the same store.
        store, self.rank, size = next(rendezvous("env://"))
        store = PrefixStore(os.environ["TORCHELASTIC_RESTART_COUNT"], store)
        distributed.init_process_group("gloo", store=store, rank=self.rank, world_size=size)
        self.group: Any = None
        self.first_step = 0.0
        torch.manual_seed(0)
        self.model = torch.nn.Linear(64, 1, bias=False)
        self.state: dict[str, Any] = {"model": self.model, "ballast": torch.rand(self.plan["mebibytes"] << 18)}

    def note(self, **fields: object) -> None:
        with (self.folder / "record.jsonl").open("a") as file:
            file.write(json.dumps({"time": time.time(), **fields}) + "\n")

    def strike(self) -> None:
        """A fault's time counts from the plan's beginning, or from the first step of the attempt that it names."""
        self.first_step = self.first_step or time.time()
        for number, fault in enumerate(self.plan["faults"]):
            mark, attempt = self.folder / f"struck-{number}", fault.get("attempt")
            is_mine = fault["rank"] == self.rank and attempt in (None, os.environ.get("EPOCHAL_ATTEMPT"))
            since = self.first_step if attempt else self.plan["began"]
            if is_mine and time.time() >= since + fault["at"] and not mark.exists():
                mark.touch()
                self.note(fault=fault["kind"])
                if fault["kind"] == "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                elif fault["kind"] == "hang":
                    time.sleep(1e6)
                self.model.weight.data.fill_(math.nan)

    def step(self, step: int, is_due: bool = False) -> tuple[float, bool]:
        """The mean loss, and whether any rank thinks a save due."""
        began = time.time()
        self.strike()
        inputs = torch.randn(32, 64)
        loss = (self.model(inputs) - inputs[:, :1]).square().mean()
        (gradient,) = torch.autograd.grad(loss, self.model.weight)
        time.sleep(self.plan["step"])
        shared = torch.cat([gradient.flatten(), torch.tensor([loss.item(), is_due])])
        distributed.all_reduce(shared, group=self.group)
        self.model.weight.data -= 0.005 * shared[:-2]
        self.state["ballast"][:: 1 << 16] += 1  # So that no checkpoint shares a blob with another.
        mean = shared[-2].item() / distributed.get_world_size()
        if self.rank == 0:
            self.note(step=step, began=began, launch=os.getpid(), is_sound=math.isfinite(mean))
        return mean, bool(shared[-1])


def with_epochal(training: Training) -> None:
    import epochal

    with epochal.init(policy={"last": 2}, save_every=training.plan["save_every"]) as run:
        restored = run.restore(training.state)
        for step in range(restored.step + 1 if restored else 1, sys.maxsize):
            run.log({"loss": training.step(step)[0]}, step)
            if run.should_save:
                run.save(training.state, step)


def with_torch_alone(training: Training) -> None:
    """It does by hand what it can: a timeout ends a hang, an exception ends a NaN, and a save is atomic."""
    training.group = distributed.new_group(timeout=timedelta(seconds=training.plan["stall"]))
    path, done = training.folder / "checkpoint.pt", 0
    if path.exists():
        saved = torch.load(path, weights_only=True)
        training.model.load_state_dict(saved["model"])
        training.state["ballast"], done = saved["ballast"], saved["step"]
    distributed.barrier()
    saved_at = time.monotonic()
    for step in range(done + 1, sys.maxsize):
        loss, is_due = training.step(step, time.monotonic() - saved_at >= training.plan["save_every"])
        if not math.isfinite(loss):
            raise FloatingPointError(f"The loss of step {step} is {loss}.")
        if is_due:
            if training.rank == 0:
                state = {"model": training.model.state_dict(), "ballast": training.state["ballast"], "step": step}
                torch.save(state, draft := path.with_suffix(".new"))
                draft.replace(path)
            saved_at = time.monotonic()


if __name__ == "__main__":
    (with_epochal if sys.argv[1] == "epochal" else with_torch_alone)(Training(Path(sys.argv[2])))
