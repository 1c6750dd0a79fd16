"""The command lines of sbatch and srun. Pure."""

import math
import re
import shlex
from collections.abc import Sequence

from epochal import UsageError

_EXIT_SECONDS = 10
_LONGEST_WARNING_SECONDS = 65535
_GPUS = "{gpus}"
_OURS = ("--job-name", "-J", "--output", "-o", "--error", "-e", "--chdir", "-D", "--signal")
_UNWATCHABLE = ("--array", "-a", "--wrap", "--wait", "-W", "--test-only", "--clusters", "-M", "--quiet", "-Q")


def parse(texts: Sequence[str]) -> list[str]:
    """The words of each `--sbatch`."""
    try:
        words = [word for text in texts for word in shlex.split(text)]
    except ValueError as error:
        raise UsageError(f"--sbatch cannot be split into words: {error}. Quote it as for a shell.") from None
    if words and not words[0].startswith("-"):
        raise UsageError(f"--sbatch takes options, such as --partition=gpu, and {words[0]!r} is none.")
    for word in words:
        flag = word.partition("=")[0] if word.startswith("--") else word[:2]
        if flag in _OURS + _UNWATCHABLE:
            why = "sets it itself" if flag in _OURS else "could not follow such a job"
            raise UsageError(f"--sbatch cannot have {flag}, because Epochal {why}. Leave it out.")
        if _GPUS in word and not word.startswith("--"):
            raise UsageError(f"In --sbatch, write {word!r} as one word with its option, as in --gres=gpu:{_GPUS}.")
    return words


def warning_seconds(grace: float) -> int:
    """How long before the time limit a job is told to stop."""
    return min(math.ceil(grace) + _EXIT_SECONDS, _LONGEST_WARNING_SECONDS)


def for_job(own: Sequence[str], gpus: int, grace: float, nodes: int = 1) -> list[str]:
    """`gpus` is for each node. Of two options that clash, sbatch takes the later."""
    asks_for_gpus = any(_GPUS in word for word in own)
    if nodes > 1:
        for_each = [re.sub(rf"^--gpus=(?=.*{_GPUS})", "--gpus-per-node=", word) for word in own]
        own = ["--ntasks-per-node=1", *for_each, f"--nodes={nodes}"]
    return [
        *(["--nodes=1"] if nodes == 1 else []),
        *(word.replace(_GPUS, str(gpus)) for word in own if gpus or _GPUS not in word),
        *([f"--gres=gpu:{gpus}"] if gpus and not asks_for_gpus else []),
        f"--signal=B:USR1@{warning_seconds(grace)}",
    ]


def for_supervisors(nodes: int) -> list[str]:
    """Of srun, whatever the cluster's defaults. A supervisor exits with 0 unless it is killed or cannot start."""
    one_each = [f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1"]
    return [*one_each, "--whole", "--cpu-bind=none", "--mpi=none", "--export=ALL", "--wait=0", "--kill-on-bad-exit=1"]
