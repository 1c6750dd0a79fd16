"""Hands jobs to Slurm, and follows them there.

An attempt's Slurm job is known by its name, the same in every life of the worker, so no id needs to be noted.
"""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from epochal.internal import JobFolder, start_thread, write_atomically
from epochal.protocol.jobs import Assignment, RegisterWorker
from epochal.protocol.runs import FinishAttempt
from epochal_worker.agent.launcher import Allocation, Launcher
from epochal_worker.agent.local import Local
from epochal_worker.agent.slurm import verdict
from epochal_worker.agent.slurm.cluster import Cluster, one_line
from epochal_worker.agent.slurm.commands import Refused, Unavailable
from epochal_worker.agent.slurm.files import Order, SlurmFiles, node_folders, read_id
from epochal_worker.agent.slurm.verdict import Listed
from epochal_worker.job import outcome, supervision
from epochal_worker.job.host import Host

_SLOTS = 100
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 15.0
_LATE_FILES_SECONDS = 60
"""For how long NFS may hide a file that another host has made."""

log = logging.getLogger(__name__)


class Slurm:
    def __init__(self, sbatch: Sequence[str], folder: Path) -> None:
        self._cluster = Cluster(sbatch, folder)

    def open(self, host: Host, offer: RegisterWorker) -> None:
        start_thread("slurm", lambda: self._cluster.probe(host.stopping))
        offer.slots, offer.slurm = offer.slots or _SLOTS, True

    def trouble(self) -> str | None:
        return self._cluster.trouble

    def launcher(self, allocation: Allocation) -> Launcher:
        ran_here = allocation.job.run_file.exists() and not SlurmFiles(allocation.job.path).folder.is_dir()
        return Local().launcher(allocation) if ran_here else SlurmLauncher(allocation, self._cluster)


