"""Runs examples/fsdp.py, and has torch itself gather the state: as restored, and at the step KILL, where all die."""

import os
import runpy
import signal
from pathlib import Path

import torch
from torch.distributed.tensor import DTensor

from epochal import Run

watched = {}


def dump(name):
    tensors = dict(watched["model"].state_dict())
    for key, parameter in watched["model"].named_parameters():
        tensors |= {f"{key}/{kind}": one for kind, one in watched["optimizer"].state.get(parameter, {}).items()}
    tensors = {key: one.full_tensor() if isinstance(one, DTensor) else one for key, one in tensors.items()}
    if torch.distributed.get_rank() == 0:
        torch.save(tensors, name)


def restore(run, state, restore=Run.restore):
    watched.update(state)
    restored = restore(run, state)
    dump(f"restored-{restored and restored.step}.pt")
    return restored


def log(run, values, step, log=Run.log):
    if str(step) == os.environ.get("KILL"):
        dump("killed.pt")
        print("Waiting to be killed.", flush=True)
        signal.pause()
    log(run, values, step)


Run.restore, Run.log = restore, log
runpy.run_path(str(Path(__file__).parents[2] / "examples/fsdp.py"), run_name="__main__")
