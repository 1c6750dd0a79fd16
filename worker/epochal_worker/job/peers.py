"""One node's view of the others in its attempt.

Nodes learn each other's addresses through the server. From then on they exchange a line each second, which shows that
they reach each other, and tells of a stop at once.
"""

import hmac
import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

from pydantic import BaseModel

from epochal import ApiError, EpochalError, Settings, UnreachableError
from epochal.internal import Pulse, Verdict, route, start_thread
from epochal.protocol import nodes as wire
from epochal.protocol.nodes import Contact, ReportNode
from epochal.protocol.runs import FinishAttempt, StartedRun
from epochal_worker.job import addresses
from epochal_worker.job.console import told_by_server
from epochal_worker.job.host import Host
from epochal_worker.job.outcome import StopReason

_NEIGHBOURS = 7
_EXCHANGE_SECONDS = 5
_ANNOUNCE_SECONDS = 3
_ADVICE = " Let the hosts reach each other on all TCP ports, or give their workers other addresses with --address."
_FOR_ALL: tuple[StopReason, ...] = ("cancelled", "timeout", "diverged", "stalled")
_SHARED: dict[str, StopReason] = {reason: reason for reason in _FOR_ALL}
"""The reasons to stop that hold for every node."""


class News(BaseModel):
    """What a node tells the others of its progress."""

    pulse: Pulse = Pulse()
    verdict: Verdict | None = None
    recorded: str | None = None
    """The key of the last verdict for which it has taken its stacks."""


class _Greeting(BaseModel):
    key: str
    node: int
    listens: bool
    stop: str | None
    news: News | None = None


def targets(node: int, count: int) -> set[int]:
    """Those that a node calls: node 0, so that any split shows, and its next few, so that the work stays small."""
    return {0, *((node + step) % count for step in range(1, _NEIGHBOURS + 1))} - {node}


def report_ending(host: Host, run: StartedRun, report: FinishAttempt) -> None:
    """Call it once a node's processes have ended, so that the others need not wait while its outputs are stored."""
    if report.node is not None:
        address = route("runs", run.id, "attempts", run.attempt, "nodes", report.node)
        with suppress(ApiError):
            host.persist(lambda: host.transport.call("PUT", address, ReportNode(ending=report), timeout=10))


