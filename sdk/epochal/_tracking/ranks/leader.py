"""Rank 0's side: it lets the others in, and meets them in each call that all ranks make."""

import hmac
import secrets
import selectors
import socket
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from epochal._errors import RankError
from epochal._notices import Notices
from epochal._settings import Settings
from epochal._threads import start_thread
from epochal._tracking.ranks import folders
from epochal._tracking.ranks.link import Link, Message, pack_error
from epochal._tracking.ranks.rendezvous import Rendezvous
from epochal._tracking.ranks.world import World
from epochal._tracking.saver import Remote
from epochal.protocol.files import check_path

_HELLO_SECONDS = 5
_GOODBYE_SECONDS = 5
_QUIET_SECONDS = 60
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_RULE = "Every rank that calls init must call save, restore and should_stop, in the same order and as often."


@dataclass
class Meeting:
    values: dict[int, Any]
    """What each of the other ranks has brought."""
    reply: Any = None


class Alone:
    """In place of `Leader`, for a process that meets no other rank."""

    size = 1

    def __init__(self, rank: int = 0) -> None:
        self.rank = rank

    @contextmanager
    def meet(self, call: str) -> Iterator[Meeting]:
        yield Meeting({})

    def agree_to_stop(self, wanted: bool) -> bool:
        return wanted

    def gather_files(self, own: dict[str, Path], **_: object) -> tuple[dict[str, Path], dict[str, Remote]]:
        return own, {}

    def close(self, is_clean: bool) -> str | None:
        return None

    def disown(self) -> None:
        pass


