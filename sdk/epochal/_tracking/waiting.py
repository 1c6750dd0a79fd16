"""The checkpoints that wait on this machine: what each is, and which to give up when room runs out."""

import math
import shutil
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence

from epochal._files import format_size, free_bytes
from epochal._notices import warn
from epochal._settings import Settings
from epochal._spool import parts
from epochal._spool.spool import Spool
from epochal._spool.staging import Manifest, Staged
from epochal.protocol import contents, limits
from epochal.protocol.batch import Group
from epochal.protocol.policy import EffectivePolicy
from epochal.protocol.retention import MEETINGS, Candidate, Evidence, decide

_BOUND_BYTES = 32 * limits.GIB


class Waiting:
    """A staged checkpoint, judged as the server will judge it."""

    def __init__(self, staged: Staged, manifest: Manifest, attempt: int) -> None:
        self.staged, self.manifest, self.attempt = staged, manifest, attempt
        self.kind, self.step, self.parts = manifest.kind, manifest.step, manifest.parts
        self.nan_tensors, self.export, self.diverged = manifest.nan_tensors, manifest.export, False
        self.paths = tuple(file.path for file in manifest.files)
        self.size = sum(file.size for file in manifest.files)


def judge(attempts: Iterable[Iterable[tuple[Staged, Manifest]]]) -> list[Waiting]:
    judged: list[Waiting] = []
    latest: dict[object, Waiting] = {}
    """The newest checkpoint of each sort, in order. Older ones add nothing to a judgement."""
    for attempt, found in enumerate(attempts):
        for staged, m in found:
            new = Waiting(staged, m, attempt)
            earlier = [one for one in latest.values() if one.manifest.stage == m.stage]
            new.export = contents.is_export(new, earlier)
            new.diverged = contents.has_diverged(new, m.tensors, earlier)
            judged.append(new)
            sort = (m.stage, m.kind, *m.parts, frozenset(map(contents.unnumbered, new.paths)), new.export, new.diverged)
            latest.pop(sort, None)
            latest[sort] = new
    return judged


