"""Stands before every API route: checks the token before any of the body is read, then bounds the body."""

import re
from contextlib import nullcontext
from functools import partial
from urllib.parse import urlsplit

from fastapi import Request
from sqlalchemy.exc import OperationalError, TimeoutError
from starlette.concurrency import run_in_threadpool
from starlette.types import ASGIApp, Receive, Scope, Send

from epochal.protocol import API_PREFIX, PROTOCOL, PROTOCOL_HEADER, RELEASE, limits
from epochal_server.api import problems
from epochal_server.api.bodies import bounded
from epochal_server.api.cookies import cookie_name
from epochal_server.api.thread_pool import Batcher
from epochal_server.auth import identities
from epochal_server.auth.access import Principal
from epochal_server.db import priority
from epochal_server.errors import ApiError, Forbidden, Unauthorized
from epochal_server.operations.context import Context
from epochal_server.settings import Settings

OPEN = {
    ("POST", "/auth/logins"),
    ("POST", "/auth/logins/poll"),
    ("POST", "/auth/session"),
    ("GET", "/auth/methods"),
    ("POST", "/auth/sso"),
    ("POST", "/auth/sso/finish"),
    ("POST", "/auth/invitation"),
    ("POST", "/auth/invitation/accept"),
}
"""The routes that need no token. Their bodies are small, and `callers.counting_failures` limits wrong codes."""
_FROM_LIVE_RUNS = ("/scalars/batch", "/heartbeat", "/console", "/scalars")
_QUERIES = ("/charts/query", "/scalars/query", "/table")


def check_origin(request: Request, settings: Settings) -> None:
    origin = request.headers.get("origin", "").partition("://")[2]
    allowed = {request.headers.get("host"), request.headers.get("x-forwarded-host")}
    if settings.public_url:
        allowed.add(urlsplit(settings.public_url).netloc)
    if not origin or origin not in allowed:
        message = "A browser may only write from the dashboard's own address. Behind a proxy, set --public-url."
        raise Forbidden(message, field="Origin")


def _check_protocol(request: Request) -> None:
    stated = request.headers.get(PROTOCOL_HEADER)
    if stated is None:
        return
    number = int(stated) if re.fullmatch(r"[0-9]{1,9}", stated) else 0
    if number != PROTOCOL:
        age, side = ("new", "server") if number > PROTOCOL else ("old", "client")
        raise ApiError(
            f"This client (protocol {stated[:20]}) is too {age} for the server (Epochal {RELEASE}, protocol"
            f" {PROTOCOL}). Upgrade Epochal on the {side}.",
            field=PROTOCOL_HEADER,
            code=f"client_too_{age}",
        )


def path_below_root(scope: Scope) -> str:
    """The path without the root path, which a proxy may or may not have stripped."""
    path: str = scope.get("path", "")
    root = scope.get("root_path", "")
    return path.removeprefix(root) if path.startswith(f"{root}/") else path


def authenticate(request: Request, context: Context) -> Principal:
    return identities.authenticate(context.db, *_credentials(request, context))


def _credentials(request: Request, context: Context) -> tuple[str, list[str]]:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer" and secret.strip():
        kinds = ["api", "job"]
    elif not scheme and (secret := request.cookies.get(cookie_name(request), "")):
        kinds = ["session"]
        if request.method not in ("GET", "HEAD"):
            check_origin(request, context.settings)
    else:
        raise Unauthorized("No token was given. Send `Authorization: Bearer TOKEN`.", field="Authorization")
    return secret.strip(), kinds


class Guard:
    def __init__(self, app: ASGIApp, context: Context) -> None:
        self._app = app
        self._context = context
        self._crowd = Batcher(partial(identities.identify, context.db), context.send_interval.gathering_seconds)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = path_below_root(scope)
        if scope["type"] != "http" or not path.startswith(f"{API_PREFIX}/"):
            await self._app(scope, receive, send)
            return
        with priority.urgent() if scope["method"] == "GET" or path.endswith(_QUERIES) else nullcontext():
            await self._admit(path, scope, receive, send)

    async def _admit(self, path: str, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        try:
            _check_protocol(request)
            if (request.method, path.removeprefix(API_PREFIX)) in OPEN:
                if "origin" in request.headers:  # Or another site could sign a visitor in as someone else.
                    check_origin(request, self._context.settings)
                receive = bounded(scope, receive, 4 * limits.KIB)
            else:
                if request.method == "POST" and path.endswith(_FROM_LIVE_RUNS):
                    request.state.who = await self._crowd.submit(_credentials(request, self._context))
                else:
                    request.state.who = await run_in_threadpool(authenticate, request, self._context)
                receive = bounded(scope, receive, limits.BODY_BYTES)
        except (ApiError, OperationalError, TimeoutError) as error:
            await problems.reply(request, error)(scope, receive, send)
        else:
            await self._app(scope, receive, send)
