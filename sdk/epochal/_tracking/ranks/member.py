"""The side of every rank but 0: it finds rank 0, and asks it in each call that all ranks make."""

import socket
import time
from contextlib import ExitStack, closing, suppress
from typing import Any

import psutil

from epochal._errors import RankError
from epochal._notices import Notices
from epochal._settings import Settings
from epochal._tracking.ranks.link import Link, Message, unpack_error
from epochal._tracking.ranks.rendezvous import Rendezvous
from epochal._tracking.ranks.world import World

_CONNECT_SECONDS = 10
_QUIET_SECONDS = 60

_endings_seen: set[str] = set()


class Member:
    def __init__(self, world: World) -> None:
        """Waits for rank 0's `init`, and raises what that raised."""
        self.rank = world.rank
        self.is_asking = False
        self._loss: str | None = None
        self._link, self.channel, self.welcome = _find_leader(world)
        self._broken = None if self._link else "Rank 0 had ended the run before this rank called init."
        if "error" in self.welcome:
            self.disown()
            if self.channel:
                self.channel.close()
            raise unpack_error(self.welcome["error"])

    @property
    def link(self) -> Link:
        if self._broken or not self._link:
            raise RankError(self._broken)
        return self._link

    def ask(self, call: str, value: Any = None, timeout: float | None = None) -> Any:
        """Rank 0 may take as long as it needs, to evaluate or to wait for the server: its death would be noticed.

        With a `timeout`, it has to say that often that it still works.
        """
        link = self.link
        self._broken = f"This rank was interrupted in {call}, and is out of step with the others."
        link.socket.settimeout(timeout or None)
        self.is_asking = True
        try:
            link.send({"call": call, "value": value})
            while (reply := link.receive()) and "wait" in reply:
                pass
        finally:
            self.is_asking = False
        self._broken = None
        if reply and "error" not in reply:
            return reply["value"]
        hung = f", or has hung for {timeout:g} s (EPOCHAL_RANK_TIMEOUT)" if timeout else ""
        loss = self._loss or f"Rank 0 died{hung}. Its output may say why."
        error = unpack_error(reply["error"]) if reply else RankError(loss)
        if isinstance(error, RankError):
            self._broken = str(error)
        raise error

    def agree_to_stop(self, wanted: bool) -> bool:
        return bool(self.ask("should_stop", wanted))

    def agree_to_save(self, stopping: bool, due: bool) -> tuple[bool, bool]:
        answer = self.ask("should_save", stopping)
        return answer % 2 == 1, answer > 1

    def give_up(self, why: str) -> None:
        """From any thread, stop waiting for rank 0."""
        self._loss = why
        if link := self._link:
            with suppress(OSError):
                link.socket.shutdown(socket.SHUT_RDWR)

    def leave(self, failure: str | None) -> None:
        if self._link:
            self._link.send({"left": failure})
            self._link.close()
        self._link, self._broken = None, self._broken or "This rank has left the run."

    def disown(self) -> None:
        if self._link:
            self._link.socket.close()
        self._link = None


def _find_leader(world: World) -> tuple[Link | None, Link | None, Message]:
    rendezvous, notices, start = Rendezvous(world), Notices(), time.monotonic()
    born, timeout = psutil.Process().create_time(), Settings().rank_timeout
    advice = "Rank 0 must call init too. On several hosts, install torch, and set MASTER_ADDR and MASTER_PORT."
    while True:
        for notice in rendezvous.read():
            if "port" in notice:
                if joined := _knock(world, notice):
                    return joined
            elif world.rank in notice["absent"] and notice["ended"] > born and notice["id"] not in _endings_seen:
                _endings_seen.add(notice["id"])
                return None, None, notice["welcome"]
        waited = time.monotonic() - start
        if waited > timeout:
            raise RankError(f"Rank {world.rank} has not found rank 0 in {timeout:g} s (EPOCHAL_RANK_TIMEOUT). {advice}")
        if waited > _QUIET_SECONDS:
            notices.warn(f"Rank {world.rank} is waiting for rank 0. {advice}")
        time.sleep(min(0.02 + waited / 20, 0.5))


def _knock(world: World, notice: Message) -> tuple[Link, Link, Message] | None:
    address = "127.0.0.1" if world.is_one_host else world.master, notice["port"]
    hello = {"rank": world.rank, "secret": notice["secret"]}
    # A ValueError means that the notice is old, and something else has the port now.
    with ExitStack() as opened, suppress(OSError, ValueError):
        channel = opened.enter_context(closing(Link(socket.create_connection(address, _CONNECT_SECONDS))))
        channel.send({**hello, "channel": True})
        if channel.receive() != {}:
            return None
        link = opened.enter_context(closing(Link(socket.create_connection(address, _CONNECT_SECONDS))))
        link.send(hello)
        if isinstance(welcome := link.receive(), dict) and welcome.keys() & {"id", "error"}:
            for one in (link, channel):
                one.socket.settimeout(None)
            opened.pop_all()
            return link, channel, welcome
    return None