class Peers:
    def __init__(self, host: Host, run: StartedRun, node: int, count: int, listens: Callable[[], bool]) -> None:
        """`listens` says whether this node's script reads `should_stop`."""
        self.contacts: list[Contact] = []
        self.news = News()
        self.heard: dict[int, News] = {}
        self.is_orderly = False
        """Another node has been asked to stop, so its ranks are still there to save with."""
        self._host, self.node, self._listens = host, node, listens
        self._address = route("runs", run.id, "attempts", run.attempt, "nodes", node)
        self._targets = targets(node, count)
        self._callers = {other for other in range(count) if node in targets(other, count)}
        self._timeout = Settings().peer_timeout
        self._told: StopReason | None = None
        self._announced: StopReason | None = None
        self._listening: dict[int, bool] = {}
        self._reached: set[int] = set()
        self._informed: set[int] = set()
        self._failing: dict[int, tuple[float, OSError]] = {}
        self._changed = threading.Condition()
        self.has_met = self._is_closed = False
        self._held = ExitStack()

    def meet(self, tick: Callable[[], None], say: Callable[[str], None]) -> None:
        """Returns once all are ready, and this one and its neighbours reach each other. `tick` raises to give up."""
        given = self._host.address or addresses.toward_server(self._host.transport.url)
        listener = self._held.enter_context(addresses.listen(given or ""))
        own = Contact(
            address=given or addresses.LOOPBACK,
            is_provisional=not given,
            port=addresses.reserve_port(self._held),
            peer_port=listener.getsockname()[1],
            key=secrets.token_hex(16),
        )
        self.contacts = self._await_contacts(own, tick, say)
        start_thread("peers", partial(self._answer_all, listener))
        for other in self._targets:
            start_thread("peer", partial(self._keep_calling, other))
        while self._callers or self._targets - self._reached:
            tick()
            time.sleep(0.01)
        self.has_met = True

    def stop_reason(self) -> StopReason | None:
        return self._told

    def announce(self, reason: StopReason) -> None:
        """Have all nodes stop in good order, so that their ranks can save together. Their answers say who listens."""
        with self._changed:
            self._announced = reason
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._informed >= self._targets - self._failing.keys(), _ANNOUNCE_SECONDS)

    @property
    def is_anyone_listening(self) -> bool:
        return any(self._listening.copy().values())

    @property
    def is_judge(self) -> bool:
        """Of stalls. Node 0 hears from all, and once it has ended, each of the others judges what it hears."""
        failure = self._failing.get(0)
        return 0 not in self._targets or bool(failure and isinstance(failure[1], ConnectionRefusedError))

    def trouble(self) -> str | None:
        """Which node this one has not reached for a while, if any."""
        for other, (since, error) in sorted(self._failing.copy().items()):
            is_gone = isinstance(error, ConnectionRefusedError) and self._told != "unreachable"
            if not is_gone and time.monotonic() - since >= min(self._timeout, _EXCHANGE_SECONDS):
                own, theirs = self.contacts[self.node], self.contacts[other]
                return (
                    f"Node {self.node} at {own.address} cannot reach node {other} at {theirs.address}, port"
                    f" {theirs.peer_port}: {error.strerror or error}.{'' if self.has_met else _ADVICE}"
                )
        return None

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        self._held.close()

    def _ask(self, contact: Contact | None = None) -> wire.Peers:
        method, body = ("PUT", ReportNode(contact=contact)) if contact else ("GET", None)
        peers = wire.Peers.model_validate(self._host.transport.call(method, self._address, body, timeout=5))
        self._told = self._told or told_by_server(peers.stop)
        return peers

    def _await_contacts(self, own: Contact, tick: Callable[[], None], say: Callable[[str], None]) -> list[Contact]:
        started, reported, has_said = time.monotonic(), None, False
        while True:
            with suppress(UnreachableError):
                peers = self._ask(None if own == reported else own).items
                reported, contacts = own, [peer.contact for peer in peers if peer.contact]
                outside = [contact.address for contact in contacts if not addresses.is_loopback(contact.address)]
                if own.is_provisional and outside:
                    address = addresses.toward(outside[0]) or own.address
                    own = own.model_copy(update={"address": address, "is_provisional": False})
                    continue
                is_settled = not outside or not any(contact.is_provisional for contact in contacts)
                if len(contacts) == len(peers) and is_settled:
                    return contacts
                if not has_said and time.monotonic() - started > 10 and len(contacts) < len(peers):
                    has_said = True
                    late = ", ".join(f"node {peer.node} ({peer.host})" for peer in peers if not peer.contact)
                    say(f"epochal: Waiting for {late[:500]} to get ready.\n")
            tick()
            time.sleep(min(0.03 + (time.monotonic() - started) / 50, 0.5))

    def _greeting(self) -> bytes:
        listens = self._listens() or (self.node == 0 and self.is_anyone_listening)  # Node 0 hears from all.
        own = _Greeting(key=self.contacts[0].key, node=self.node, listens=listens, stop=self._announced, news=self.news)
        return own.model_dump_json().encode() + b"\n"

    def _hear(self, connection: socket.socket) -> int:
        """Returns which node spoke."""
        with connection.makefile("rb") as stream, suppress(ValueError):
            heard = _Greeting.model_validate_json(stream.readline(1024))
            if hmac.compare_digest(heard.key.encode(), self.contacts[0].key.encode()):
                self._listening[heard.node] = heard.listens
                if heard.news:
                    self.heard[heard.node] = heard.news
                if heard.stop and not self.is_orderly:
                    self.is_orderly = True
                    self._told = _SHARED.get(heard.stop, "peer_stopped")
                return heard.node
        raise ConnectionError("what answers there is not that node")

    def _answer_all(self, listener: socket.socket) -> None:
        def answer(connection: socket.socket) -> None:
            with connection, suppress(OSError):
                connection.settimeout(_EXCHANGE_SECONDS)
                caller = self._hear(connection)
                connection.sendall(self._greeting())
                self._callers.discard(caller)

        with suppress(OSError):
            listener.settimeout(0.2)  # Closing it does not wake an accept.
        while not self._is_closed:
            with suppress(OSError, RuntimeError):
                start_thread("peer", partial(answer, listener.accept()[0]))

    def _call(self, other: int) -> None:
        theirs = self.contacts[other]
        with socket.create_connection((theirs.address, theirs.peer_port or 0), _EXCHANGE_SECONDS) as connection:
            connection.sendall(self._greeting())
            if self._hear(connection) != other:
                raise ConnectionError("another node answers there")

    def _keep_calling(self, other: int) -> None:
        has_left = False
        while not self._is_closed:
            began, announced = time.monotonic(), self._announced
            try:
                self._call(other)
            except OSError as error:
                since = self._failing.get(other, (began,))[0]
                self._failing[other], self._listening[other] = (since, error), False
                if isinstance(error, ConnectionRefusedError):
                    self.heard.pop(other, None)
                has_left |= other in self._reached and isinstance(error, ConnectionRefusedError)
                if time.monotonic() - since >= self._timeout and self._give_up_on(other, has_left):
                    return
            else:
                has_left = False
                self._failing.pop(other, None)
                self._reached.add(other)
            with self._changed:
                if announced and other not in self._informed:
                    self._informed.add(other)
                    self._changed.notify_all()
                if announced == self._announced and not self._is_closed:
                    self._changed.wait(1 if self.has_met else 0.2)

    def _give_up_on(self, other: int, has_left: bool) -> bool:
        """A node that has finished is silent too, and an outage of the server must not make that a fault."""
        try:
            if self._ask().items[other].has_ended:
                self._targets = self._targets - {other}
                del self._failing[other]
                return True
        except EpochalError:
            if has_left:
                return False
        self._told = self._told or "unreachable"
        return True
