"""Starts ranks of examples/fsdp.py on their hosts, by forking, since importing torch is most of a rank's work.

Each line of input is a launch. The answers are its ranks' pids, and then their exit codes. A rank has torch itself
gather the state: as it was restored, and at the step KILL, where it waits to be killed.
"""

import ctypes
import gc
import json
import os
import runpy
import signal
import sys
from pathlib import Path

import torch
import torch._dynamo
import torch.distributed.fsdp
import torch.distributed.tensor.parallel
from torch.distributed.tensor import DTensor

watched = {}


def dump(name):
    tensors = dict(watched["model"].state_dict())
    for key, parameter in watched["model"].named_parameters():
        tensors |= {f"{key}/{kind}": one for kind, one in watched["optimizer"].state.get(parameter, {}).items()}
    tensors = {key: one.full_tensor() if isinstance(one, DTensor) else one for key, one in tensors.items()}
    if torch.distributed.get_rank() == 0:
        torch.save(tensors, name)


def run_rank(namespace, env, folder, output, argv):
    with Path("/run/netns", namespace).open() as there, Path(output).open("w") as file:
        assert ctypes.CDLL(None).setns(there.fileno(), 0) == 0
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.environ.update(env)
    os.chdir(folder)
    from epochal import Run

    def restore(run, state, restore=Run.restore):
        watched.update(state)
        restored = restore(run, state)
        dump(f"restored-{restored and restored.step}.pt")
        return restored

    def log(run, values, step, log=Run.log):
        if str(step) == os.environ.get("KILL"):
            dump("killed.pt")
            Path(f"waiting-{run.rank}").touch()
            signal.pause()
        log(run, values, step)

    Run.restore, Run.log, sys.argv = restore, log, argv
    runpy.run_path(argv[0], run_name="__main__")
    sys.exit()


gc.freeze()  # Or each rank would copy all of torch when it collects garbage.
for line in sys.stdin:
    pids = [os.fork() or run_rank(**rank) for rank in json.loads(line)]
    print(json.dumps(pids), flush=True)
    print(json.dumps([os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids]), flush=True)