class SlurmLauncher:
    outlives_worker = True

    def __init__(self, allocation: Allocation, cluster: Cluster) -> None:
        self._allocation, self._cluster = allocation, cluster
        self._host, self._run, self._files = allocation.host, allocation.run, SlurmFiles(allocation.job.path)
        self._name = f"epochal-{self._run.id}-{self._run.attempt}-{allocation.workspace.worker_id}"
        assert self._run.job is not None
        self._job = self._run.job
        self._nodes = [SlurmFiles(folder) for folder in node_folders(allocation.job.path, self._job.nodes)]
        self._withdrawn = False
        self._acted_at = time.monotonic()
        """A listing from before this may not show what has happened."""
        self._silent_since: float | None = None
        self._failed_since: float | None = None

    def start(self, assignment: Assignment) -> None:
        self._files.folder.mkdir()
        for node, files in enumerate(self._nodes):
            own = assignment.model_copy(update={"node": node})
            order = Order(
                url=self._host.transport.url,
                python=self._host.python,
                environments=self._host.environments,
                assignment=own,
            )
            files.folder.mkdir(parents=True, exist_ok=True)
            write_atomically(files.order, order.model_dump_json().encode())
            if len(self._nodes) > 1:
                job = JobFolder(files.folder.parent)
                write_atomically(job.node_file, str(node).encode())
                write_atomically(job.run_file, assignment.run.model_dump_json().encode())

    def stop(self) -> None:
        self._withdrawn = True

    def watch(self) -> FinishAttempt | None:
        signs = None
        pause = due = 0.0
        while not self._host.stopping.is_set():
            # Files are cheap to watch. Slurm is asked when they change, and otherwise ever more rarely.
            latest = (read_id(self._files.began), [own.ending.exists() for own in self._nodes], self._withdrawn)
            if latest != signs:
                signs, pause, due, self._acted_at = latest, _FIRST_PAUSE_SECONDS, 0.0, time.monotonic()
            if time.monotonic() >= due:
                try:
                    listed = self._cluster.find(self._name, max(self._acted_at, time.monotonic() - pause / 2))
                    if report := self._step(listed, began=latest[0]):
                        for own in self._nodes:
                            with suppress(OSError):
                                own.order.unlink()
                        return report
                except Unavailable as error:
                    self._allocation.waiting = None if latest[0] else one_line(f"It waits, because {error}.")
                due, pause = time.monotonic() + pause, min(1.5 * pause, _LONGEST_PAUSE_SECONDS)
            self._host.stopping.wait(max(_FIRST_PAUSE_SECONDS, pause / 15))
        return None

    def _step(self, listed: list[Listed], began: str | None) -> FinishAttempt | None:
        """`began` was read before the listing was made."""
        active = [job for job in listed if not job.has_ended]
        decided = outcome.load(self._allocation.outcome_file)
        if decided is None and (decided := self._decide(listed, active, began)):
            # Cancelling changes what Slurm says of the job, so the outcome is noted first.
            outcome.save(self._allocation.outcome_file, decided)
        for job in active:
            is_twin = began is not None and job.id != began
            if (decided or is_twin) and job.state != "COMPLETING":
                self._cluster.cancel(job)
                self._acted_at = time.monotonic()
        return None if active else decided

    def _decide(self, listed: list[Listed], active: list[Listed], began: str | None) -> FinishAttempt | None:
        if self._withdrawn:
            fenced = outcome.classify(outcome.Ending(None, "fenced"))
            return fenced.model_copy(update={"duration": None if began else 0})
        if began:
            self._allocation.waiting = None
            job = next((job for job in listed if job.id == began), None)
            if job and job.is_waiting:
                return self._verdict(began, "REQUEUED")
            if job and job.is_preempted:
                for own in self._nodes:
                    own.preempted.touch()
            if job in active and not self._has_a_stuck_node():
                return None
            return self._verdict(began, job.state if job else None)
        if active:
            self._allocation.waiting = one_line(verdict.waiting(active[0], self._job.nodes))
            return None
        if read_id(self._files.began):
            return None  # It has come and gone since that was read.
        if slurm_id := listed[0].id if listed else read_id(self._files.submitted):
            return self._verdict(slurm_id, listed[0].state if listed else None)
        return self._submit()

    def _endings(self) -> list[FinishAttempt]:
        """In the order in which the nodes wrote them."""
        found = [(own.ending, ending) for own in self._nodes if (ending := outcome.load(own.ending))]
        return [ending for _, ending in sorted(found, key=lambda item: item[0].stat().st_mtime_ns)]

    def _has_a_stuck_node(self) -> bool:
        """One has failed, and another has outlasted its grace. It may hang, or not hear the server."""
        if len(self._nodes) == 1 or all(ending.outcome == "finished" for ending in self._endings()):
            return False
        self._failed_since = self._failed_since or time.monotonic()
        return time.monotonic() - self._failed_since > self._job.grace + _LATE_FILES_SECONDS

    def _verdict(self, slurm_id: str, state: str | None) -> FinishAttempt | None:
        began, endings, log_tail = self._files.began.exists(), self._endings(), self._files.log_tail()
        if len(endings) < len(self._nodes) and state == "COMPLETED":  # A node exits with 0 only after its word.
            self._silent_since = self._silent_since or time.monotonic()
            if time.monotonic() - self._silent_since < _LATE_FILES_SECONDS:
                return None
        said = {ending.node or 0 for ending in endings}
        for node, own in enumerate(self._nodes) if began else ():
            if node not in said and (recalled := supervision.recall(JobFolder(own.folder.parent))).told:
                endings.append(outcome.classify(recalled))
        seen = verdict.of_nodes(endings, [read_id(own.host) for own in self._nodes], log_tail)
        return verdict.decide(slurm_id, state, began, seen, log_tail)

    def _submit(self) -> FinishAttempt | None:
        try:
            slurm_id = self._cluster.submit(self._name, self._job, self._files, self._host.transport.token)
        except Refused as error:
            text = f"Slurm refused it.\n{str(error)[:3000]}".replace("\0", " ")
            return FinishAttempt(outcome="failed", cause="slurm_refused", error=text, duration=0)
        finally:
            self._acted_at = time.monotonic()
        write_atomically(self._files.submitted, slurm_id.encode())
        log.info("Run %s is Slurm job %s.", self._run.id, slurm_id)
        return None
