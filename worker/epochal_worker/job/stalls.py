"""Watches a job's processes on one node for stalls. Of several nodes, the first judges for all."""

import math
import os
import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from epochal import Settings, UsageError
from epochal.internal import (
    STALLS_FOLDER,
    JobFolder,
    Judge,
    Pulse,
    Recorder,
    Verdict,
    Watcher,
    answering,
    collect_stacks,
    combine_pulses,
)
from epochal.protocol.stacks import Stack
from epochal_worker.job.outcome import StopReason
from epochal_worker.job.peers import Peers
from epochal_worker.job.process import JobProcess

_BUSY_SHARE = 0.05
"""Of one core. A launcher that only waits uses less."""
_OTHER_NODES_SECONDS = 15


def with_stacks(job: JobFolder, variables: Mapping[str, str]) -> dict[str, str]:
    """Variables under which every Python process gives its stacks, whether or not it uses the SDK."""
    folder = job.path.resolve() / STALLS_FOLDER
    folder.mkdir(exist_ok=True)
    shutil.copyfile(answering.__file__, folder / "sitecustomize.py")
    return {**variables, "PYTHONPATH": os.pathsep.join(filter(None, [str(folder), variables.get("PYTHONPATH")]))}


def judge_of(restart_after: float | None, variables: Mapping[str, str]) -> Judge:
    with suppress(ValueError, UsageError):
        if (seconds := float(variables.get("EPOCHAL_STALL_SECONDS") or Settings().stall_seconds)) >= 0:
            return Judge(seconds, restart_after)
    return Judge(Settings.model_fields["stall_seconds"].default, restart_after)


class JobWatcher(Watcher):
    def __init__(
        self,
        job: JobFolder,
        process: JobProcess,
        recorder: Recorder,
        judge: Judge,
        peers: Peers | None,
        mask: Callable[[str], str],
    ) -> None:
        super().__init__(job.path / STALLS_FOLDER, recorder, judge, self._of_this_node)
        self._job, self._process, self._peers, self._mask = job, process, peers, mask
        self._busy, self._cpu = 0, (time.monotonic(), 0.0)
        self._recorded: str | None = None
        self._restart_at = math.inf

    def stop_reason(self) -> StopReason | None:
        """Not before all nodes have taken their stacks, since the end of one would end the ranks of the others."""
        if self._restart_at == math.inf:
            return None
        if peers := self._peers:
            is_ready = peers.is_judge and all(own.recorded == self._recorded for own in peers.heard.copy().values())
            if not is_ready and time.monotonic() < self._restart_at:
                return None
        return "stalled"

    def pulse(self) -> Pulse:
        pulse = super().pulse()
        since, used = self._cpu
        passed, judge = time.monotonic() - since, self.judge
        # A script that has yet to call `init` may be silent for long while it imports and compiles.
        if not pulse.is_open and passed > min(judge.restart_after, judge.record_after, 120) / 4:
            self._cpu = time.monotonic(), self._process.cpu_seconds()
            self._busy += self._cpu[1] - used > _BUSY_SHARE * passed
        return pulse.model_copy(
            update={"printed": self._process.printed, "busy": self._busy, "is_expected": self._job.imported.exists()}
        )

    def look(self) -> None:
        self.answer()
        pulse, peers = self.pulse(), self._peers
        verdict: Verdict | None
        if peers is None:
            verdict = self.decide(pulse)
        else:
            peers.news.pulse = pulse
            if peers.is_judge:
                verdict = self.decide(combine_pulses([pulse, *(own.pulse for own in peers.heard.copy().values())]))
                peers.news.verdict = verdict or peers.news.verdict
            else:
                verdict = news.verdict if (news := peers.heard.get(0)) else None
        if verdict and verdict.key != self._recorded:
            try:
                self.record(verdict)
            finally:
                self._recorded = verdict.key
                if peers:
                    peers.news.recorded = verdict.key
                if verdict.restarts:
                    self._restart_at = time.monotonic() + _OTHER_NODES_SECONDS

    def _of_this_node(self) -> list[Stack]:
        stacks = collect_stacks(self.folder, self._process.members(), self._job.code.resolve(), self._mask)
        if stacks and stacks[0].rank is None:  # No launcher has numbered them.
            stacks[0].rank = self._job.node() or 0
        return stacks
