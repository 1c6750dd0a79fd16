"""Rank 0's side: it lets the others in, and meets them in each call that all ranks make."""

import hmac
import secrets
import selectors
import socket
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from epochal._errors import RankError
from epochal._notices import Notices
from epochal._settings import Settings
from epochal._threads import start_thread
from epochal._tracking.ranks.link import Link, Message, pack_error
from epochal._tracking.ranks.rendezvous import Rendezvous
from epochal._tracking.ranks.world import World

_HELLO_SECONDS = 5
_GOODBYE_SECONDS = 5
_QUIET_SECONDS = 60
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_RULE = "Every rank must call save, restore, should_save and should_stop, in the same order and as often."

Join = Callable[[int, Link, Callable[[str], None]], None]
"""Takes a rank, its second connection, and a way to give that rank up."""


@dataclass
class Meeting:
    values: dict[int, Any]
    """What each of the other ranks has brought."""
    reply: Any = None


class Alone:
    """In place of `Leader`, for a process that meets no other rank."""

    size = world_size = 1
    has_several_disks = False

    def __init__(self, rank: int = 0) -> None:
        self.rank = rank

    @contextmanager
    def meet(self, call: str) -> Iterator[Meeting]:
        yield Meeting({})

    def agree_to_stop(self, wanted: bool) -> bool:
        return wanted

    def tell(self, message: Message) -> None:
        pass

    def gather(self, call: str, timeout: float = 0) -> dict[int, Any]:
        return {}

    def close(self, is_clean: bool) -> str | None:
        return None

    def disown(self) -> None:
        pass


class Leader:
    """Making one waits for nobody, since the others may never call `init`."""

    rank = 0

    def __init__(self, world: World, welcome: Message, on_join: Join) -> None:
        self.links: dict[int, Link] = {}
        self.world_size, self.has_several_disks = world.size, world.has_several_disks
        self._on_join = on_join
        self._channels: dict[int, Link] = {}
        """Each rank opens its second connection first."""
        self._expelled: dict[int, str] = {}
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
        if hello.get("channel"):
            if earlier := self._channels.get(rank):
                earlier.close()
            self._channels[rank] = link
            link.socket.settimeout(None)
            link.send({})
            return True
        if rank not in self._channels:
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
            # A rank may hang in the middle of a message, too.
            link.socket.settimeout(max(self._settings.rank_timeout, _QUIET_SECONDS))
            self._on_join(rank, self._channels.pop(rank), partial(self._expel, rank, link))
            link.send(self._welcome)
            self.links[rank] = link
            self._absent.remove(rank)
            if not self._absent:
                self._rendezvous.clear()
            self._door.notify()
        return True

    def _expel(self, rank: int, link: Link, why: str) -> None:
        """From any thread."""
        self._expelled[rank] = why
        with suppress(OSError):
            link.socket.shutdown(socket.SHUT_RDWR)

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

    def agree_to_save(self, stopping: bool, due: bool) -> tuple[bool, bool]:
        """Any rank's stop counts, but only this one's clock."""
        with self.meet("should_save") as meeting:
            stopping = stopping or any(meeting.values.values())
            meeting.reply = stopping + 2 * due
        return stopping, due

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
            died = f"Rank {rank} died without a word: it was killed, or crashed outside Python."
            self._crashes.append(self._expelled.get(rank, died))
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
        for links in (self.links, self._channels):
            while links:
                links.popitem()[1].socket.close()


def _name(ranks: Collection[int]) -> str:
    return f"Rank {min(ranks)}" + (f" (and {len(ranks) - 1} more)" if len(ranks) > 1 else "")
