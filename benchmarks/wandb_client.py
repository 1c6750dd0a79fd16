"""`epochal.integrations.wandb` beside W&B's own client in offline mode, through the same calls."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from benchmarks.harness import heading, installation, report

_ROUNDS = 5
_EMPTY = """
import json, time
start = time.perf_counter()
{imports}
wandb.init(project="empty")
wandb.finish()
print(json.dumps([time.perf_counter() - start]))
"""
_LOGGING = """
import json, random, time
{imports}
rows = [{{f"train/value{{i}}": random.random() for i in range(10)}} for _ in range(1000)] * {thousands}
means = []
for with_step in (False, True):
    wandb.init(project="logging")
    start = time.perf_counter()
    for step, row in enumerate(rows):
        wandb.log(row, step=step if with_step else None)
    means.append((time.perf_counter() - start) / len(rows))
    wandb.finish()
print(json.dumps(means))
"""
_THEIRS, _OURS = "import wandb", "from epochal.integrations import wandb"


def _run(source: str, folder: Path, variables: Mapping[str, str]) -> list[float]:
    command, env = [sys.executable, "-c", source], {**os.environ, **variables}
    done = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True, check=True)
    return list(json.loads(done.stdout.splitlines()[-1]))


def main() -> None:
    heading()
    with installation() as (_, folder):
        real = {f"WANDB_{name}DIR": str(folder) for name in ("", "CONFIG_", "CACHE_", "DATA_")}
        real |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_BASE_URL": "http://127.0.0.1:9"}
        modes = {"online": {"WANDB_MODE": "online"}, "offline": {"WANDB_MODE": "offline"}}

        # The means take in what the background threads cost the loop, so Epochal's loop must outlast their ticks.
        rounds = [
            (
                _run(_LOGGING.format(imports=_THEIRS, thousands=2), folder, real),
                _run(_LOGGING.format(imports=_OURS, thousands=100), folder, modes["online"]),
            )
            for _ in range(3)
        ]
        for number, call in enumerate(("`log` of ten values", "The same with `step=`")):
            theirs, ours = (statistics.median(one[side][number] for one in rounds) * 1e6 for side in (0, 1))
            result = f"{ours:.1f} µs, {theirs / ours:.0f} times faster than W&B's {theirs:.0f} µs"
            report(f"{call}, mean", result, "20 times", theirs / ours >= 20)

        sides = {"W&B": (_THEIRS, real), **{mode: (_OURS, variables) for mode, variables in modes.items()}}
        seconds: dict[str, list[float]] = {side: [] for side in sides}
        for _ in range(_ROUNDS):
            for side, (imports, variables) in sides.items():
                seconds[side] += _run(_EMPTY.format(imports=imports), folder, variables)
        theirs = statistics.median(seconds["W&B"])
        for mode in modes:
            ours = statistics.median(seconds[mode])
            work = f"An empty run from import to `finish`, {mode}"
            report(work, f"{ours:.2f} s; W&B {theirs:.2f} s", "no longer", ours <= theirs)


if __name__ == "__main__":
    main()
