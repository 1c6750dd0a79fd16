"""On every rank but 0: it stages this rank's part of each checkpoint, and uploads it when `collector` says so."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from epochal import _blobs, _home
from epochal._copies import Copies, Place
from epochal._errors import AuthError, CheckpointError, EpochalError, RankError, UsageError
from epochal._files import free_bytes
from epochal._job import JobFolder, note
from epochal._notices import warn
from epochal._settings import Settings
from epochal._spool import parts
from epochal._spool.spool import Meta, Spool
from epochal._stalls import collecting
from epochal._state.snapshot import Snapshot
from epochal._threads import Pool, start_thread
from epochal._tracking import writing
from epochal._tracking.ranks.channel import TICK_SECONDS, Channel, most_silence
from epochal._tracking.ranks.link import Link, Message
from epochal._tracking.ranks.member import Member
from epochal._tracking.ranks.peers import Offer
from epochal._tracking.ranks.world import host_name
from epochal._transport import Transport
from epochal.protocol.uses import RecordUse

_PATIENCE_SECONDS = 3


@dataclass
class _Part:
    key: str
    snapshot: Snapshot | None
    folder: Path = Path()
    places: list[Place] = field(default_factory=list)
    is_sealed: bool = False
    is_released: bool = False


class _Threads:
    def __init__(self) -> None:
        self.staging, self.sending, self.handing = Pool("save", 1), Pool("send", 1), Pool("hand", 1)
        self.hashing, self.uploads = writing.hashing_pool(), Pool("upload", _blobs.PARALLEL)

    def close(self) -> None:
        for pool in vars(self).values():
            pool.close()


class Contributor:
    def __init__(self, member: Member, link: Link) -> None:
        self.listed: Mapping[str, Path] = {}
        """The files that rank 0 may ask for in this `save_files`."""
        self._is_saving = self._is_closing = False
        self._member, self._settings, self._job = member, Settings(), JobFolder.of_this_process()
        self._home = self._job.path if self._job else _home.home()
        self._run = str(member.welcome["id"])
        self._parts: dict[str, _Part] = {}
        self._threads: _Threads | None = None
        self._spool: Spool | None = None
        """It has one only if it does not share rank 0's."""
        self._transport: Transport | None = None
        self._dismissal: Message | None = None
        self._loss = "Rank 0 died"
        self._ended = threading.Event()
        self._progress, self._unreported, self._reported = time.monotonic(), 0, 0.0
        self._channel = Channel(link)
        self._channel.listen(self._hear, self._lose)
        start_thread("parts", self._watch)

    def pass_on(self, use: RecordUse) -> None:
        """Rank 0 records what the other ranks have read."""
        self._channel.post({"say": "used", "use": use.model_dump_json(exclude_unset=True)})

    def offer(self, size: int) -> Offer:
        """Get ready to stage. Threads start here, because none can while the interpreter exits."""
        welcome = self._member.welcome
        self._threads = self._threads or _Threads()
        shared = Path(welcome["spool"])
        if (welcome["host"], shared.parents[2]) == (host_name(), self._home) and os.access(shared, os.W_OK):
            return Offer(size=size)
        if not self._spool:
            url = welcome["url"] and _home.resolve_url()
            meta = Meta(url=url, run=self._run, attempt=welcome["attempt"], rank=self._member.rank)
            self._spool = Spool.create(self._home, meta)
        return Offer(size=size, disk=f"{host_name()} {self._home}", free=free_bytes(self._spool.folder))

    def hold(self, key: str, step: int, snapshot: Snapshot) -> Offer | None:
        """Keep the snapshot until rank 0 has it staged or released."""
        offer = None
        try:
            offer = self.offer(sum(blob.size for blob in snapshot.blobs)) if snapshot.blobs else None
        finally:
            if not offer:
                snapshot.release()
        if offer:
            self._parts[key] = _Part(key, snapshot)
            if self._job:
                note(self._job.unsaved, f"Rank {self._member.rank} ended before its part of step {step} was written.")
            if self._ended.is_set():
                self._lose()
        return offer

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Meanwhile rank 0 must not fall silent."""
        self._is_saving = True
        try:
            yield
        finally:
            self._is_saving = False

    def _hear(self, message: Message, _: bytearray) -> None:
        order, key, threads = message["do"], message.get("key", ""), self._threads
        if order == "stacks":
            stack = collecting.of_this_process(self._member.rank)
            self._channel.post({"say": "stacks", "stack": stack.model_dump()})
            return
        self._progress = time.monotonic()
        if order == "go":
            self._dismissal = message
            self._channel.cut()
        elif order == "stage" and message["copy"] is not None:
            self._parts[key] = _Part(key, None)
        if not (threads and (part := self._parts.get(key))):
            return
        if order == "stage":
            threads.staging.submit(partial(self._stage, threads, part, message, self.listed))
        elif order == "sealed":
            part.is_sealed = True
        elif order == "upload":
            threads.sending.submit(partial(self._upload, threads, part, message["project"], set(message["missing"])))
        elif order == "hand_over":
            threads.handing.submit(partial(self._hand_over, part))
        elif order == "release":
            self._release(part, message["kept"])

    def _say(self, word: str, part: _Part, **fields: object) -> None:
        self._progress = time.monotonic()
        self._channel.post({"say": word, "key": part.key, **fields})

    def _stage(self, threads: _Threads, part: _Part, order: Message, listed: Mapping[str, Path]) -> None:
        staged = self._spool and self._spool.staging.get(part.key)
        part.folder = staged.files if staged else Path(order["folder"])
        snapshot, names = part.snapshot, order["copy"]
        try:
            if order["incoming"]:
                Copies(self._home).make_room(self._run, order["incoming"])
            if staged:
                writing.create(part.folder, {blob.file for blob in snapshot.blobs} if snapshot else names)
            if snapshot:
                written = writing.write_snapshot(snapshot, part.folder, threads.hashing)
            else:
                writing.copy_files({name: listed[name] for name in names}, part.folder, threads.hashing)
                self._say("copied", part)
                written = writing.describe_files(names, part.folder, threads.hashing, with_checksums=bool(staged))
            part.places = written.places
            if staged and self._spool:
                parts.seal(staged, part.places)
                self._spool.staging.unsynced[part.key] = time.monotonic()
        except Exception as error:
            self._say("failed", part, why=f"cannot write to {part.folder.parent.parent}: {error}")
        else:
            self._say("staged", part, written=written.model_dump())
        finally:
            self._free(part)

    def _free(self, part: _Part) -> None:
        if snapshot := part.snapshot:
            part.snapshot = None
            snapshot.release()
        if self._job and not any(other.snapshot for other in self._parts.copy().values()):
            self._job.unsaved.unlink(missing_ok=True)

    def _upload(self, threads: _Threads, part: _Part, project: str, missing: set[str]) -> None:
        def advance(size: int) -> None:
            if part.is_released or self._ended.is_set():
                raise CheckpointError("The upload was abandoned.")
            self._unreported += size
            if time.monotonic() - self._reported > TICK_SECONDS:
                sent, self._unreported, self._reported = self._unreported, 0, time.monotonic()
                self._say("sent", part, sent=sent)

        try:
            self._transport = transport = self._transport or Transport(patience=_PATIENCE_SECONDS)
            if not transport.token:
                raise UsageError(f"It has no token for {transport.url}.")
            _blobs.send(transport, threads.uploads, project, parts.ranges(part.folder, part.places, missing), advance)
        except Exception as error:
            self._say("cannot", part, why=str(error), lasting=isinstance(error, AuthError | UsageError))
        else:
            self._say("uploaded", part)

    def _hand_over(self, part: _Part) -> None:
        try:
            for place in part.places:
                data = parts.read_blob(part.folder, place)
                sent = self._channel.post({"say": "blob", "key": part.key, **place._asdict()}, data)
                while not (wait([sent], 1).done or self._ended.is_set()):
                    pass
                if part.is_released or self._ended.is_set():
                    return
                self._progress = time.monotonic()
        except OSError as error:
            self._say("failed", part, why=f"cannot read its part: {error}")
        else:
            self._say("handed", part)

    def _release(self, part: _Part, is_kept: bool) -> None:
        def remove() -> None:
            self._free(part)
            if self._spool:
                if is_kept:
                    Copies(self._home).keep(self._run, part.key, part.folder, part.places)
                self._spool.staging.get(part.key).remove()
                self._spool.staging.unsynced.pop(part.key, None)

        part.is_released = True
        self._parts.pop(part.key, None)
        if self._threads:  # Its files may still be being written.
            self._threads.staging.submit(remove)

    def _lose(self) -> None:
        """Only a part of a whole checkpoint is of any use without rank 0."""
        self._ended.set()
        unsent = self._dismissal["unsent"] if self._dismissal else None
        if unsent is None and self._parts:
            self._dismissal = {"unsent": None, "failure": None, "loss": f"{self._loss} in the middle of a save."}
        for part in self._parts.copy().values():
            if not part.is_sealed or (unsent is not None and part.key not in unsent):
                self._release(part, part.is_sealed)

    def _watch(self) -> None:
        settings = self._settings
        while not self._ended.wait(TICK_SECONDS):
            limit = settings.rank_timeout if self._member.is_asking else math.inf
            how = f"for {limit:g} s (EPOCHAL_RANK_TIMEOUT)"
            if self._is_saving or self._is_closing or any(part.snapshot for part in self._parts.copy().values()):
                limit, how = most_silence(settings)
            if self._channel.tick(limit):
                self._loss = f"Rank 0 was silent {how}"
                self._member.give_up(f"{self._loss}.")
                self._channel.cut()
            if self._spool and self._threads and (due := self._spool.staging.overdue()):
                self._threads.handing.submit(partial(self._spool.staging.sync, due))

    def before_hard_exit(self) -> None:
        """Like `close`, for a process that will run no exit handler, and so tells rank 0 nothing of how it ended."""
        if self._parts and not self._is_closing:
            self._member.give_up("This rank is exiting.")
            self.close(lambda: True)

    def close(self, is_hurried: Callable[[], bool]) -> EpochalError | None:
        """Wait until no checkpoint needs this rank any more. Returns the error to raise, if one was lost."""
        self._is_closing = True
        try:
            self._await_dismissal(is_hurried)
        finally:
            self._channel.cut()
            self._ended.wait(1)
            self._lose()
            self._clean_up()
        ending = self._dismissal or {}
        if loss := ending.get("loss"):
            return RankError(loss)
        if failure := ending.get("failure"):
            return CheckpointError(failure)
        if self._spool and not (self._job or is_hurried()):  # The run has finished. A job's worker sees to its own.
            Copies(self._home).remove(self._run)
        return None

    def _await_dismissal(self, is_hurried: Callable[[], bool]) -> None:
        hurried, self._progress = is_hurried(), time.monotonic()
        self._channel.post({"say": "leaving", "hurried": hurried})
        while self._threads and not self._ended.wait(TICK_SECONDS):
            if time.monotonic() - self._progress > max(self._settings.rank_timeout, self._settings.hang_timeout):
                self._loss = "Rank 0 made no progress (EPOCHAL_RANK_TIMEOUT)"
                return
            if not hurried and (hurried := is_hurried()):
                self._channel.post({"say": "leaving", "hurried": True})

    def _clean_up(self) -> None:
        if threads := self._threads:
            wait([threads.staging.submit(lambda: None)])
            threads.close()
        if spool := self._spool:
            try:
                if self._parts and spool.meta.url:
                    self._transport = self._transport or Transport()
                    parts.deliver(spool, self._transport, 0)
            except (EpochalError, RuntimeError) as error:  # No thread can start while the interpreter exits.
                warn(f"{error} This rank's parts wait in {spool.folder}. Send them with: epochal sync")
                spool.close()
            else:
                spool.remove()
        if self._transport:
            self._transport.close()

    def disown(self) -> None:
        self._channel.link.socket.close()
