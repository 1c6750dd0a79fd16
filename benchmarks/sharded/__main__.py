import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil

import epochal
from benchmarks import sharded
from benchmarks.harness import MB, Growth, Server, free_port, heading, installation, report

Figures = dict[str, list[float]]
_COMPARED = (
    ("`save` blocks", "blocked", "blocked", "`dcp.async_save`", 0.5),
    ("From `save` until committed", "committed", "committed", "`dcp.save`", 1.5),
    ("`restore` from the server", "restore", "restore", "`dcp.load`", 2),
    ("`restore` on the host that saved", "restore here", "restore", "`dcp.load`", 1.2),
)


def launch(tool: str, folder: Path, gib: float, ranks: int, rounds: int) -> Figures:
    """Each round's figures are those of its worst rank."""
    world = {"WORLD_SIZE": str(ranks), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    variables = {**os.environ, **world, "LOCAL_WORLD_SIZE": str(ranks), "GLOO_SOCKET_IFNAME": "lo"}
    variables["OMP_NUM_THREADS"] = str(max(1, (os.cpu_count() or 1) // ranks))
    command = [sys.executable, "-m", "benchmarks.sharded.rank", tool, str(folder), str(gib), str(rounds)]
    started = [
        subprocess.Popen(command, env=variables | {"RANK": str(rank), "LOCAL_RANK": str(rank)}) for rank in range(ranks)
    ]
    assert [process.wait() for process in started] == [0] * ranks
    found: list[Figures] = [json.loads((folder / f"{tool}-{rank}.json").read_text()) for rank in range(ranks)]
    return {name: [max(own) for own in zip(*(own[name] for own in found), strict=True)] for name in found[0]}


def beside_dcp(gib: float, ranks: int, rounds: int) -> None:
    with installation() as (server, folder):
        theirs = launch("dcp", folder, gib, ranks, rounds)
        with Growth(server.process.pid) as on_server:
            ours = launch("epochal", folder, gib, ranks, rounds)
    setting = f"{gib:g} GiB, {ranks} {'rank' if ranks == 1 else 'ranks'}"
    for work, own, their, peer, target in _COMPARED:
        seconds, peers = statistics.median(ours[own]), statistics.median(theirs[their])
        result = (
            f"{seconds:.2f} s, {seconds / peers:.2f} of {peer}'s {peers:.2f} s;"
            f" the first {ours[own][0]:.2f} s and {theirs[their][0]:.2f} s"
        )
        report(f"{work}, {setting}", result, f"at most {target}", seconds <= target * peers)
    share = ours["memory"][0] / ours["shard"][0]
    result = f"{share:.2f} times its shard; the server +{on_server.bytes / MB:.0f} MB"
    report(f"Extra memory on a rank, {setting}", result, "at most 1.2", share <= 1.2)


@contextmanager
def on_s3(env: Mapping[str, str]) -> Iterator[Server]:
    with importlib.import_module("tests.support.minio").Minio() as minio:
        store = minio.new_store()
        with installation({"EPOCHAL_STORE": store.url, **store.env, **env}) as (server, _):
            yield server


def server_seconds(gib: float, is_direct: bool) -> float:
    """The server's processor time for each GiB that is saved and restored, less what it takes when idle."""
    generator = np.random.default_rng(0)
    state = {"layers": [generator.integers(2**60, size=2**22) for _ in range(int(gib * 32))]}
    os.environ["EPOCHAL_COPIES_BYTES"] = "0"
    with on_s3({"EPOCHAL_DIRECT_TRANSFERS": str(is_direct)}) as server, epochal.init(policy={"last": 2}) as run:

        def used() -> np.ndarray:
            return np.array([sum(psutil.Process(server.process.pid).cpu_times()[:2]), time.perf_counter()])

        warm = {"layers": [np.arange(2**22)]}  # The server imports and compiles on its first use of each route.
        run.save(warm, 0)
        run.restore(warm)
        began = used()
        time.sleep(10)
        rested = used()
        run.save(state, 1)
        run.restore(state)
        idle, busy = rested - began, used() - rested
    del os.environ["EPOCHAL_COPIES_BYTES"]
    return float(busy[0] - idle[0] / idle[1] * busy[1]) / gib


def direct_transfers(gib: float) -> None:
    direct, relayed = server_seconds(gib, True), server_seconds(gib, False)
    result = f"{direct:.3f} s, {direct / relayed:.3f} of {relayed:.2f} s through the server"
    report(f"Server's processor for each GiB on S3, {gib:g} GiB", result, "at most 0.05", direct <= relayed / 20)


def main() -> None:
    parser = argparse.ArgumentParser(description=sharded.__doc__)
    parser.add_argument("--gib", type=float, nargs="+", default=[1, 8])
    parser.add_argument("--ranks", type=int, nargs="*", default=[1, 2])
    parser.add_argument("--rounds", type=int, help="By default 5, and 3 above 1 GiB.")
    parser.add_argument("--only", choices=["dcp", "s3"])
    args = parser.parse_args()
    heading()
    for gib in args.gib:
        for ranks in () if args.only == "s3" else args.ranks:
            beside_dcp(gib, ranks, args.rounds or (5 if gib <= 1 else 3))
        if args.only != "dcp":
            direct_transfers(gib)


main()
