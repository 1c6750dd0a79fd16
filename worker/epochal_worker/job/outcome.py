"""What to report when a job's process has ended."""

import logging
import re
import signal
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from epochal import EpochalError
from epochal.internal import valid_text, write_atomically
from epochal.protocol.nodes import PEER_FAILED, PEER_STOPPED, UNREACHABLE
from epochal.protocol.runs import FinishAttempt, Outcome, shorten_error
from epochal_worker.job import failures

StopReason = Literal[
    "cancelled", "timeout", "worker_stopped", "fenced", "time_limit", "preempted", "revoked",
    "peer_stopped", "unreachable", "apart", "diverged", "stalled",
]  # fmt: skip

_OUT_OF_MEMORY = re.compile(r"MemoryError|out of memory|can't allocate memory|std::bad_alloc", re.IGNORECASE)
# torchrun exits with 1 whatever happened. Its last words name its own signal, or that of the rank that ended first.
_TORCHRUN_SIGNAL = re.compile(
    r"(?:\.SignalException: Process \d+ got signal: (15)|: Signal (9|15) \(SIG\w+\) received by PID \d+\s+=+)\s*\Z"
)
_ERROR_CHARS = 4000
_STOPS: dict[StopReason, tuple[Outcome, str, str | None]] = {
    "cancelled": ("cancelled", "cancelled", None),
    "timeout": ("cancelled", "timeout", "It reached its timeout, and was stopped."),
    "fenced": ("interrupted", "replaced", "The run went on without it."),
    "time_limit": ("interrupted", "time_limit", "It reached Slurm's time limit."),
    "preempted": ("interrupted", "preempted", "Slurm stopped it."),
    "diverged": ("interrupted", "diverged", "It diverged, and was stopped."),
    "stalled": ("interrupted", "stalled", "It made no progress, and was stopped."),
    "revoked": ("interrupted", "worker_stopped", "The server no longer took its token, so it was stopped."),
    "worker_stopped": ("interrupted", "worker_stopped", "Its worker stopped."),
    "peer_stopped": ("interrupted", PEER_STOPPED, "It was stopped, because another node had ended."),
    "unreachable": ("interrupted", UNREACHABLE, "It could not reach another node."),
    "apart": (
        "failed",
        "setup",
        "torchrun was started for one node, so each would train a copy of its own. Leave out --standalone and --nnodes."
        " If that is meant, set PET_NNODES=1 for the job.",
    ),
}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class NodeEnding:
    """What else is known of one of several nodes."""

    node: int
    has_started: bool = True
    output: str = ""
    """What it printed in its last minute, before any signal from the worker."""
    errors: Mapping[int, str] = field(default_factory=dict)
    """The exceptions with which its ranks left the run."""
    trouble: str | None = None
    """Which other node it did not reach at the end."""


@dataclass(frozen=True)
class Ending:
    exit_code: int | None
    """Negative for a signal. None if the job was killed from the worker's side, or with it."""
    told: StopReason | None = None
    stopped_itself: bool = False
    """The script saw `should_stop`, for a signal from outside."""
    kernel_killed: bool = False
    """The kernel killed some process for lack of memory while the job ran."""
    output: str = ""
    """The end of what it printed."""
    error: str = ""
    """The exception with which a script that uses the SDK ended."""
    among: NodeEnding | None = None


def classify(ending: Ending) -> FinishAttempt:
    report = _classify_alone(ending)
    if ending.among is None:
        return report
    return report.model_copy(update={"node": ending.among.node, **_among_nodes(ending, ending.among, report)})


def _among_nodes(ending: Ending, among: NodeEnding, alone: FinishAttempt) -> dict[str, object]:
    """What is different for one of several nodes, whose end may only follow from another's."""
    if ending.told == "unreachable":
        return {"outcome": "interrupted" if among.has_started else "failed", "error": among.trouble or alone.error}
    if alone.outcome == "finished" or ending.told not in (None, "peer_stopped"):
        return {}
    failure = failures.first(among.output, among.errors, None if ending.told else ending.exit_code)
    if failure is None or (ending.told and (failure.follows or not failure.text)):
        return {}
    if alone.outcome != "failed" and not ending.told:
        return {"rank": failure.rank}
    if failure.follows and among.trouble:
        return {"outcome": "interrupted", "cause": UNREACHABLE, "error": among.trouble}
    found: dict[str, object] = {"rank": failure.rank}
    if failure.text and (ending.told or ending.exit_code == 1):
        # An exception exits with 1, also where the worker's signal came first.
        is_memory = _OUT_OF_MEMORY.search(_last_words(failure.text, is_whole=True)[1])
        cause = "out_of_memory" if is_memory else "exit_code"
        found |= {"outcome": "failed", "cause": cause, "exit_code": 1, "error": _clean(failure.text)}
    return found | ({"cause": PEER_FAILED} if failure.follows else {})


