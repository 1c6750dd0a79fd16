"""The same seeded faults against an Epochal job, and against `torchrun --max-restarts` with `torch.save`."""

import argparse
import json
import random
import shutil
import statistics
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import epochal
from benchmarks.goodput.record import Record
from benchmarks.harness import Service, heading, installation, report, wait_for, worker

KINDS = ("kill", "hang", "nan")
_SCRIPT = Path(__file__).with_name("train.py")
_FLAGS = ["--standalone", "--nproc-per-node=2"]
_DAY = 86400
_GOODPUT = 0.9
_MOST_ADDED_SECONDS = 1


def draw_faults(args: argparse.Namespace) -> list[dict[str, Any]]:
    """The times are a Poisson process's, given their number. The kinds take turns, so that each is measured."""
    chance, count = random.Random(args.seed), round(args.seconds / args.fault_every)
    kinds = [args.kinds[number % len(args.kinds)] for number in range(count)]
    chance.shuffle(kinds)
    times = sorted(chance.uniform(0, args.seconds) for _ in kinds)
    return [{"kind": kind, "at": at, "rank": chance.randrange(2)} for kind, at in zip(kinds, times, strict=True)]


def prepare(folder: Path, args: argparse.Namespace, faults: Sequence[dict[str, Any]]) -> float:
    """Returns when the training begins, which is now."""
    folder.mkdir()
    settings = {name: getattr(args, name) for name in ("step", "save_every", "stall", "mebibytes")}
    (folder / "plan.json").write_text(json.dumps(settings | {"faults": faults, "began": (began := time.time())}))
    return began


def by_torchrun(folder: Path, restarts: int) -> Service:
    torchrun = Path(sys.executable).with_name("torchrun")
    command = [torchrun, *_FLAGS, f"--max-restarts={restarts}", _SCRIPT, "torch", folder]
    return Service(command, folder / "output.log", {"OMP_NUM_THREADS": "1"})


def as_a_job(folder: Path, args: argparse.Namespace, restarts: int) -> epochal.RunHandle:
    (code := folder / "code").mkdir()
    shutil.copy(_SCRIPT, code)
    command = ["torchrun", *_FLAGS, "train.py", "epochal", str(folder)]
    healing: dict[str, Any] = {"stall": args.stall, "on_nan": "rollback", "rollbacks": restarts, "retries": restarts}
    return epochal.Client().submit(command=command, code=code, **healing)


def await_recovery(folder: Path, faults: int, run: epochal.RunHandle | None = None) -> Record:
    def recovered() -> Record | None:
        if run and run.status not in ("queued", "running"):
            raise RuntimeError(f"The job is {run.status}: {run.details()['error']}")
        record = Record(folder)
        return record if record.steps and len(record.faults()) >= faults else None

    return wait_for(recovered, f"the training in {folder} to recover", 300, interval=0.5)


def measure_restart(root: Path, args: argparse.Namespace) -> None:
    """One thing runs at a time here, since starting is all processor time."""
    own = []
    for number in range(args.kills):
        began = prepare(folder := root / f"start-{number}", args, [])
        with by_torchrun(folder, 0):
            own.append(await_recovery(folder, 0).steps[0]["began"] - began)
    at = 1.5 * args.save_every + 1
    kills = [{"kind": "kill", "attempt": str(n + 1), "at": at, "rank": n % 2} for n in range(args.kills)]
    prepare(folder := root / "kills", args, kills)
    run = as_a_job(folder, args, args.kills)
    downtimes = [fault.downtime for fault in await_recovery(folder, args.kills, run).faults()]
    run.cancel().wait(120)
    start, restart = statistics.median(own), statistics.median(downtimes)
    report(
        f"From a kill to the first new step, median of {args.kills}",
        f"{restart:.2f} s, against {start:.2f} s for the script's own start: {restart - start:+.2f} s",
        f"at most {_MOST_ADDED_SECONDS} s more",
        restart - start <= _MOST_ADDED_SECONDS,
    )


def measure_goodput(root: Path, args: argparse.Namespace) -> None:
    faults, job, plain = draw_faults(args), root / "job", root / "plain"
    began = [prepare(folder, args, faults) for folder in (job, plain)]
    run = as_a_job(job, args, len(faults))
    with by_torchrun(plain, 10 * len(faults)):
        time.sleep(args.seconds)
        ours, own_figure = await_recovery(job, len(faults), run), run.timeline()["goodput"]
        theirs = await_recovery(plain, len(faults))
    run.cancel().wait(120)

    def both(figures: Sequence[str]) -> str:
        return f"Epochal {figures[0]}, torchrun {figures[1]}"

    records = ours, theirs
    goodputs = [record.goodput(start) for record, start in zip(records, began, strict=True)]
    work = f"Goodput with {len(faults)} faults in {args.seconds:g} s, saving every {args.save_every:g} s"
    report(work, both([f"{goodput:.1%}" for goodput in goodputs]), f"{_GOODPUT:.0%}", goodputs[0] >= _GOODPUT)
    report("The same, as the run's page gives it", f"{own_figure:.1%}")
    for kind in sorted({fault["kind"] for fault in faults}, key=KINDS.index):
        costs = []
        for record in records:
            found = [fault for fault in record.faults() if fault.kind == kind]
            cost, downtime = statistics.mean(f.cost for f in found), statistics.mean(f.downtime for f in found)
            costs.append(f"{cost:.1f} s ({downtime:.1f} s until it trains again)")
        report(f"What a {kind.replace('nan', 'NaN')} costs, mean of {len(found)}", both(costs))
    report("Time in steps between the faults", both([f"{record.between_faults():.2%}" for record in records]))
    daily = [r.between_faults() * (1 - statistics.mean(fault.cost for fault in r.faults()) / _DAY) for r in records]
    report("Estimate from those costs: goodput at one fault a day", both([f"{share:.2%}" for share in daily]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--seconds", type=float, default=720, help="of both trainings, side by side; 0 skips them")
    parser.add_argument("--fault-every", type=float, default=120, help="seconds, on average")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS, help="of faults")
    parser.add_argument("--seed", type=int, default=0, help="of the faults")
    parser.add_argument("--step", type=float, default=0.25, help="seconds that a step sleeps")
    parser.add_argument("--save-every", type=float, default=2, help="seconds")
    parser.add_argument("--stall", type=float, default=5, help="seconds: --stall, and the process group's timeout")
    parser.add_argument("--mebibytes", type=int, default=16, help="of a checkpoint")
    parser.add_argument("--kills", type=int, default=4, help="to time a restart by, beforehand; 0 skips that")
    args = parser.parse_args()
    if args.seconds and not draw_faults(args):
        parser.error("--seconds is too short for one fault. Lower --fault-every.")
    heading()
    with installation() as (_, root), worker(root) as own:
        wait_for(lambda: "is waiting for jobs" in own.log.read_text(), "the worker")
        if args.kills:
            measure_restart(root, args)
        if args.seconds:
            measure_goodput(root, args)


if __name__ == "__main__":
    main()
