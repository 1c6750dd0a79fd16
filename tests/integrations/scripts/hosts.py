"""Makes this process a host of its own, whose folder is the only one that it can see."""

import os
import socket
import sys
from contextlib import nullcontext
from pathlib import Path

import torch
from faults import SETTINGS
from torch.distributed.fsdp import _optim_utils
from torch.distributed.fsdp._flat_param import FlatParamHandle

HERE = Path.cwd()
_OTHERS = tuple(f"{path}{os.sep}" for path in HERE.parent.glob("host-*") if path != HERE)


def _refuse(event, arguments):
    if event in ("open", "os.mkdir", "os.scandir", "os.listdir") and f"{arguments[0]}{os.sep}".startswith(_OTHERS):
        raise FileNotFoundError(f"{arguments[0]} is on another host")


sys.addaudithook(_refuse)
socket.gethostname = lambda: HERE.name
# For a full state dict, FSDP 1 moves tensors to the CPU and then reuses the originals, which here are the same memory.
FlatParamHandle.to_cpu = lambda self: nullcontext()
_unflatten = _optim_utils._unflatten_orig_param_states
_optim_utils._unflatten_orig_param_states = lambda *arguments: _unflatten(*arguments[:-1], False)


def keep(state):
    """Each rank's view of the weights, for the test to compare."""
    whole = {name: value.full_tensor() if hasattr(value, "full_tensor") else value for name, value in state.items()}
    torch.save({name: value.tolist() for name, value in whole.items()}, f"final-{os.environ['RANK']}.pt")


def spoil(step, parameters):
    """At the step `nan`, the last rank's weights turn to NaN."""
    if step == SETTINGS.get("nan") and torch.distributed.get_rank() == torch.distributed.get_world_size() - 1:
        for parameter in parameters:
            (parameter.data.to_local() if hasattr(parameter, "to_local") else parameter.data).fill_(torch.nan)


def import_deepspeed():
    """Its collectives over shared memory would have to be compiled, and gloo has them all."""
    os.environ["DS_ACCELERATOR"] = "cpu"
    import deepspeed.comm.torch

    deepspeed.comm.torch.build_shm_op = lambda: None
    return deepspeed
