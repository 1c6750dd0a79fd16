"""Rank 0's account of the other ranks' parts of each checkpoint, from their snapshots until the commit.

A rank on this host writes into rank 0's staged files. One on another host stages its part there, and hands it over to
rank 0's spool if it cannot upload it, if uploads stall, or if the run is stopping. `contributor` is the other end.
"""

import math
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial

from epochal._errors import CheckpointError
from epochal._job import JobFolder
from epochal._notices import Notices
from epochal._settings import Settings
from epochal._spool import parts
from epochal._spool.sender import Sender
from epochal._spool.staging import Staged, Staging
from epochal._threads import Pool, start_thread
from epochal._tracking.ranks.channel import TICK_SECONDS, Channel
from epochal._tracking.ranks.link import Link, Message
from epochal._tracking.ranks.peers import Offer, Part, Peer
from epochal._tracking.waiting import Room
from epochal._tracking.writing import Written
from epochal.protocol.files import check_path
from epochal.protocol.stacks import Stack
from epochal.protocol.uses import RecordUse

_STACKS_SECONDS = 3
_STALL_SECONDS = 5
_RETRY_SECONDS = 60
_DETOUR_SECONDS = 300
"""After a rank has failed to upload, its parts go through rank 0 for this long."""
_MOST_UPLOADS = 3
"""If the server still lacks a part, it does not count what that rank's token sends."""