def _clean(text: str) -> str:
    return shorten_error(valid_text(text).replace("\0", " ").strip())


def _classify_alone(ending: Ending) -> FinishAttempt:
    code = ending.exit_code

    def report(outcome: Outcome, cause: str, error: str | None) -> FinishAttempt:
        return FinishAttempt(outcome=outcome, cause=cause, exit_code=code, error=error)

    if ending.told:
        return report(*_STOPS[ending.told])
    if code is None:
        return report("interrupted", "worker_died", "Its worker was killed.")
    if code == 0 and not ending.stopped_itself:
        return FinishAttempt(outcome="finished", exit_code=0)
    ended_by = _ending_signal(code, ending.output)
    if ended_by == signal.SIGKILL:
        if ending.kernel_killed:
            return report("failed", "out_of_memory", "The kernel killed it: the host ran out of memory.")
        return report("interrupted", "killed", "It was killed with SIGKILL.")
    if code == 0 or ended_by == signal.SIGTERM:
        return report("interrupted", "preempted", "It was stopped by a signal from outside Epochal.")

    output, last_words = _last_words(ending.output.replace("\0", " ").strip())
    # An exception that the output does not show is an earlier command's.
    if code == 1 and ending.error.strip() and ending.error.strip().splitlines()[-1][-200:] in ending.output:
        output, last_words = ending.error, _last_words(ending.error, is_whole=True)[1]
    elif code < 0:  # An exception is no signal, so a traceback before it was handled.
        last_words = "\n".join(
            line for line in ending.output.splitlines()[-3:] if "what():" in line or "bad_alloc" in line
        )
    if _OUT_OF_MEMORY.search(last_words):
        return report("failed", "out_of_memory", output)
    if code < 0:
        return report("failed", "signal", f"{output}\nIt died of signal {-code} ({signal.strsignal(-code)}).".strip())
    return report("failed", "exit_code", output or f"It exited with code {code}.")


def _last_words(output: str, is_whole: bool = False) -> tuple[str, str]:
    """What to show, from its last traceback on if it ends with one, and the part that names the cause."""
    lines = output.splitlines()
    starts = [index for index, line in enumerate(lines) if line.endswith("Traceback (most recent call last):")]
    own = [start for start in starts if not any("ChildFailedError" in line for line in lines[start:][:40])] or starts
    tail = output[-_ERROR_CHARS:]
    if own:
        start = own[-1]
        margin = lines[start].index("Traceback")  # torchrun puts the rank before each line.
        named = next((i for i in range(start + 1, len(lines)) if not lines[i][margin:].startswith(" ")), start)
        rest = "\n".join(lines[start:])
        # A script may print a traceback and go on, until something else ends it.
        if is_whole or len(lines) - named <= 10 or own != starts or lines[named + 1][margin:].startswith(("\t", " ")):
            shown = tail if len(rest) <= _ERROR_CHARS else shorten_error(rest)
            return shown, lines[named]
    return tail, "\n".join(lines[-3:])


def names_a_killed_rank(output: str) -> bool:
    """Whether it ends with all of torchrun's report of a rank that got SIGKILL."""
    return _ending_signal(1, output[-_ERROR_CHARS:]) == signal.SIGKILL


def _ending_signal(code: int, output: str) -> int | None:
    if code == 1 and (said := _TORCHRUN_SIGNAL.search(output)):
        return int(said[1] or said[2])
    if code > 128:  # A shell reports its child's signal as 128 and the number.
        return code - 128
    return -code if code < 0 else None


def setup_failure(run_id: str, error: Exception) -> FinishAttempt:
    is_expected = isinstance(error, EpochalError | OSError | ValueError)
    log.error("Run %s could not be started: %s", run_id, error, exc_info=not is_expected)
    text = valid_text(str(error)[:_ERROR_CHARS]).replace("\0", " ")
    return FinishAttempt(outcome="failed", cause="setup", error=f"The worker could not start it: {text}")


def disk_trouble(trouble: str, duration: float | None = None) -> FinishAttempt:
    text = f"Its worker paused, because {trouble}."
    return FinishAttempt(outcome="interrupted", cause="worker_disk", error=text, duration=duration)


def undelivered(problem: str, kept: Path, exit_code: int | None) -> FinishAttempt:
    text = f"Not all that it recorded has reached the server. {problem[:_ERROR_CHARS]} What is left is in {kept}."
    return FinishAttempt(outcome="failed", cause="undelivered", exit_code=exit_code, error=valid_text(text))


def save(path: Path, report: FinishAttempt) -> None:
    write_atomically(path, report.model_dump_json().encode())


def load(path: Path) -> FinishAttempt | None:
    with suppress(FileNotFoundError, ValueError):
        return FinishAttempt.model_validate_json(path.read_bytes())
    return None
