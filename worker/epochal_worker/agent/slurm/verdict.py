"""What to report, given what Slurm and the job's node each say. Pure."""

from typing import NamedTuple

from epochal.protocol.runs import FinishAttempt, Outcome

_INTERRUPTIONS = {
    "TIMEOUT": ("time_limit", "reached its time limit"),
    "PREEMPTED": ("preempted", "was preempted"),
    "REQUEUED": ("preempted", "was preempted or requeued"),
    "NODE_FAIL": ("node_failed", "lost its node"),
    "BOOT_FAIL": ("node_failed", "could not boot its node"),
}
_ENDED = {"COMPLETED", "FAILED", "CANCELLED", "OUT_OF_MEMORY", "DEADLINE", "REVOKED", *_INTERRUPTIONS} - {"REQUEUED"}
_WAITING = {"PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT"}


class Listed(NamedTuple):
    id: str
    state: str
    reason: str
    is_preempted: bool
    """It may still be running, in its partition's GraceTime."""

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED

    @property
    def is_waiting(self) -> bool:
        return self.state in _WAITING


def waiting(job: Listed) -> str:
    if not job.is_waiting:
        return f"Slurm job {job.id} is {'starting' if job.state == 'RUNNING' else job.state.lower()}."
    return f"Slurm job {job.id} is pending" + ("." if job.reason == "None" else f": {job.reason}.")


def decide(slurm_id: str, state: str | None, began: bool, seen: FinishAttempt | None, log: str) -> FinishAttempt:
    """`state` is None once Slurm has forgotten the job, and `seen` is None if the node left no word."""

    def report(outcome: Outcome, cause: str, what: str) -> FinishAttempt:
        code, duration = (seen.exit_code, seen.duration) if seen else (None, None if began else 0)
        error = f"Slurm job {slurm_id} {what}".strip()
        return FinishAttempt(outcome=outcome, cause=cause, error=error, exit_code=code, duration=duration)

    if seen and seen.outcome == "cancelled":
        return seen
    if state == "CANCELLED":
        return report("cancelled", "cancelled", "was cancelled in Slurm.")
    if state in _INTERRUPTIONS:
        # Slurm signals all processes at once, so a job may save and exit with 0 before its supervisor hears of it.
        cause, what = _INTERRUPTIONS[state]
        return report("interrupted", cause, f"{what}.")
    if state == "OUT_OF_MEMORY" and not (seen and seen.outcome == "finished"):
        return report("failed", "out_of_memory", "ran out of memory. Ask for more with the worker's --sbatch.")
    if state == "DEADLINE":
        return report("failed", "setup", "could not end before its deadline.")
    if seen:
        return seen
    if began:
        return report("interrupted", "killed", f"was killed.\n{log}")
    if state is None and not log:
        return report("interrupted", "killed", "is gone from Slurm, and never started.")
    advice = "The worker's folder and its Python must be at the same paths on the nodes."
    return report("failed", "setup", f"could not start on its node. {advice}\n{log}")
