"""Delivers the spools that their processes left behind."""

import secrets
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from epochal import _home
from epochal._errors import ApiError, SpoolError, UnreachableError
from epochal._notices import Notices, warn
from epochal._spool import spool as spools
from epochal._spool.courier import Courier
from epochal._spool.records import Kind
from epochal._spool.sender import Sender
from epochal._spool.spool import Spool
from epochal._transport import Transport, route
from epochal.protocol.runs import FinishAttempt, StartRun


@dataclass(frozen=True)
class Delivery:
    error: Exception | None
    """Why the spool is still there."""
    losses: list[str] = field(default_factory=list)

    @property
    def is_fenced(self) -> bool:
        return isinstance(self.error, ApiError) and self.error.code in ("fenced", "run_exists")


def deliver(
    spool: Spool,
    transport: Transport,
    patience: float,
    *,
    takeover: bool = False,
    tick: Callable[[Courier], object] = lambda _: None,
) -> Delivery:
    """Send all of it and delete it, or else close it and say why."""
    if spool.meta.ends_attempt:
        # For a process that died. An outcome that it recorded itself comes first, and wins.
        spool.append(Kind.FINISH, FinishAttempt(outcome="interrupted", cause="process_died"))
    sender = Sender(spool, transport, Notices(silent=True), takeover)
    try:
        with closing(Courier(sender, Notices(silent=True))) as courier:
            done = courier.wait(patience, tick=lambda: tick(courier))
    except BaseException:
        spool.close()
        raise
    if done or (courier.refusal and spool.holds_only_its_ending):
        spool.remove()
        return Delivery(None, sender.failures)
    spool.close()
    return Delivery(courier.error or UnreachableError("The server did not answer in time."), sender.failures)


def deliver_earlier(home: Path, own: Spool, transport: Transport, progress: Callable[[], object]) -> None:
    """Before an attempt starts, send what this machine holds of the run's earlier ones, or it would be fenced."""
    earlier = [folder for folder in spools.folders(home, own.meta.run) if folder < own.folder]
    if earlier:
        transport.call("GET", "/auth/me", timeout=5)  # Fail quickly if the server is away.
    for folder in earlier:
        try:
            is_ours = _home.server_key(spools.read_meta(folder).url or transport.url) == _home.server_key(transport.url)
            spool = Spool.take_over(folder) if is_ours else None
        except SpoolError as error:
            warn(str(error))
            continue
        if spool is None:
            continue
        delivery = deliver(spool, transport, 10, takeover=True, tick=lambda courier: courier.error or progress())
        for loss in delivery.losses:
            warn(loss)
        if delivery.is_fenced:
            warn(f"{folder} holds records of an attempt that was replaced. `epochal sync` makes a fork of them.")
        elif delivery.error:
            raise delivery.error


def redirect_to_fork(folder: Path, transport: Transport) -> str | None:
    """Point a spool that its run no longer accepts at a new run, and return that run's id."""
    spool = Spool.take_over(folder)
    if spool is None:
        return None
    with closing(spool):
        meta = spool.meta
        if meta.attempt is None:
            request = meta.start_request()
            assert request is not None
            request.id, request.name = secrets.token_hex(6), request.name or meta.run
        else:
            address = route("runs", meta.run, "attempts", meta.attempt, "fork")
            fork = transport.call("POST", address, key=f"fork-{meta.writer}-{meta.run}", patience=10)
            request = StartRun(project=fork["project"], id=fork["id"], resume="must")
        assert request.id is not None
        meta.run, meta.attempt, meta.start = request.id, None, request.model_dump_json(exclude_unset=True)
        meta.ends_attempt = True
        spool.save_meta()
        return meta.run
