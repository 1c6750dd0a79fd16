"""The side of every rank but 0: it finds rank 0, and asks it in each call that all ranks make."""

import socket
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

import psutil

from epochal._errors import CheckpointError, RankError
from epochal._notices import Notices
from epochal._settings import Settings
from epochal._tracking.ranks.folders import Freshness, Listing
from epochal._tracking.ranks.link import Link, Message, unpack_error
from epochal._tracking.ranks.rendezvous import Rendezvous
from epochal._tracking.ranks.world import World
from epochal._tracking.saver import list_files

_CONNECT_SECONDS = 10
_QUIET_SECONDS = 60

_endings_seen: set[str] = set()


class Member:
    def __init__(self, world: World) -> None:
        """Waits for rank 0's `init`, and raises what that raised."""
        self.rank = world.rank
        self._link, self.welcome = _find_leader(world)
        self._broken = None if self._link else "Rank 0 had ended the run before this rank called init."
        if "error" in self.welcome:
            self.disown()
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
        link.send({"call": call, "value": value})
        while (reply := link.receive()) and "wait" in reply:
            pass
        self._broken = None
        if reply and "error" not in reply:
            return reply["value"]
        hung = f", or has hung for {timeout:g} s (EPOCHAL_RANK_TIMEOUT)" if timeout else ""
        error = unpack_error(reply["error"]) if reply else RankError(f"Rank 0 died{hung}. Its output may say why.")
        if isinstance(error, RankError):
            self._broken = str(error)
        raise error

    def agree_to_stop(self, wanted: bool) -> bool:
        return bool(self.ask("should_stop", wanted))

    def offer(self, source: Path | None, freshness: Freshness) -> Collection[Path]:
        """Wait in `save_files`, and send the files that rank 0 asks for. Returns those that this rank has listed."""
        files: dict[str, Path] = {}
        listing: Listing = {}
        request = self.ask("save_files")
        while request:
            if "list" in request:
                try:
                    files = list_files(source) if source and source.is_dir() else {}
                    listing = freshness.listing(files)
                    answer: Message = {"files": listing}
                except (OSError, ValueError) as error:
                    answer = {"error": str(error)}
                request = self.ask("listed", answer)
            else:
                self._send(files[request["send"]], listing[request["send"]][0])
                request = self.ask("sent")
        return files.values()

    def _send(self, path: Path, size: int) -> None:
        link, sent = self.link, None
        try:
            with path.open("rb") as file:
                sent = link.socket.sendfile(file, count=size) if size else 0
            if sent != size:
                raise OSError("it shrank while it was saved")
        except OSError as error:
            raise CheckpointError(f"Cannot send {path} to rank 0: {error}.") from None
        finally:
            if sent != size:  # Rank 0 counts bytes, and would take a message for some of them.
                self.disown()
                self._broken = f"This rank could not send {path}, and is out of step with the others."

    def leave(self, failure: str | None) -> None:
        if self._link:
            self._link.send({"left": failure})
            self._link.close()
        self._link, self._broken = None, self._broken or "This rank has left the run."

    def disown(self) -> None:
        if self._link:
            self._link.socket.close()
        self._link = None


def _find_leader(world: World) -> tuple[Link | None, Message]:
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
                return None, notice["welcome"]
        waited = time.monotonic() - start
        if waited > timeout:
            raise RankError(f"Rank {world.rank} has not found rank 0 in {timeout:g} s (EPOCHAL_RANK_TIMEOUT). {advice}")
        if waited > _QUIET_SECONDS:
            notices.warn(f"Rank {world.rank} is waiting for rank 0. {advice}")
        time.sleep(min(0.02 + waited / 20, 0.5))


def _knock(world: World, notice: Message) -> tuple[Link, Message] | None:
    host = "127.0.0.1" if world.is_one_host else world.master
    try:
        link = Link(socket.create_connection((host, notice["port"]), _CONNECT_SECONDS))
    except OSError:
        return None
    link.send({"rank": world.rank, "secret": notice["secret"]})
    try:
        welcome = link.receive()
    except ValueError:  # The notice is old, and something else has the port now.
        welcome = None
    if not isinstance(welcome, dict) or not welcome.keys() & {"id", "error"}:
        link.close()
        return None
    link.socket.settimeout(None)
    return link, welcome
