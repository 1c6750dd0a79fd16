"""A launcher that sets the variables that torchrun does."""

import json
import os
import sys
import textwrap
from pathlib import Path

from safetensors.numpy import load_file

from tests.support.ports import free_port
from tests.support.processes import Process

FAULTS = Path(__file__).with_name("faults")
PRELUDE = """
import json, os, random, signal, socket, time, numpy, torch, epochal
from pathlib import Path
from tests.support.waiting import wait_for
rank, ID = int(os.environ["RANK"]), os.environ["RUN"]
def say(*values):
    print("SAID", json.dumps(values), flush=True)
def caught(action):
    try:
        action()
    except epochal.EpochalError as error:
        return f"{type(error).__name__}: {error}"
"""

# A `sitecustomize` on the path would hide the one that preloads torch, so the rank runs it by hand.
RANK = f"""
import runpy, sys, torch
sys.path.append({str(Path(__file__).parents[2])!r})
runpy.run_path({str(FAULTS / "sitecustomize.py")!r})
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def path_with(folder):
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


class Launch:
    def __init__(self, argv, env, folder, size):
        port = free_port()
        env = env | {"WORLD_SIZE": str(size), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
        self.ranks = []
        for rank in range(size):
            own = env | {"RANK": str(rank), "LOCAL_RANK": str(rank), "GLOO_SOCKET_IFNAME": "lo"}
            log = folder / f"{port}-{rank}.log"
            self.ranks.append(Process([sys.executable, "-c", RANK, *argv], own, log, cwd=folder).start())

    def wait(self, *codes):
        assert [rank.wait() for rank in self.ranks] == list(codes or [0] * len(self.ranks)), "\n".join(self.outputs)
        return self

    @property
    def outputs(self):
        return [rank.output for rank in self.ranks]

    @property
    def said(self):
        lines = [text.splitlines() for text in self.outputs]
        return [[json.loads(line[5:]) for line in own if line.startswith("SAID ")] for own in lines]


class Launcher:
    def __init__(self, env, folder):
        self.env, self._folder, self._launches = env, folder, []

    def command(self, *argv, size=2, **env):
        self._launches.append(Launch(argv, self.env | env, self._folder, size))
        return self._launches[-1]

    def script(self, source, **options):
        path = self._folder / f"script{len(self._launches)}.py"
        path.write_text(PRELUDE + textwrap.dedent(source))
        return self.command(path, **options)

    def close(self):
        for launch in self._launches:
            for rank in launch.ranks:
                rank.kill()


def history(run, folder):
    """All that an undisturbed run and a resumed one must share."""
    names = [name for name in run.summary if name != "train/steps_per_second"]
    curves = {name: (series.steps.tolist(), series.values.tolist()) for name in names for series in [run.scalars(name)]}
    weights = load_file(run.checkpoint("latest").download(folder / run.id) / "model.safetensors")
    return curves, {name: array.tolist() for name, array in weights.items()}


def saved_steps(run):
    return sorted(checkpoint.step for checkpoint in (*run.checkpoints(), *run.checkpoints(pruned=True)))
