"""Where a request comes from, and the limit on the wrong codes that one address may send."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import IPv6Address, ip_address, ip_network

from fastapi import Request
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from epochal_server import audit
from epochal_server.auth import rates
from epochal_server.errors import ApiError
from epochal_server.operations.context import Context

FAILURES = rates.Rate("failed sign-ins from this address", 20, 60)


class Proxies:
    """Sets the scheme and the client from `X-Forwarded-*`, for the limits, the audit log and the server's log alike.

    A proxy may pass on a forged address, so one counts only if an admin vouches for the proxy.
    """

    def __init__(self, app: ASGIApp, trusted: str | None) -> None:
        hosts = trusted or os.environ.get("FORWARDED_ALLOW_IPS", "127.0.0.1,::1")
        self._app: ASGIApp = ProxyHeadersMiddleware(app, hosts)  # type: ignore[arg-type, assignment]
        self._is_vouched_for = bool(trusted)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and not self._is_vouched_for:
            scope["headers"] = [header for header in scope["headers"] if header[0] != b"x-forwarded-for"]
        await self._app(scope, receive, send)


def address(request: Request) -> str:
    try:
        found = ip_address(request.client.host if request.client else "")
    except ValueError:
        return "unknown"
    if isinstance(found, IPv6Address):  # One host can use all of its network's addresses.
        return str(found.ipv4_mapped or ip_network((int(found), 64), strict=False))
    return str(found)


def server_url(ctx: Context, request: Request) -> str:
    """For a link that the caller will open or pass on."""
    return ctx.settings.public_url or str(request.base_url).rstrip("/")


@contextmanager
def counting_failures(ctx: Context, request: Request) -> Iterator[None]:
    """Around the check of a code that is too long to guess, and outside any transaction.

    A right code always works, since many people may share the address of someone who keeps failing.
    """
    try:
        yield
    except ApiError as error:
        count_failure(ctx, request, error)
        raise


def count_failure(ctx: Context, request: Request, error: ApiError, **facts: object) -> None:
    """Past the limit this raises in place of `error`."""
    if error.status < 500:
        audit.refused(ctx.db, error.code.replace("_", " "), None, route=request.scope["route"].name, **facts)
        rates.spend(ctx.db, FAILURES, address(request))
