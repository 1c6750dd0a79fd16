import time
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from fastapi import Request, Response
from sqlalchemy.orm import Session
from starlette.concurrency import run_in_threadpool

from epochal.protocol import signin as wire
from epochal.protocol.base import Page
from epochal_server import audit
from epochal_server.api import callers, permits
from epochal_server.api.cookies import cookie_name, set_cookie
from epochal_server.api.params import Segment
from epochal_server.api.routing import Ctx, Reading, Who, Writing, api_router
from epochal_server.auth import rates, tokens
from epochal_server.errors import ApiError, Conflict, TooMany
from epochal_server.models import Account
from epochal_server.operations.context import Context
from epochal_server.signin import flows, invitations, joining
from epochal_server.signin.admission import Person

if TYPE_CHECKING:
    from epochal_server.signin.provider import Provider

router = api_router("signing in")


def _server_url(ctx: Context, request: Request) -> str:
    return ctx.settings.public_url or _callers_url(ctx, request)


def _callers_url(ctx: Context, request: Request) -> str:
    """The guard has checked the origin, which unlike the request's own address has the browser's scheme."""
    origin = request.headers.get("origin") if "authorization" not in request.headers else None
    return origin + ctx.settings.root_path if origin else str(request.base_url).rstrip("/")


def _provider(ctx: Context) -> "Provider":
    if ctx.provider is None:
        raise Conflict("This server has no single sign-on. Use a token or an invitation.", code="no_provider")
    return ctx.provider


def _open_session(session: Session, account: Account, seconds: float, **facts: object) -> str:
    secret = tokens.open_session(session, account, seconds)
    audit.record(session, "sign_in", None, None, by=account.name, **facts)
    return secret


@router.get("/auth/methods")
async def get_sign_in_methods(ctx: Ctx) -> wire.SignInMethods:
    return wire.SignInMethods(provider=urlsplit(ctx.settings.oidc_issuer or "").hostname)


@router.post("/auth/sso")
@permits.needs()
async def begin_sign_on(ctx: Ctx, body: wire.BeginSignOn, request: Request, response: Response) -> wire.Onward:
    """Give the provider's address, and a cookie that ties the sign-in to this browser. Nothing is stored."""
    flow = flows.Flow(begun=int(time.time()), **body.model_dump())
    url = await _provider(ctx).address(flow, f"{_server_url(ctx, request)}/signin")
    set_cookie(ctx.settings, request, response, flow.cookie, flows.SECONDS, "signin")
    return wire.Onward(url=url)


@router.post("/auth/sso/finish")
@permits.needs()
async def finish_sign_on(ctx: Ctx, body: wire.FinishSignOn, request: Request, response: Response) -> wire.Onward:
    """Trade the provider's answer for a browser's cookie."""
    settings, url, provider = ctx.settings, _server_url(ctx, request), _provider(ctx)

    def enter(flow: flows.Flow, person: Person) -> str:
        try:
            rates.spend(ctx.db, flows.ONCE, flow.state)
        except TooMany:
            raise flows.stale() from None
        with ctx.db.write() as session:
            account, how = joining.admit(session, settings, person, flow.invitation)
            return _open_session(session, account, settings.oidc_session_seconds, method="sso", joined_by=how)

    person = None
    try:
        cookie = request.cookies.get(cookie_name(request, "signin"), "")
        flow, code = flows.resume(cookie, body, settings.oidc_issuer, time.time())
        person = await provider.identify(flow, f"{url}/signin", code)
        secret = await run_in_threadpool(enter, flow, person)
    except ApiError as error:
        facts = {"email": person.email, "subject": person.subject} if person else {}
        await run_in_threadpool(callers.count_failure, ctx, request, error, **facts)
        raise
    set_cookie(settings, request, response, "", 0, "signin")
    set_cookie(settings, request, response, secret, settings.oidc_session_seconds)
    return wire.Onward(url=url + flow.return_to)


@router.post("/auth/invitation")
@permits.needs()
def read_invitation(ctx: Ctx, body: wire.InvitationCode, request: Request) -> wire.Invitation:
    """Say who the code of an invitation's link is for, without using it."""
    with callers.counting_failures(ctx, request), ctx.db.read() as session:
        return invitations.get(session, body.code).as_reply(wire.Invitation)


@router.post("/auth/invitation/accept")
@permits.needs()
def accept_invitation(ctx: Ctx, body: wire.InvitationCode, request: Request, response: Response) -> wire.Onward:
    """Trade the code of an invitation's link for a browser's cookie, on a server with no provider."""
    if ctx.provider:
        raise Conflict("This server has single sign-on. Open the invitation's link in a browser.", code="use_provider")
    with callers.counting_failures(ctx, request):
        with ctx.db.read() as session:  # A wrong code never waits for the writer.
            invitations.get(session, body.code)
        with ctx.db.write() as session:
            account = invitations.use(session, invitations.get(session, body.code))
            secret = _open_session(session, account, tokens.SESSION_SECONDS, method="invitation")
    set_cookie(ctx.settings, request, response, secret, tokens.SESSION_SECONDS)
    return wire.Onward(url=f"{_callers_url(ctx, request)}/")  # The cookie is for this address alone.


@router.post("/invitations", status_code=201)
@permits.needs("admin")
def invite_user(ctx: Ctx, session: Writing, who: Who, body: wire.Invite, request: Request) -> wire.NewInvitation:
    """Make an account with its roles, or add them to one that exists, and give a link for one person to become it."""
    return invitations.create(session, who, body, _server_url(ctx, request))


@router.get("/invitations")
def list_invitations(session: Reading, who: Who) -> Page[wire.Invitation]:
    """Those that have not been used, also if they have expired."""
    return Page(items=[invitation.as_reply(wire.Invitation) for invitation in invitations.waiting(session, who)])


@router.delete("/invitations/{invitation_id}", status_code=204)
def withdraw_invitation(session: Writing, who: Who, invitation_id: Segment) -> None:
    """The account and its roles stay."""
    invitations.withdraw(session, who, invitation_id)
