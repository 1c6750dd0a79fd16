"""How the nodes of one attempt meet before they start, and which of their endings is the attempt's."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from epochal.protocol.base import Count, Label, Reply, Request
from epochal.protocol.runs import FinishAttempt, shorten_error

_Port = Annotated[int, Field(ge=1, le=65_535)]

PEER_STOPPED = "peer_stopped"
"""The reason to stop, and then the cause, of a node whose attempt has failed or been lost on another."""
PEER_FAILED = "peer_failed"
"""The cause of a node that died of an error in a collective, which another node's end usually brings about."""
UNREACHABLE = "unreachable"
_PRECEDENCE = ("cancelled", "interrupted", "preempted", "failed", UNREACHABLE, PEER_FAILED, PEER_STOPPED, "finished")
"""Causes, and the outcomes of all other causes. Ranks that stop because another node's do look preempted."""


class Gpu(Request):
    index: Annotated[int, Field(strict=True, ge=0, le=10_000)]
    uuid: Label
    name: Label
    memory: Count


class Contact(Request):
    """Where the other nodes reach one that is ready to start."""

    address: Label
    is_provisional: bool = Field(default=False, description="It is loopback, until another node's address is known.")
    port: _Port = Field(description="Free for torch.")
    peer_port: _Port | None = Field(default=None, description="Where it answers the other nodes' workers.")
    key: Label = Field(default="none", description="Node 0's is what the nodes know each other by.")


class ReportNode(Request):
    """What is left out stays as it was."""

    contact: Contact | None = None
    ending: FinishAttempt | None = Field(
        default=None, description="Its processes have ended. Unless they finished, the other nodes are told to stop."
    )


class Peer(Reply):
    node: int
    host: str | None
    contact: Contact | None
    has_ended: bool
    holds_lease: bool = Field(default=True, description="False once it has delivered all that it will, or is lost.")


class Peers(Reply):
    items: list[Peer]
    stop: str | None = Field(description="Why this node should stop, if it should.")


def first_cause(endings: Sequence[FinishAttempt], hosts: Sequence[str | None]) -> FinishAttempt:
    """How an attempt ended, from its nodes' endings in the order of their arrival. `hosts` is by node.

    A collective's error often arrives before the failure that caused it, so it counts only if no node has another.
    A node that was killed or lost is heard of late, and explains whatever the others died of.
    """

    def lateness(ending: FinishAttempt) -> int:
        by_cause = ending.cause in _PRECEDENCE
        return _PRECEDENCE.index(str(ending.cause) if by_cause and ending.outcome != "finished" else ending.outcome)

    first = min(endings, key=lateness)
    if first.outcome == "finished":
        return FinishAttempt(exit_code=first.exit_code)
    if first.outcome == "cancelled" and not first.error:  # No node is to blame.
        return FinishAttempt(outcome=first.outcome, cause=first.cause, exit_code=first.exit_code)
    node = first.node or 0
    where = f"On node {node} ({hosts[node]})" if hosts[node] else f"On node {node}"
    where += "" if first.rank is None else f", in rank {first.rank}"
    cause = "exit_code" if first.cause == PEER_FAILED else first.cause
    error = shorten_error(f"{where}:\n{first.error}" if first.error else f"{where}.")
    return FinishAttempt(outcome=first.outcome, cause=cause, exit_code=first.exit_code, error=error)
