"""Counts and times each request, and logs its audit entries. The log has no bodies, headers or queries."""

import logging
from time import perf_counter

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from epochal.protocol import API_PREFIX
from epochal_server.audit.recording import Origin, origin
from epochal_server.models import AuditEntry
from epochal_server.operations import metrics

_LOGGED_CHARS = 500
log = logging.getLogger("epochal_server.monitoring.audit")  # Operators filter their logs by this name.


class Observer:
    def __init__(self, app: ASGIApp, root_path: str) -> None:
        self._app = app
        self._metrics_paths = ("/metrics", f"{root_path}/metrics")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        if scope["path"] in self._metrics_paths:  # Prometheus looks here by default. The API's route checks the token.
            scope["path"] = f"{API_PREFIX}/metrics"
        started = perf_counter()
        status, answered = 500, 0.0

        async def watch(message: Message) -> None:
            nonlocal status, answered
            if not answered:
                status, answered = message["status"], perf_counter()
            await send(message)

        request = Origin(scope)
        previous = origin.set(request)
        try:
            await self._app(scope, receive, watch)
        finally:
            origin.reset(previous)
            template = scope["route"].path if scope.get("route") else "none"
            metrics.count_request(scope["method"], template, status, (answered or perf_counter()) - started)
            if request.committed or status in (403, 500):
                line = f"{scope['method']} {scope['raw_path'].decode('latin-1')[:_LOGGED_CHARS]}"
                for entry in request.committed or [AuditEntry(action=request.action, **request.actor)]:
                    write_line(entry, line, status, scope["client"][0] if scope.get("client") else None)


def write_line(entry: AuditEntry, request: str, status: int, client: str | None) -> None:
    """For a request that failed, the entry is not a stored one and has no id."""
    made = entry.target_id if status == 201 else None
    fields = {
        "user": entry.user,
        "token_id": entry.token_id,
        "action": entry.action,
        "request": request,
        "status": status,
        "client": client,
        "made": made,
        "entry": entry.id,
    }
    level = logging.ERROR if status >= 500 else logging.WARNING if status >= 400 else logging.INFO
    actor = f"{entry.user} (token {entry.token_id})" if entry.token_id else entry.user or client
    log.log(level, "%s: %s, %s%s", actor, request, status, f", made {made}" if made else "", extra={"fields": fields})
