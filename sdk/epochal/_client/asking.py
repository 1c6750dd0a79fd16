"""Asking a live run for a checkpoint, and waiting for it."""

import math
import time

from epochal._errors import CheckpointError, ConflictError, NotFoundError, UnreachableError, WaitTimeoutError
from epochal._retrying import retrying
from epochal._transport import Transport, route
from epochal.protocol.checkpoints import Checkpoint
from epochal.protocol.runs import Run, RunEvent

_REPORT_SECONDS = 2
"""The server hears within this time that a script has begun to read `should_save`."""


def ask_to_save(transport: Transport, run_id: str) -> RunEvent:
    deadline = time.monotonic() + _REPORT_SECONDS
    while True:
        try:
            return RunEvent.model_validate(transport.call("POST", route("runs", run_id, "save")))
        except ConflictError as error:
            if error.code != "not_listening" or time.monotonic() > deadline:
                raise
        time.sleep(0.25)


def await_checkpoint(transport: Transport, run_id: str, request: RunEvent, timeout: float | None) -> Checkpoint:
    """The first since the request that is no interim one. It waits through an outage."""
    address, seen = route("runs", run_id, "checkpoints"), None

    def find() -> Checkpoint | None:
        nonlocal seen
        try:
            latest = transport.call("GET", f"{address}/latest", patience=0)["id"]
        except NotFoundError:
            return None
        kept = [] if latest == seen else list(map(Checkpoint.model_validate, transport.items(address)))
        seen = latest
        return next((c for c in kept if c.created >= request.time and c.kept_by != ["interim"]), None)

    def check() -> Checkpoint:
        run = Run.model_validate(transport.call("GET", route("runs", run_id), patience=0))
        if found := find():
            return found
        if run.status != "running" or run.attempt != request.attempt:
            raise CheckpointError(f"Attempt {request.attempt} of run {run_id} ended before it saved. See its events.")
        raise WaitTimeoutError(f"After {timeout} s, run {run_id} has stored no new checkpoint. The request stands.")

    limit = math.inf if timeout is None else timeout
    return retrying(check, limit, on=(UnreachableError, WaitTimeoutError), longest=0.5)
