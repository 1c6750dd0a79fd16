"""A launcher that sets the variables that torchrun does. Its ranks are forks of one process that has loaded torch."""

import json
import multiprocessing
import os
import runpy
import socket
import sys
import textwrap
from pathlib import Path

from safetensors.numpy import load_file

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

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["torch._dynamo", "epochal._tracking.start", "epochal_worker.recipes.classify"])


def _be_rank(argv, env, log):
    os.environ.clear()
    os.environ.update(env)
    os.chdir(log.parent)
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    runpy.run_path(str(FAULTS / "sitecustomize.py"))
    sys.modules["torch"].set_num_threads(1)
    sys.argv = argv
    runpy.run_path(argv[0], run_name="__main__")


class Launch:
    def __init__(self, argv, env, folder, size):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        env = env | {"WORLD_SIZE": str(size), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
        self._logs = [folder / f"{port}-{rank}.log" for rank in range(size)]
        self.ranks = []
        for rank, log in enumerate(self._logs):
            own = env | {"RANK": str(rank), "LOCAL_RANK": str(rank), "GLOO_SOCKET_IFNAME": "lo"}
            self.ranks.append(_forks.Process(target=_be_rank, args=([str(part) for part in argv], own, log)))
            self.ranks[-1].start()

    def wait(self, *codes):
        for rank in self.ranks:
            rank.join(100)
        assert [rank.exitcode for rank in self.ranks] == list(codes or [0] * len(self.ranks)), "\n".join(self.outputs)
        return self

    @property
    def outputs(self):
        return [log.read_text() for log in self._logs]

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
                rank.join()


def history(run, folder):
    """All that an undisturbed run and a resumed one must share."""
    names = [name for name in run.summary if name != "train/steps_per_second"]
    curves = {name: (series.steps.tolist(), series.values.tolist()) for name in names for series in [run.scalars(name)]}
    weights = load_file(run.checkpoint("latest").download(folder / run.id) / "model.safetensors")
    return curves, {name: array.tolist() for name, array in weights.items()}


def saved_steps(run):
    return sorted(checkpoint.step for checkpoint in (*run.checkpoints(), *run.checkpoints(pruned=True)))