class Room:
    """Past a modest bound, what the policy would prune anyway goes. Anything else goes only for lack of disk."""

    def __init__(self, spool: Spool, policy: Callable[[], EffectivePolicy | None]) -> None:
        self.on_drop: Callable[[str], None] = lambda _: None
        self._lock = threading.Lock()
        self._spool = spool
        self._policy = policy
        self._limit = math.inf if (limit := Settings().staging_bytes) is None else limit
        self._bound = min(self._limit, _BOUND_BYTES, shutil.disk_usage(spool.folder).free / 2)
        self._at_most = math.inf
        """What waits takes no more than this, so most saves need not look."""
        self._logged: dict[int, dict[str, float]] = {}
        self._tolerated = 0.0
        """If the policy wants more than the bound, it is asked again only when that has grown to this."""
        self._latest: dict[str, tuple[int, float]] = {}

    def note_save(self, step: int, metrics: dict[str, float]) -> None:
        before = {name: value for name, (at, value) in self._latest.copy().items() if at == step}
        self._logged.setdefault(step, {}).update(before | metrics)

    def observe(self, groups: Sequence[Group]) -> None:
        """Note the scores that are logged instead of passed to `save`."""
        policy = self._policy()
        for metric in policy.metrics if policy else ():
            for group in (group for group in groups if metric in group.names):
                column = group.values[:, group.names.index(metric)]
                values = dict(zip(group.steps.tolist(), column.tolist(), strict=True))
                self._latest[metric] = int(group.steps[-1]), values[int(group.steps[-1])]
                for step in self._logged.copy().keys() & values:
                    self._logged[step][metric] = values[step]

    def make(self, incoming: int) -> None:
        with self._lock:
            free = free_bytes(self._spool.folder)
            self._at_most += incoming
            if incoming <= free and self._at_most <= min(self._limit, max(self._bound, self._tolerated)):
                return
            whole = self._spool.staging.whole()
            sizes = {
                staged.key: sum(file.size for file in manifest.files) - sum(p.size for p in parts.absent(staged))
                for staged, manifest in whole
            }
            self._at_most, self._tolerated = incoming + sum(sizes.values()), 0
            if whole and self._at_most > min(self._bound, fits := self._at_most - incoming + free):
                self._at_most = total = self._shed(whole, sizes, incoming, fits, self._bound, str(self._spool.folder))
                self._tolerated = total * 1.02 if total > self._bound else 0

    def make_elsewhere(self, owner: str, incoming: int, free: int, sizes: Mapping[str, int]) -> None:
        """On another host's disk, where each checkpoint that waits takes its share of `sizes`."""
        fits = sum(sizes.values()) + free
        bound = min(self._limit, _BOUND_BYTES, fits / 2)
        if sizes and incoming + sum(sizes.values()) > bound:
            with self._lock:
                self._shed(self._spool.staging.whole(), sizes, incoming, fits, bound, owner)

    def take_in(self, incoming: int, is_needed: bool) -> bool:
        """Whether another host's part fits here. If it is safe where it is, nothing that is wanted goes for it."""
        if not is_needed and incoming > free_bytes(self._spool.folder):
            return False
        self.make(incoming)
        return incoming <= shutil.disk_usage(self._spool.folder).free

    def _shed(
        self,
        whole: list[tuple[Staged, Manifest]],
        sizes: Mapping[str, int],
        incoming: int,
        fits: int,
        bound: float,
        owner: str,
    ) -> int:
        """Returns what is then left to take up the disk."""
        total = incoming + sum(sizes.values())
        if fits < self._limit:
            cause = f"the disk of {owner} is nearly full"
        else:
            cause = f"those that wait exceed EPOCHAL_STAGING_BYTES, {format_size(self._limit)}"
        for one, is_wanted in self._dispensable(judge([whole])):
            if one.staged.key in sizes and total > min(fits, self._limit if is_wanted else bound):
                one.staged.drop("staging_full")
                self.on_drop(one.staged.key)
                total -= sizes[one.staged.key]
                why = cause if is_wanted else "uploads are behind, and the policy would prune it"
                warn(f"Dropped the checkpoint of step {one.step} before it was uploaded: {why}.")
        return total

    def _dispensable(self, waiting: Sequence[Waiting]) -> list[tuple[Waiting, bool]]:
        """The first to go first, each with whether the policy would keep it."""
        policy = self._policy() or EffectivePolicy(last=None)
        candidates = [
            Candidate(
                one.staged.key,
                one.step,
                self._logged.get(one.step, {}) | one.manifest.metrics,
                {one.staged.key: one.size},
                holds=["uploading"] * (one.staged.key == self._spool.staging.uploading),
                unsettled={m for m, (at, _) in self._latest.copy().items() if at == one.step}
                - set(one.manifest.metrics),
                flaw="diverged" if one.diverged else None,
                stage=one.manifest.stage,
                export=bool(one.export),
                series=series,
                interim=one.manifest.interim,
            )
            for one, series in zip(waiting, contents.series_of(waiting), strict=True)
        ]
        evidence = {metric: self._evidence(metric) for metric in policy.metrics}
        kept = decide(policy, candidates, evidence).kept
        spared = decide(policy.model_copy(update={"max_bytes": 0}), candidates, evidence).kept

        def worth(one: Waiting) -> tuple[bool, bool]:
            reasons = kept.get(one.staged.key, [])
            return bool(reasons), any(reason.startswith("best:") for reason in reasons)

        return [(one, one.staged.key in kept) for one in sorted(waiting, key=worth) if one.staged.key not in spared]

    def _evidence(self, metric: str) -> Evidence:
        scored = [metric in scores for scores in self._logged.copy().values()]
        return Evidence(any(scored), astray=sum(scored) < MEETINGS and not all(scored), late=True)