class Collector:
    def __init__(
        self,
        staging: Staging,
        room: Room,
        sender: Sender | None,
        fail: Callable[[Staged, str], None],
        failure: Callable[[], str | None],
    ) -> None:
        """`fail` gives up a sealed checkpoint. `failure` is what a rank that leaves should raise."""
        self.is_stopping: Callable[[], bool] = lambda: False
        self.on_use: Callable[[RecordUse], None] = lambda _: None
        self._failure = failure
        self._staging, self._room, self._sender, self._fail = staging, room, sender, fail
        self._settings, self._notices = Settings(), Notices()
        self._changed = threading.Condition()
        self._peers: dict[int, Peer] = {}
        self._parts: dict[str, list[Part]] = {}
        self._stacks: dict[int, Stack] = {}
        self._fetching: Pool | None = None
        self._closed = threading.Event()
        self._sent = 0
        """The bytes that the ranks have moved, of which the sender has yet to hear."""

    def admit(self, rank: int, link: Link, expel: Callable[[str], None]) -> None:
        """`expel` ends the rank's share in the meetings."""
        peer = Peer(rank, Channel(link), expel)
        with self._changed:
            self._peers[rank] = peer
            if not self._fetching:
                self._fetching = Pool("fetch", 1)
                start_thread("parts", self._watch)
        peer.channel.listen(partial(self._hear, peer), partial(self._lose, peer))

    def stacks(self, known: Collection[int | None]) -> list[Stack]:
        """Of the other ranks. Those on other hosts can be asked only this way."""
        with self._changed:
            asked = {rank: peer for rank, peer in self._peers.items() if rank not in known and not peer.is_gone}
            self._stacks = {}
            for peer in asked.values():
                peer.channel.post({"do": "stacks"})
            self._changed.wait_for(lambda: self._stacks.keys() >= asked.keys(), _STACKS_SECONDS)
            return [self._stacks.get(rank) or Stack(rank=rank, state="silent") for rank in asked]

    def expect(self, staged: Staged, ranks: Collection[int]) -> None:
        """From now on these ranks are waited for, so they must not fall silent."""
        with self._changed:
            self._parts[staged.key] = [Part(staged, self._peers[rank]) for rank in ranks]

    def begin(self, staged: Staged, offers: Mapping[int, Offer]) -> None:
        """Make room on the other hosts' disks, and have the ranks stage what they offer. Others have no part."""
        with self._changed:
            own = self._parts[staged.key] = [part for part in self._parts[staged.key] if part.peer.rank in offers]
            for part in own:
                part.disk, part.size = offers[part.peer.rank].disk, offers[part.peer.rank].size
                part.is_here = part.disk is None
        for disk in dict.fromkeys(part.disk for part in own):
            sharing = [part for part in own if part.disk == disk]
            incoming = sum(part.size for part in sharing) if disk else 0
            if disk:
                first = sharing[0].peer.rank
                self._room.make_elsewhere(f"rank {first}", incoming, offers[first].free, self._held_on(disk, staged))
            for part in sharing:
                names = offers[part.peer.rank].names
                part.ask("stage", folder=str(staged.files), copy=names, incoming=incoming * (part is sharing[0]))

    def _held_on(self, disk: str, but: Staged) -> dict[str, int]:
        with self._changed:
            held = {key: sum(part.size for part in own if part.disk == disk) for key, own in self._parts.items()}
        return {key: size for key, size in held.items() if size and key != but.key}

    def await_copies(self, staged: Staged) -> None:
        self._await(staged, lambda part: part.is_copied)

    def collect(self, staged: Staged) -> list[Part]:
        """Wait until all have staged their parts. Offline, that is until this spool has them."""
        own = self._await(staged, lambda part: part.written is not None)
        for part in own:
            if not part.is_here:
                parts.note_elsewhere(staged, part.peer.rank, part.places)
        with self._changed:
            for part in own:
                part.since = time.monotonic()
                if not self._sender:
                    self._fetch(part)
        return own if self._sender else self._await(staged, lambda part: part.is_here)

    def _await(self, staged: Staged, is_ready: Callable[[Part], bool]) -> list[Part]:
        with self._changed:
            own = self._parts.get(staged.key, [])
            while True:
                for part in own:
                    if problem := part.error or (not is_ready(part) and part.peer.loss):
                        raise CheckpointError(problem)
                if all(map(is_ready, own)):
                    return own
                self._changed.wait()

    def note_sealed(self, staged: Staged) -> None:
        with self._changed:
            for part in self._parts.get(staged.key, []):
                part.is_sealed = True
                part.peer.channel.post({"do": "sealed", "key": staged.key})
        self._review() if self._sender else self.release(staged.key)

    def share_out(self, key: str, project: str, missing: Collection[str]) -> set[str]:
        taken: set[str] = set()
        with self._changed:
            for part in self._parts.get(key, []):
                wanted = {place.sha256 for place in part.places if place.sha256 in missing} - taken
                if not (part.is_uploading or part.is_let_go or part.peer.loss):
                    part.owed, part.is_stored = wanted, not wanted
                    is_able = time.monotonic() >= part.peer.detour_until or (part.is_stranded and not part.is_here)
                    if wanted and is_able and part.uploads < _MOST_UPLOADS:
                        part.is_uploading = True
                        part.ask("upload", project=project, missing=list(wanted))
                    elif wanted and not part.is_here:
                        self._fetch(part)
                    else:
                        part.owed = set()
                    taken |= part.owed
                elif part.is_uploading:
                    taken |= part.owed
        return taken

    def join(self, key: str, advance: Callable[[int], None]) -> bool:
        with self._changed:
            owing = [part for part in self._parts.get(key, []) if part.owed]
            while any(part.is_uploading or (part.is_coming and not part.is_stored) for part in owing):
                self._changed.wait()
                sent, self._sent = self._sent, 0
                if sent:
                    advance(sent)
            is_done = all(part.is_stored for part in owing)
            for part in owing:
                part.owed = set()
        if not is_done and any(part.is_stranded for part in owing):
            self._closed.wait(1)  # The rank will be asked again.
        return is_done

    def release(self, key: str, is_kept: bool = False) -> None:
        with self._changed:
            for part in self._parts.pop(key, []):
                part.is_uploading = part.is_coming = False
                part.let_go(is_kept)
            self._dismiss()
            self._changed.notify_all()

    def _all(self) -> Iterator[Part]:
        """The newest first."""
        return (part for own in reversed(self._parts.values()) for part in own)

    def _hear(self, peer: Peer, message: Message, data: bytearray) -> None:
        said = message["say"]
        if said == "used":
            self.on_use(RecordUse.model_validate_json(message["use"]))
            return
        if said == "stacks":
            with self._changed:
                self._stacks[peer.rank] = Stack.model_validate(message["stack"])
                self._changed.notify_all()
            return
        with self._changed:
            part = next((one for one in self._parts.get(message.get("key", ""), []) if one.peer is peer), None)
        try:
            is_wanted = part and not (part.error or part.write_error)
            if part and is_wanted and said == "blob":
                parts.write_range(part.staged.files / check_path(message["path"]), message["offset"], [data])
            elif part and is_wanted and said == "handed":
                self._staging.unsynced.setdefault(part.staged.key, -math.inf)
                parts.note_here(part.staged, peer.rank)
        except OSError as error:
            assert part
            part.write_error = error
        with self._changed:
            peer.idle_ticks = 0
            self._sent += len(data) + message.get("sent", 0)
            if said == "leaving":
                peer.is_leaving, peer.is_hurried = True, message["hurried"]
            elif part and not part.error:
                self._update(part, said, message)
            self._changed.notify_all()
        if said not in ("blob", "sent"):
            self._review()

    def _update(self, part: Part, said: str, message: Message) -> None:
        peer = part.peer
        if said == "copied":
            part.is_copied = True
        elif said == "staged":
            part.written = Written.model_validate(message["written"])
        elif said == "uploaded":
            part.uploads += not part.is_stranded
            part.is_uploading, part.is_stored, peer.detour_until, peer.refusal = False, True, 0, None
        elif said == "cannot":
            part.is_uploading, peer.detour_until = False, time.monotonic() + _DETOUR_SECONDS
            peer.refusal = message["why"] if message["lasting"] else None
            self._fetch(part)
        elif said == "handed" and (error := part.write_error):  # A quota, say, which the free space does not show.
            part.write_error, part.tried = None, time.monotonic() + _RETRY_SECONDS
            self._strand(part, f"Rank 0 cannot write the part of rank {peer.rank} ({error.strerror or error})")
        elif said == "handed":
            part.is_here, part.is_coming = True, False
            if not part.is_uploading:  # Its host needs the room.
                part.let_go(is_kept=self._sender is not None)
        elif said == "failed":
            part.error, part.is_coming = f"On rank {peer.rank}: {message['why']}", False

    def _lose(self, peer: Peer) -> None:
        with self._changed:
            peer.loss = peer.loss or f"Rank {peer.rank} died before its part was safe"
            peer.is_gone = True
            # In a job, the worker of its host still uploads what it has staged.
            is_final = not peer.is_dismissed and not JobFolder.of_this_process()
            for part in (part for part in self._all() if part.peer is peer):
                part.is_uploading = part.is_coming = False
                if is_final and not (part.is_here or part.is_stored):
                    part.error = part.error or peer.loss
            self._changed.notify_all()
        self._review()

    def _fetch(self, part: Part) -> None:
        if self._fetching and not (part.is_here or part.is_coming or part.error or part.peer.loss):
            part.is_coming = True
            self._fetching.submit(partial(self._ask_for, part))

    def _ask_for(self, part: Part) -> None:
        with self._changed:
            coming = sum(other.size for other in self._all() if other.is_coming and other.is_asked_for)
        try:
            fits = self._room.take_in(part.size + coming, self._is_needed_here(part))
        except OSError:
            fits = False
        with self._changed:
            part.is_stranded, part.is_asked_for, part.tried = False, True, time.monotonic()
            if fits:
                part.ask("hand_over")
            else:
                self._strand(part, f"Rank 0's disk has no room for the part of rank {part.peer.rank}")
            self._changed.notify_all()

    def _is_needed_here(self, part: Part) -> bool:
        return not self._sender or part.peer.refusal is not None

    def _strand(self, part: Part, problem: str) -> None:
        part.is_stranded, part.is_coming, part.is_asked_for = True, False, False
        if self._is_needed_here(part):
            part.error = f"{problem}, and that rank cannot upload it. {part.peer.refusal or ''}"
        else:
            self._notices.warn(f"{problem}, so it waits on that rank's host.", "stranded")

    def _watch(self) -> None:
        while not self._closed.wait(TICK_SECONDS):
            with self._changed:
                awaited = {part.peer.rank for part in self._all() if part.is_awaited}
                asked = {part.peer.rank for part in self._all() if part.is_awaited and part.is_begun}
                for peer in (peer for peer in self._peers.values() if not peer.loss):
                    peer.watch(peer.rank in awaited, peer.rank in asked, self._settings)
            self._review()

    def _review(self) -> None:
        with self._changed:
            sealed = [part for part in self._all() if part.is_sealed]
            failed = {part.staged.key: (part.staged, part.error) for part in sealed if part.error}
            for part in sealed:
                part.is_sealed = part.staged.key not in failed
                if part.is_sealed and self._is_urgent(part) and time.monotonic() - part.tried > _STALL_SECONDS:
                    self._fetch(part)
        for staged, problem in failed.values():
            self._fail(staged, problem)
        with self._changed:
            self._dismiss()
            self._changed.notify_all()

    def _stalled_seconds(self, part: Part) -> float:
        return time.monotonic() - max(part.since, self._sender.upload_progress) if self._sender else math.inf

    def _is_urgent(self, part: Part) -> bool:
        """Whether its rank should not be relied on to upload it."""
        is_failing = part.peer.is_leaving and self._sender and self._sender.error
        is_stalled = self._stalled_seconds(part) > (1 if is_failing else _STALL_SECONDS)
        return is_stalled or part.peer.is_hurried or self.is_stopping()

    def _is_settled(self, part: Part) -> bool:
        """Whether waiting for its rank would make it no safer."""
        is_hopeless = part.is_stranded and self._stalled_seconds(part) > self._settings.exit_timeout
        return part.is_sealed and not part.error and (part.is_here or is_hopeless or part.peer.is_gone)

    def _dismiss(self, everyone: bool = False) -> None:
        for peer in self._peers.values():
            if (peer.is_leaving or everyone) and not peer.is_dismissed:
                own = [part for part in self._all() if part.peer is peer]
                if everyone or all(self._is_settled(part) and self._is_urgent(part) for part in own):
                    peer.is_dismissed = True
                    unsent = [part.staged.key for part in own if part.is_sealed and not part.is_here]
                    peer.channel.post({"do": "go", "unsent": unsent, "failure": self._failure()})

    def settle(self) -> None:
        """Wait until no checkpoint depends on another host any more."""
        with self._changed:
            self._changed.wait_for(lambda: all(map(self._is_settled, self._all())))

    def close(self) -> None:
        self._closed.set()
        with self._changed:
            self._dismiss(everyone=True)
            for part in self._all():
                part.is_uploading = part.is_coming = False
                part.peer.loss = part.peer.loss or "Rank 0 was interrupted"
            self._changed.notify_all()
        for peer in self._peers.values():
            if peer.channel.link.socket.fileno() >= 0:
                peer.channel.close()
        if self._fetching:
            self._fetching.close()

    def disown(self) -> None:
        for peer in self._peers.values():
            peer.channel.link.socket.close()
