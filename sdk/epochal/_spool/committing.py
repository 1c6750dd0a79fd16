"""Declares a spool's checkpoints, sees to it that every rank's blobs are stored, and commits them."""

import time
from collections.abc import Callable, Collection
from typing import Protocol

from epochal import _blobs
from epochal._copies import Copies, places
from epochal._errors import ApiError
from epochal._notices import Notices
from epochal._settings import Settings
from epochal._spool import parts
from epochal._spool.checksums import Checksums
from epochal._spool.spool import Spool
from epochal._spool.staging import Manifest, Staged
from epochal._threads import Pool
from epochal._transport import Transport, route
from epochal.protocol.checkpoints import CommitCheckpoint, Committed, DeclareCheckpoint, DeclaredCheckpoint
from epochal.protocol.nodes import PEER_STOPPED, Peers

Advance = Callable[[int], None]
Upload = Callable[[Staged, dict[str, _blobs.FileRange], int], None]
"""Sends these blobs, out of so many that are missing."""


class Ranks(Protocol):
    """The other ranks, while they run."""

    def share_out(self, key: str, project: str, missing: Collection[str]) -> set[str]:
        """Have them upload their blobs, or hand them over. Returns those that they see to."""

    def join(self, key: str, advance: Advance) -> bool:
        """Wait for that. False if some are not stored yet."""

    def release(self, key: str, is_kept: bool = False) -> None:
        """Their parts are needed no more."""


class Committer:
    def __init__(self, spool: Spool, transport: Transport, notices: Notices, fail: Callable[[str], None]) -> None:
        self.ranks: Ranks | None = None
        self.homes = [spool.folder.parents[2]]
        """Where ranks that have gone may have left their parts."""
        self.committed: Committed | None = None
        """The reply to the last commit."""
        self._spool, self._transport, self._notices, self._fail = spool, transport, notices, fail
        self._checksums = Checksums()
        self._last_arrival: float | None = None

    def place(self, record: Manifest) -> None:
        """Declare a checkpoint in order with the scalars, and leave the rest to `store`."""
        staged = self._spool.staging.get(record.key)
        if staged.is_declared:  # A repeat after a crash.
            return
        manifest = staged.manifest()
        if self.declare(manifest or record, staged.dropped or (None if manifest else "unfinished")).state == "pending":
            (staged.folder / "declared").touch()
        else:
            self._remove(staged)

    def declare(self, manifest: Manifest, dropped: str | None) -> DeclaredCheckpoint:
        fields = dict(manifest, attempt=self._spool.meta.attempt)
        del fields["owes_checksums"]
        if dropped:
            fields |= {"files": [], "dropped": dropped}
        return _blobs.declare(self._transport, self._spool.meta.run, DeclareCheckpoint.model_validate(fields))

    def store(self, staged: Staged, upload: Upload, hashing: Pool, advance: Advance, gain: Advance) -> None:
        """Afterwards it is gone, or further along. `gain` is like `advance`, for what always counts as progress."""
        self._spool.staging.uploading = staged.key
        if not (manifest := staged.manifest()):
            self._fail(f"The staged checkpoint {staged.folder} has a damaged manifest, and is lost.")
            return self._remove(staged)
        # Declaring again tells what is still missing, so an upload that was cut goes on where it was.
        declared = self.declare(manifest, staged.dropped)
        if declared.state != "pending":
            return self._remove(staged)
        missing, project = set(declared.missing), self._spool.meta.project
        assert project is not None
        shared = self.ranks.share_out(staged.key, project, missing) if self.ranks else set()
        absent = parts.absent(staged)
        held = [place for place in places(manifest.files) if place not in absent]
        own = parts.ranges(staged.files, held, missing - shared)
        self._checksums.start(hashing, staged.files, manifest, missing, advance)
        try:
            upload(staged, own, len(missing))
        except (ApiError, FileNotFoundError) as error:
            if isinstance(error, ApiError) and error.code != "invalid":
                raise
            return self._give_up(staged, manifest, "damaged", f"was damaged on this machine's disk: {error}")
        if self.ranks and not self.ranks.join(staged.key, advance):
            return None
        lacking = missing - shared - own.keys()
        if lacking and not self._await_others(staged, manifest, lacking, upload, gain):
            return self._give_up(staged, manifest, "unfinished", "is lost: a rank on another host never sent its part.")
        checksums = self._checksums.finish()
        if staged.dropped:
            return None
        is_kept = self._commit(declared.id, checksums)
        if self.ranks:  # First, or a part that is still being handed over would find the files gone.
            self.ranks.release(staged.key, is_kept)
        if is_kept:
            Copies(self.homes[0]).keep(self._spool.meta.run, staged.key, staged.files, held)
        return self._remove(staged)

    def _await_others(
        self, staged: Staged, manifest: Manifest, lacking: set[str], upload: Upload, gain: Advance
    ) -> bool:
        """Their ranks have gone, but a worker, `epochal sync` or the next launch may be uploading them right now."""
        patience = min(parts.WAIT_SECONDS, Settings().hang_timeout)
        self._last_arrival = self._last_arrival or time.monotonic()
        while True:
            gain(0)
            is_last_try = self._are_other_nodes_gone()
            try:
                if nearby := parts.ranges_in(self.homes, staged, lacking):
                    upload(staged, nearby, len(lacking))
            except (ApiError, FileNotFoundError) as error:  # It is damaged, or another process has just sent it.
                if isinstance(error, ApiError) and error.code != "invalid":
                    raise
            if (left := lacking.intersection(self.declare(manifest, None).missing)) != lacking:
                lacking, self._last_arrival = left, time.monotonic()
            if not lacking or is_last_try or staged.dropped or time.monotonic() - self._last_arrival > patience:
                return not lacking
            time.sleep(parts.POLL_SECONDS)

    def _are_other_nodes_gone(self) -> bool:
        """Whether their workers have delivered all, or are lost. The job's next attempt must not wait for them."""
        meta = self._spool.meta
        if meta.ends_attempt:
            return False
        try:
            reply = self._transport.call("GET", route("runs", meta.run, "attempts", meta.attempt, "nodes", meta.node))
        except ApiError:
            return False
        peers = Peers.model_validate(reply)
        return peers.stop == PEER_STOPPED and [peer.node for peer in peers.items if peer.holds_lease] == [meta.node]

    def _commit(self, checkpoint_id: str, checksums: dict[str, str]) -> bool:
        meta = self._spool.meta
        assert meta.attempt is not None
        request = CommitCheckpoint(attempt=meta.attempt, sha256=checksums)
        reply = self._transport.call("POST", route("runs", meta.run, "checkpoints", checkpoint_id, "commit"), request)
        is_first, self.committed = self.committed is None, Committed.model_validate(reply)
        for warning in self.committed.warnings:
            # The first checkpoint's score may simply not have been logged yet.
            if not is_first or not warning.startswith("No checkpoint has a score"):
                self._notices.warn(warning)
        return self.committed.checkpoint.state == "kept"

    def _give_up(self, staged: Staged, manifest: Manifest, reason: str, problem: str) -> None:
        self._checksums.forget()
        if not staged.dropped:
            self._fail(f"The checkpoint of step {manifest.step} {problem}")
        self.declare(manifest, staged.dropped or reason)
        self._remove(staged)

    def _remove(self, staged: Staged) -> None:
        if self.ranks:
            self.ranks.release(staged.key)
        self._spool.staging.unsynced.pop(staged.key, None)
        staged.remove()
