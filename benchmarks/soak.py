"""Kills jobs, the server and the worker at seeded random moments, then counts what was lost, doubled or leaked.

With `--nodes 2`, each job spans two hosts, which are also lost, cut off, and parted from each other. That needs root.
"""

import argparse
import random
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

import epochal
from benchmarks import soak_hosts, soak_job
from benchmarks.harness import Server, heading, installation, report, wait_for, worker
from epochal.protocol.nodes import UNREACHABLE

STEPS = 1000
LIVE_JOBS = 2


def kill_one(choice: random.Random, server: Server, hosts: soak_hosts.Hosts) -> str | None:
    of_hosts = ["lost host", "host cut off", "partition"] if len(hosts) > 1 else []
    fault = choice.choice(["job", "job", "server", "worker", *of_hosts])
    if fault in of_hosts:
        soak_hosts.disturb(fault, choice, hosts)
        return fault
    agents = [agent for _, agent in hosts]
    if fault == "job":
        with suppress(psutil.Error, IndexError):
            children = [child for own in agents for child in psutil.Process(own.process.pid).children(recursive=True)]
            choice.choice([child for child in children if soak_job.__file__ in child.cmdline()]).kill()
            return fault
        return None
    service = server if fault == "server" else choice.choice(agents) if of_hosts else agents[0]
    service.kill()
    time.sleep(choice.uniform(0, 0.5))
    service.start()
    return fault


@contextmanager
def one_host() -> Iterator[tuple[Server, soak_hosts.Hosts]]:
    with installation() as (server, folder), worker(folder, "--slots", LIVE_JOBS) as agent:
        wait_for(lambda: "waiting for jobs" in agent.log.read_text(), "the worker")
        yield server, [(None, agent)]


def audit(run: epochal.RunHandle) -> Counter[str]:
    """Compare a run with the same training done here, undisturbed."""
    state = soak_job.new_state(run.config["seed"])
    curves: dict[str, list[tuple[int, float]]] = {}
    weights = {}
    for step in range(1, STEPS + 1):
        for values, at in soak_job.train_step(state, step, STEPS):
            for name, value in values.items():
                curve = curves.setdefault(name, [])
                curve.append((len(curve) if at is None else at, value))
        if step % soak_job.BATCHES == 0:
            weights[step] = state["model"]["live"].tobytes()

    found: Counter[str] = Counter(unfinished=run.status != "finished", attempts=run.attempt)
    for name, curve in curves.items():
        scalars = run.scalars(name)
        stored = Counter(zip(scalars.steps.tolist(), scalars.values.tolist(), strict=True))
        found.update(
            points=len(curve), lost=(Counter(curve) - stored).total(), doubled=(stored - Counter(curve)).total()
        )

    intact = set()
    for checkpoint in run.checkpoints():
        loaded = soak_job.new_state(0)
        checkpoint.load(loaded)
        if loaded["model"]["live"].tobytes() == weights.get(checkpoint.step):
            intact.add(checkpoint.step)
    best = [step for step, _ in sorted(dict(curves["score"]).items(), key=lambda point: -point[1])[:3]]
    expected = {*best, STEPS - soak_job.BATCHES, STEPS}
    found.update(lost_best=len(expected - intact), extra=len(intact - expected))
    found.update(wrong_best=run.checkpoint("best").step != best[0])

    with TemporaryDirectory() as folder:
        files = {path.name: path.read_bytes() for path in run.download_files(folder).iterdir()}
    written = set(re.findall(r"Wrote (\S+)", "".join(run.logs())))  # Only on one node: a lost host takes its files.
    found.update(
        outputs=len(files), lost_outputs=len(written - files.keys()) + (files.get("model.bin") != weights[STEPS])
    )
    return found


def leaked_blobs(server: Server, runs: list[epochal.RunHandle]) -> int:
    """Files in the store that are not a piece of any kept checkpoint or output, once the collector has had its time."""
    kept = b""
    with TemporaryDirectory() as folder:
        for checkpoint in (checkpoint for run in runs for checkpoint in run.checkpoints()):
            kept += b"".join(path.read_bytes() for path in checkpoint.download(Path(folder, checkpoint.id)).iterdir())
        for run in runs:
            kept += b"".join(path.read_bytes() for path in run.download_files(Path(folder, run.id)).iterdir())
    time.sleep(15)
    return sum(path.read_bytes() not in kept for path in (server.data / "blobs").rglob("*") if path.is_file())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--nodes", type=int, choices=(1, 2), default=1)
    args = parser.parse_args()
    is_spread = args.nodes > 1
    # torchrun takes seconds to start, and a long partition before a job has started counts as its failure.
    launcher, pause, retries = ("torchrun", 20, 20) if is_spread else ("python", 2.5, 0)
    choice = random.Random(args.seed)
    kills: Counter[str] = Counter()
    runs: list[epochal.RunHandle] = []
    started = time.monotonic()

    with soak_hosts.cluster() if is_spread else one_host() as (server, hosts):
        client = epochal.Client(patience=120)
        while kills.total() < args.kills:
            if time.monotonic() - started > 120 + 12 * pause * args.kills:
                raise TimeoutError("The soak makes no progress.")
            while sum(run.status in ("queued", "running") for run in client.runs()) < LIVE_JOBS:
                config = {"seed": args.seed * 10_000 + len(runs), "steps": STEPS}
                command = [launcher, soak_job.__file__]
                runs.append(client.submit(command=command, config=config, nodes=args.nodes, retries=retries))
            # Kills come in bursts, so that some land on a start, a restore or a takeover.
            for _ in range(min(choice.choice([1, 1, 2, 3]), args.kills - kills.total())):
                time.sleep(choice.uniform(0.05, pause))
                kills.update(filter(None, [kill_one(choice, server, hosts)]))

        total: Counter[str] = Counter()
        for run in runs:
            total.update(audit(run.wait(600)))
        attempts = [attempt for run in runs for attempt in run.attempts()]
        ends = Counter(attempt["cause"] or "finished" for attempt in attempts)
        blamed = [attempt for attempt in attempts if attempt["outcome"] == "failed" and attempt["cause"] != UNREACHABLE]
        for attempt in blamed:
            print(attempt["error"], file=sys.stderr)
        leaked = leaked_blobs(server, runs)
        fsck = subprocess.run([sys.executable, "-m", "epochal", "fsck", "--data", server.data], capture_output=True)

    heading()
    report("Kills", ", ".join(f"{target}: {count}" for target, count in sorted(kills.items())))
    report(
        "Work",
        f"{len(runs)} jobs, {total['attempts']} attempts, {total['points']:,} points, {total['outputs']} outputs",
    )
    report("Ends of attempts", ", ".join(f"{cause}: {count}" for cause, count in ends.most_common()))
    report("Checkpoints kept in doubt", str(total["extra"]))
    counts = {
        "Lost points": total["lost"],
        "Doubled or wrong points": total["doubled"],
        "Lost best or last checkpoints": total["lost_best"],
        "Leaked blobs": leaked,
        "Jobs that did not finish": total["unfinished"],
        "Faults that were blamed on the job": len(blamed),
        "Jobs whose `best` is not their best": total["wrong_best"],
        "Lost outputs": total["lost_outputs"],
        "Exit code of `epochal fsck`": fsck.returncode,
    }
    for name, count in counts.items():
        report(name, str(int(count)), "0", count == 0)
    sys.exit(any(counts.values()))


if __name__ == "__main__":
    main()
