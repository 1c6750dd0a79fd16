"""What to report, given what Slurm and the job's node each say. Pure."""

from collections.abc import Sequence
from typing import NamedTuple

from epochal.protocol.nodes import PEER_STOPPED, first_cause
from epochal.protocol.runs import FinishAttempt, Outcome

_INTERRUPTIONS = {
    "TIMEOUT": ("time_limit", "reached its time limit"),
    "PREEMPTED": ("preempted", "was preempted"),
    "REQUEUED": ("preempted", "was preempted or requeued"),
    "NODE_FAIL": ("node_failed", "lost a node"),
    "BOOT_FAIL": ("node_failed", "could not boot a node"),
}
_SAME_PATHS = "The worker's folder and its Python must be at the same paths on the nodes."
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


def waiting(job: Listed, nodes: int = 1) -> str:
    if job.is_waiting and job.reason == "PartitionNodeLimit":
        return (
            f"Slurm job {job.id} is pending: {job.reason}. Its partition does not allow a job of {nodes}"
            f" node{'s' * (nodes > 1)}, or does not have that many in service."
        )
    if not job.is_waiting:
        return f"Slurm job {job.id} is {'starting' if job.state == 'RUNNING' else job.state.lower()}."
    return f"Slurm job {job.id} is pending" + ("." if job.reason == "None" else f": {job.reason}.")


def of_nodes(endings: Sequence[FinishAttempt], hosts: Sequence[str | None], log: str) -> FinishAttempt | None:
    """What the nodes say together. `endings` is in the order of time, and lacks those that left no word."""
    if len(hosts) == 1:
        return endings[0] if endings else None
    if not endings and not any(hosts):
        return None
    said = {ending.node for ending in endings}
    silent = [
        FinishAttempt(outcome="interrupted", cause="killed", node=node, error=f"Its supervisor left no word.\n{log}")
        if host
        else FinishAttempt(outcome="failed", cause="setup", node=node, error=f"It did not start. {_SAME_PATHS}\n{log}")
        for node, host in enumerate(hosts)
        if node not in said
    ]
    # One that never started is why Slurm killed the rest, and one that has failed is why it signalled them.
    silent = [ending for ending in silent if ending.cause == "setup"] or silent
    report = first_cause([*(e for e in endings if not silent or e.cause != "preempted"), *silent], hosts)
    if report.cause == PEER_STOPPED:  # No node has failed, so the server has stopped them.
        report = FinishAttempt(outcome="interrupted", cause="node_failed", error="A node's heartbeats stopped.")
    durations = [ending.duration for ending in endings if ending.duration is not None]
    return report.model_copy(update={"duration": max(durations) if durations and not silent else None})


def decide(slurm_id: str, state: str | None, began: bool, seen: FinishAttempt | None, log: str) -> FinishAttempt:
    """`state` is None once Slurm has forgotten the job, and `seen` is None if the node left no word."""

    def report(outcome: Outcome, cause: str, what: str) -> FinishAttempt:
        code, duration = (seen.exit_code, seen.duration) if seen else (None, None if began else 0)
        error = f"Slurm job {slurm_id} {what}".strip()
        return FinishAttempt(outcome=outcome, cause=cause, error=error, exit_code=code, duration=duration)

    if seen and seen.outcome == "cancelled":
        return seen
    if state == "REQUEUED" and "DUE TO NODE FAILURE" in log:
        state = "NODE_FAIL"
    if state == "CANCELLED":
        return report("cancelled", "cancelled", "was cancelled in Slurm.")
    if state in _INTERRUPTIONS:
        # Slurm signals all processes at once, so a job may save and exit with 0 before its supervisor hears of it.
        cause, what = _INTERRUPTIONS[state]
        where = seen.error if seen and seen.cause == "killed" and cause == "node_failed" else None
        return report("interrupted", cause, f"{what}.\n{where or ''}")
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
    return report("failed", "setup", f"could not start on its node. {_SAME_PATHS}\n{log}")
