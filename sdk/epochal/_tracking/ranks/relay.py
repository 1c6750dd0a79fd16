"""While the ranks load, rank 0 fetches blobs for those that cannot, and each side hears that the other lives."""

import hashlib
import json
import socket
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

from epochal._client.reading import THREADS, Get, Wanted, new_buffer
from epochal._copies import Place
from epochal._errors import RankError
from epochal._settings import Settings
from epochal._threads import Pool
from epochal._tracking.ranks.leader import Leader
from epochal._tracking.ranks.link import Message, pack_error, unpack_error
from epochal._tracking.ranks.member import Member


def _beat_seconds(timeout: float) -> float:
    return min(timeout / 4, 10)


class Relay:
    """Rank 0's side. A rank hangs if it has neither got nor awaited a blob for `EPOCHAL_RANK_TIMEOUT`."""

    def __init__(self, ranks: Leader, get: Get) -> None:
        self._ranks, self._get = ranks, get
        self._timeout = Settings().rank_timeout
        self._links = dict(ranks.links)
        self._sending = {rank: threading.Lock() for rank in self._links}
        self._heard: dict[int, float] = {}
        self._awaiting: list[int] = []
        """A rank's number for each batch that is being fetched for it."""
        self._pool = Pool("relay", 1 + THREADS)
        self._listening: Future[None] | None = None
        self._is_closed = False
        for link in self._links.values():
            link.socket.settimeout(self._timeout or None)

    def watched(self, get: Get) -> Get:
        """For rank 0's own blobs. Its work ends early if another rank is lost."""

        def get_own(wanted: Wanted) -> None:
            if self._listening and self._listening.done():
                self._listening.result()
            self._awaiting.append(0)
            self._get_for(0, get, wanted)

        return get_own

    def together(self, orders: Mapping[int, Message], work: Callable[[], Any]) -> dict[int, Any]:
        """Give the others their orders, and do `work`. Returns each rank's result, or its exception."""
        results: dict[int, Any] = {}
        worked = threading.Event()
        for rank in self._ranks.links:
            self._send(rank, {"value": orders[rank]})
        self._heard = dict.fromkeys([0, *self._links], time.monotonic())
        self._listening = self._pool.submit(partial(self._listen, results, worked))
        try:
            results[0] = work()
        except Exception as error:
            results[0] = error
        finally:
            worked.set()
        self._listening.result()
        return dict(sorted(results.items()))

    def _listen(self, results: dict[int, Any], worked: threading.Event) -> None:
        pause, beaten = min(_beat_seconds(self._timeout), 1), time.monotonic()
        while not self._is_closed:
            if awaited := self._ranks.links.keys() - results.keys():
                for rank, message in self._ranks.hear(awaited, pause):
                    self._heard[rank] = time.monotonic()
                    if message["call"] == "blobs":
                        self._awaiting.append(rank)
                        self._pool.submit(partial(self._serve, rank, [Place(*one) for one in message["value"]]))
                    elif message["call"] == "done":
                        results[rank] = message["value"]
                    elif message["call"] == "failed":
                        results[rank] = unpack_error(message["value"])
                    elif message["call"] != "reading":
                        raise RankError(f"Rank 0 is loading a checkpoint, but rank {rank} is in {message['call']}.")
            elif worked.wait(pause):
                return
            if silent := [rank for rank in sorted(awaited - results.keys()) if self._is_silent(rank)]:
                raise RankError(f"Rank {silent[0]} has hung for {self._timeout:g} s in loading (EPOCHAL_RANK_TIMEOUT).")
            is_alive = worked.is_set() or not self._is_silent(0)
            if is_alive and time.monotonic() - beaten >= _beat_seconds(self._timeout):
                beaten = time.monotonic()
                for rank in list(self._ranks.links):
                    if not self._sending[rank].locked():
                        self._send(rank, {"wait": True})

    def _is_silent(self, rank: int) -> bool:
        return rank not in self._awaiting and time.monotonic() - self._heard[rank] > self._timeout

    def _get_for(self, rank: int, get: Get, wanted: Wanted) -> None:
        try:
            get(wanted)
        finally:
            self._heard[rank] = time.monotonic()
            self._awaiting.remove(rank)

    def _serve(self, rank: int, batch: list[Place]) -> None:
        wanted = [(place, new_buffer(place.size)) for place in batch]
        try:
            self._get_for(rank, self._get, wanted)
        except Exception as error:
            self._send(rank, {"value": pack_error(error, 0)})
        else:
            self._send(rank, {"value": None}, *(blob for _, blob in wanted))

    def _send(self, rank: int, message: Message, *blobs: memoryview) -> None:
        connection = self._links[rank].socket
        with self._sending[rank]:
            try:
                if not self._is_closed:
                    connection.sendall(json.dumps(message).encode() + b"\n")
                    for blob in blobs:
                        connection.sendall(blob)
            except OSError:  # Half of it may have gone, so nothing more can be said.
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        """Afterwards the links are the meeting's again."""
        self._is_closed = True
        if self._listening:
            self._listening.exception()
        self._pool.close()
        for rank, link in self._links.items():
            with self._sending[rank], suppress(OSError):
                link.socket.settimeout(None)


class Uplink:
    """The side of another rank, whose threads take turns on its link."""

    def __init__(self, member: Member) -> None:
        self._member = member
        self._timeout = Settings().rank_timeout
        self._turn = threading.Lock()
        self._beaten = time.monotonic()

    def ask(self, call: str, value: Any) -> Any:
        with self._turn:
            return self._member.ask(call, value, self._timeout)

    def get(self, wanted: Wanted) -> None:
        with self._turn:
            link = self._member.link
            if failure := self._member.ask("blobs", [place for place, _ in wanted], self._timeout):
                raise unpack_error(failure)
            try:
                for _, buffer in wanted:
                    buffer[:] = link.receive_bytes(len(buffer))
            except OSError:
                self._member.leave(problem := "Rank 0 died or hung while it passed on a checkpoint.")
                raise RankError(problem) from None
        for place, buffer in wanted:
            if hashlib.sha256(buffer).hexdigest() != place.sha256:
                raise RankError(f"A part of {place.path} was damaged on its way from rank 0.")

    def watched(self, get: Get) -> Get:
        def get_and_tell(wanted: Wanted) -> None:
            get(wanted)
            if time.monotonic() - self._beaten >= _beat_seconds(self._timeout):
                self._beaten = time.monotonic()
                with self._turn:
                    self._member.link.send({"call": "reading"})

        return get_and_tell
