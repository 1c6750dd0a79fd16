"""Counts and times each request, and logs who did what. The log has no bodies or headers, where the secrets are."""

import logging
import re
from time import perf_counter

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from epochal.protocol import API_PREFIX
from epochal_server.auth.access import Principal
from epochal_server.operations import metrics

_MADE = re.compile(rb'\{"id":"([\w-]+)"')
_LOGGED_CHARS = 500
log = logging.getLogger("epochal_server.monitoring.audit")  # Operators filter their logs by this name.

_ROUTINE = frozenset(
    {
        *("renew_lease", "report_attempt", "report_worker", "claim_job"),
        *("write_scalars", "write_scalar_batch", "flush_scalars", "write_console"),
        *("declare_checkpoint", "commit_checkpoint", "declare_media", "commit_media", "declare_code", "upload_blob"),
        *("declare_blobs", "upload_blobs", "read_blobs", "link_uploads", "confirm_uploads", "link_downloads"),
        *("query_chart", "query_table", "query_fields", "query_leaderboard"),
        *("mlflow_log_metric", "mlflow_log_param", "mlflow_log_batch", "mlflow_upload_artifact"),
        *("mlflow_search_runs", "mlflow_search_experiments", "mlflow_search_models"),
    }
)
"""The routes, besides those of GET, that only read or that every live run keeps calling. All others are logged."""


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
        status, answered, made = 500, 0.0, None

        async def watch(message: Message) -> None:
            nonlocal status, answered, made
            if not answered:
                status, answered = message["status"], perf_counter()
            elif status == 201 and (found := _MADE.match(message.get("body", b""))):
                made = found.group(1).decode()
            await send(message)

        try:
            await self._app(scope, receive, watch)
        finally:
            method, route = scope["method"], scope.get("route")
            template, action = (route.path, route.name) if route else ("none", "none")
            metrics.count_request(method, template, status, (answered or perf_counter()) - started)
            changed = status < 300 and method not in ("GET", "HEAD") and action not in _ROUTINE
            if changed or status in (403, 500):
                _log(scope, action, status, made)


def _log(scope: Scope, action: str, status: int, made: str | None) -> None:
    target = b"?".join(filter(None, (scope["raw_path"], scope["query_string"]))).decode("latin-1")
    client = scope["client"][0] if scope.get("client") else None
    request = f"{scope['method']} {target[:_LOGGED_CHARS]}"
    record(scope.get("state", {}).get("who"), action, request, status, client, made)


def record(who: Principal | None, action: str, request: str, status: int, client: str | None, made: str | None) -> None:
    fields = {
        "user": who and who.user,
        "token_id": who and who.token_id,
        "action": action,
        "request": request,
        "status": status,
        "client": client,
        "made": made,
    }
    level = logging.ERROR if status >= 500 else logging.WARNING if status >= 400 else logging.INFO
    actor = f"{who.user} (token {who.token_id})" if who else client
    log.log(level, "%s: %s, %s%s", actor, request, status, f", made {made}" if made else "", extra={"fields": fields})
