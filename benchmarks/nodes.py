"""From submission to the first collective on two nodes, beside two torchruns that are started by hand."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import epochal
from benchmarks.harness import free_port, heading, installation, report, wait_for, worker

_SCRIPT = """
import os, sys, time, torch
torch.distributed.init_process_group("gloo")
torch.distributed.all_reduce(torch.ones(1))
if os.environ["RANK"] == "0":
    with open(sys.argv[1], "w") as file:
        file.write(str(time.time()))
torch.distributed.destroy_process_group()
"""
_MOST_SECONDS = 2


def by_hand(code: Path, mark: Path) -> None:
    flags = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    variables = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    torchrun = str(Path(sys.executable).with_name("torchrun"))
    commands = [[torchrun, *flags, f"--node-rank={node}", "train.py", str(mark)] for node in (0, 1)]
    nodes = [subprocess.Popen(command, cwd=code, env=variables) for command in commands]
    assert [node.wait(300) for node in nodes] == [0, 0]


def as_a_job(code: Path, mark: Path) -> None:
    run = epochal.Client().submit(command=["torchrun", "train.py", str(mark)], code=code, nodes=2)
    assert run.wait(300).status == "finished", run.details()["error"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    args = parser.parse_args()
    heading()
    with installation() as (_, folder):
        code, mark, first, second = (folder / name for name in ("code", "mark", "first", "second"))
        for path in (code, first, second):
            path.mkdir()
        (code / "train.py").write_text(_SCRIPT)
        seconds: dict[object, list[float]] = {by_hand: [], as_a_job: []}
        with worker(first) as one, worker(second) as other:
            wait_for(lambda: all("is waiting for jobs" in own.log.read_text() for own in (one, other)), "the workers")
            for start in (by_hand, as_a_job) * args.repeats:
                began = time.time()
                start(code, mark)
                seconds[start].append(float(mark.read_text()) - began)
    hand, job = (statistics.median(found) for found in seconds.values())
    report(
        "From submission to the first collective on two nodes",
        f"{job:.2f} s, against {hand:.2f} s by hand: {job - hand:+.2f} s",
        f"at most {_MOST_SECONDS} s more",
        job - hand <= _MOST_SECONDS,
    )


if __name__ == "__main__":
    main()
