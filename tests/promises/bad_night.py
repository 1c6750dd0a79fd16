"""Fits a line on two ranks until the test has seen enough. The test asks for each fault with a file."""

import os
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist

import epochal

shared = Path(os.environ["SHARED"])


def is_asked(fault):
    if found := (shared / fault).exists():
        (shared / fault).unlink()
    return found


def next_batch(step):
    if run.rank == 1 and is_asked("hang"):
        threading.Event().wait()
    inputs = torch.randn(32, 4, generator=torch.Generator().manual_seed(2 * step + run.rank))
    targets = inputs @ torch.arange(4.0)
    return inputs, targets * (torch.nan if run.rank == 0 and is_asked("nan") else 1)


dist.init_process_group("gloo")
run = epochal.init(config={"lr": 0.2}, save_every=0.3, policy={"last": 2})
model = torch.nn.Linear(4, 1, bias=False)
together = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=run.config["lr"])
state = {"model": model, "optimizer": optimizer}
restored = run.restore(state)
step, enough = restored.step if restored else 0, torch.zeros(1)
while not enough:
    step += 1
    inputs, targets = next_batch(step)
    loss = (together(inputs).squeeze(1) - targets).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    run.log({"loss": loss, "lr": optimizer.param_groups[0]["lr"]}, step=step)
    dist.all_reduce(enough.add_(step > 60 and (shared / "enough").exists()))
    if run.should_save or enough:
        run.save(state, step=step)
    time.sleep(0.02)
dist.destroy_process_group()
