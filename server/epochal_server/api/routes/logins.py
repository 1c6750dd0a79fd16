from collections.abc import Iterator
from contextlib import contextmanager

from fastapi import Request

from epochal.protocol.logins import BeginLogin, Login, LoginCode, LoginState, NewLogin, PollLogin
from epochal_server.api import callers, permits
from epochal_server.api.routing import Ctx, Who, api_router
from epochal_server.auth import logins, rates
from epochal_server.auth.access import Principal
from epochal_server.operations.context import Context

router = api_router("access")

_anyone = permits.needs("read", "log", "submit", "work")


@router.post("/auth/logins", status_code=201)
@permits.needs()
def begin_login(ctx: Ctx, body: BeginLogin, request: Request) -> NewLogin:
    """Ask for a token. Show `url` and `user_code` to a person, and poll until they have decided."""
    rates.spend(ctx.db, logins.BEGUN, callers.address(request))
    with ctx.db.write() as session:
        codes = logins.begin(session, body, callers.address(request))
    # A fragment is sent to no server, and so reaches no log.
    url = f"{callers.server_url(ctx, request)}/login#code={codes.user}"
    return NewLogin(
        device_code=codes.device, user_code=codes.user, url=url, expires_in=logins.SECONDS, interval=logins.POLL_SECONDS
    )


@router.post("/auth/logins/poll")
@permits.needs()
def poll_login(ctx: Ctx, body: PollLogin, request: Request) -> LoginState:
    """Once it is `approved`, the `device_code` is a token. One that has expired answers 410."""
    with callers.counting_failures(ctx, request), ctx.db.read() as session:
        return logins.poll(session, body.device_code)


@contextmanager
def _attempt(ctx: Context, who: Principal) -> Iterator[None]:
    """The code is short, so an attempt is counted before it is tried."""
    rates.spend(ctx.db, logins.WRONG_CODES, who.user)
    yield
    rates.refund(ctx.db, logins.WRONG_CODES, who.user)


@router.post("/auth/logins/query")
@_anyone
def query_login(ctx: Ctx, who: Who, body: LoginCode) -> Login:
    """Who asks with this code, and for what."""
    with _attempt(ctx, who), ctx.db.read() as session:
        return logins.describe(session, who, body.user_code)


@router.post("/auth/logins/approve")
@_anyone
def approve_login(ctx: Ctx, who: Who, body: LoginCode) -> Login:
    """Give the host a token in the caller's name."""
    with _attempt(ctx, who), ctx.db.write() as session:
        return logins.decide(session, who, body.user_code, "approved")


@router.post("/auth/logins/deny")
@_anyone
def deny_login(ctx: Ctx, who: Who, body: LoginCode) -> Login:
    with _attempt(ctx, who), ctx.db.write() as session:
        return logins.decide(session, who, body.user_code, "denied")