class Leader:
    """Making one waits for nobody, since the others may never call `init`."""

    rank = 0

    def __init__(self, world: World, welcome: Message) -> None:
        self.links: dict[int, Link] = {}
        self._world, self._welcome = world, welcome
        self._rendezvous, self._notices = Rendezvous(world), Notices()
        self._settings = Settings()
        self._absent = set(range(1, world.size))
        self._door = threading.Condition()
        self._is_admitting = True
        self._broken: str | None = None
        self._crashes: list[str] = []
        self._secret = secrets.token_hex(16)
        if world.is_one_host:
            self._listener = socket.create_server(("127.0.0.1", 0))
        elif socket.has_dualstack_ipv6():
            self._listener = socket.create_server(("", 0), family=socket.AF_INET6, dualstack_ipv6=True)
        else:
            self._listener = socket.create_server(("", 0))
        self._rendezvous.post({"port": self._listener.getsockname()[1], "secret": self._secret})
        start_thread("ranks", self._admit_all)

    @property
    def size(self) -> int:
        return 1 + len(self.links)

    def _admit_all(self) -> None:
        with self._listener, suppress(OSError):
            while self._absent:
                link = Link(self._listener.accept()[0])
                if not self._admit(link):
                    link.close()

    def _admit(self, link: Link) -> bool:
        link.socket.settimeout(_HELLO_SECONDS)
        try:
            hello = link.receive() or {}
            rank = hello["rank"]
            if not hmac.compare_digest(hello["secret"], self._secret) or rank not in self._absent:
                return False
        except (ValueError, TypeError, KeyError):
            return False
        with _Selector() as selector:
            selector.register(link.socket, selectors.EVENT_READ)
            if selector.select(0):  # A rank says no more before its welcome, so this one gave up and will knock again.
                return False
        with self._door:
            if not self._is_admitting:
                late = RankError(
                    f"Rank {rank} called init after rank 0 had gone on without it. Call init earlier, such as straight"
                    " after init_process_group, or raise EPOCHAL_JOIN_TIMEOUT."
                )
                link.send({"error": pack_error(late, 0)})
                return False
            link.socket.settimeout(None)
            link.send(self._welcome)
            self.links[rank] = link
            self._absent.remove(rank)
            if not self._absent:
                self._rendezvous.clear()
            self._door.notify()
        return True

    def _wait_for_all(self) -> None:
        with self._door:
            self._door.wait_for(lambda: not self._absent, self._settings.join_timeout)
            if self.links:  # So this is not a script that calls `init` on rank 0 alone.
                self._door.wait_for(lambda: not self._absent, self._settings.rank_timeout)
            self._is_admitting = False
        if not self.links:
            self._notices.warn(
                f"No other rank has called init in {self._settings.join_timeout:g} s, so rank 0 goes on alone: only it"
                " restores and sees should_stop. If that is meant, pass distributed=False to init to spare this wait."
            )
        elif self._absent:
            raise RankError(f"{_name(self._absent)} did not call init. Call it on every rank, or on rank 0 alone.")

    @contextmanager
    def meet(self, call: str) -> Iterator[Meeting]:
        """Wait until all are in `call`. They stay there until the block ends, and get its reply or raise its error."""
        if self._broken:
            raise RankError(self._broken)
        try:
            if self._is_admitting:
                self._wait_for_all()
            meeting = Meeting(self.gather(call, self._settings.rank_timeout))
            yield meeting
        except BaseException as error:
            packed = pack_error(error, 0)
            if packed["class"] is None:
                self._broken = packed["text"]
            self.tell({"error": packed})
            raise
        self.tell({"value": meeting.reply})

    def agree_to_stop(self, wanted: bool) -> bool:
        with self.meet("should_stop") as meeting:
            meeting.reply = wanted = wanted or any(meeting.values.values())
        return wanted

    def gather_files(
        self, own: dict[str, Path], freshness: folders.Freshness, is_folder: bool
    ) -> tuple[dict[str, Path], dict[str, Remote]]:
        """Inside a meeting, find what the ranks of other hosts have put in their folders. So none need be shared."""
        if not (is_folder and self._world.has_several_disks):
            return own, {}
        self.tell({"value": {"list": True}})
        listings = self.gather("listed")
        for rank, listed in listings.items():
            if "error" in listed:
                raise ValueError(f"on rank {rank}, {listed['error']}")
        found = {0: freshness.listing(own)} | {rank: listed["files"] for rank, listed in listings.items()}
        owners = folders.owners(found)
        return {name: path for name, path in own.items() if not owners[name]}, {
            check_path(name): Remote(found[rank][name][0], partial(self._fetch, rank, name, found[rank][name][0]))
            for name, rank in owners.items()
            if rank
        }

    def _fetch(self, rank: int, name: str, size: int, target: Path) -> None:
        link = self.links[rank]
        with target.open("wb") as out:
            link.send({"value": {"send": name}})
            try:
                link.receive_file(size, out)
            except OSError as error:  # The rest of the bytes may still be on their way, so nothing more can be said.
                self.links.pop(rank).close()
                raise RankError(f"Cannot copy {name} from rank {rank} to {target}: {error}.") from None
        if (message := self._receive(rank)) is None or message["call"] != "sent":
            raise RankError(f"Rank {rank} has not sent {name} whole.")

    def tell(self, message: Message) -> None:
        for link in self.links.values():
            link.send(message)

    def gather(self, call: str, timeout: float = float("inf")) -> dict[int, Any]:
        values: dict[int, Any] = {}
        start = time.monotonic()
        while awaited := self.links.keys() - values.keys():
            waited = time.monotonic() - start
            if waited > timeout:
                raise RankError(
                    f"{_name(awaited)} did not reach {call} within {timeout:g} s (EPOCHAL_RANK_TIMEOUT). {_RULE}"
                )
            if waited > _QUIET_SECONDS:
                self._notices.warn(f"Rank 0 is waiting in {call}. {_name(awaited)} has not come. {_RULE}", call)
            for rank in self._ready(awaited, min(timeout, 1)):
                if message := self._receive(rank):
                    if message["call"] != call:
                        raise RankError(f"Rank 0 is in {call}, but rank {rank} is in {message['call']}. {_RULE}")
                    values[rank] = message["value"]
                elif self._crashes:
                    raise RankError(self._crashes[0])
        return values

    def hear(self, ranks: Collection[int], timeout: float) -> list[tuple[int, Message]]:
        """The next message of each rank that has one within `timeout`. Raises if a rank has failed."""
        heard = [(rank, self._receive(rank)) for rank in self._ready(ranks, timeout)]
        if self._crashes:
            raise RankError(self._crashes[0])
        return [(rank, message) for rank, message in heard if message]

    def _ready(self, ranks: Collection[int], timeout: float) -> list[int]:
        if buffered := [rank for rank in ranks if self.links[rank].has_message]:
            return buffered
        with _Selector() as selector:
            for rank in ranks:
                selector.register(self.links[rank].socket, selectors.EVENT_READ, rank)
            return [key.data for key, _ in selector.select(timeout)]

    def _receive(self, rank: int) -> Message | None:
        """None if it has left, which is no fault if it did so in good order: rank 0 may have more to do."""
        message = self.links[rank].receive()
        if message and "left" not in message:
            return message
        self.links.pop(rank).close()
        if message is None:
            self._crashes.append(f"Rank {rank} died without a word: it was killed, or crashed outside Python.")
        elif message["left"]:
            self._crashes.append(f"Rank {rank} failed: {message['left']}")
        return None

    def close(self, is_clean: bool) -> str | None:
        """Returns how another rank has failed, if one has."""
        with self._door:
            self._is_admitting = False
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        if self._absent:
            self._rendezvous.post_ending(self._absent, self._welcome)
        why = f"Rank 0 has finished the run. {_RULE}" if is_clean else "Rank 0 has failed or was interrupted."
        self.tell({"error": pack_error(RankError(why), 0)})
        # Not for long: the others may be waiting for this rank, in a barrier that comes after its `finish`.
        deadline = time.monotonic() + _GOODBYE_SECONDS
        while self.links and not self._crashes and (left := deadline - time.monotonic()) > 0:
            for rank in self._ready(self.links, left):
                self._receive(rank)
        self.disown()
        return self._crashes[0] if self._crashes else None

    def disown(self) -> None:
        """A forked child's copies would keep the connections open after this process has died."""
        self._listener.close()
        while self.links:
            self.links.popitem()[1].socket.close()


def _name(ranks: Collection[int]) -> str:
    return f"Rank {min(ranks)}" + (f" (and {len(ranks) - 1} more)" if len(ranks) > 1 else "")
