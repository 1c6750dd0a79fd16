from fastapi import Request, Response

from epochal.protocol import RELEASE
from epochal.protocol.auth import CreateToken, Identity, NewToken, SignIn, SignInLink, Token
from epochal.protocol.base import Page
from epochal_server import audit
from epochal_server.api import callers, permits
from epochal_server.api.cookies import cookie_name, set_cookie
from epochal_server.api.params import IdempotencyKey, Segment
from epochal_server.api.routing import Ctx, Reading, Who, Writing, api_router
from epochal_server.auth import identities, tokens
from epochal_server.auth.access import may_make_projects

router = api_router("access")


@router.post("/auth/session")
@permits.needs()
def sign_in(ctx: Ctx, body: SignIn, request: Request, response: Response) -> Identity:
    """Trade a token, or a sign-in link's code, for a browser's cookie."""
    with callers.counting_failures(ctx, request):
        who = identities.authenticate(ctx.db, body.token.strip(), ("api", "link"))
    request.state.who = who  # The audit log names whoever has signed in.
    with ctx.db.write() as session:
        secret = tokens.derive(session, who, "session", tokens.SESSION_SECONDS)
        audit.record(session, "sign_in", method="token or link")
    set_cookie(ctx.settings, request, response, secret, tokens.SESSION_SECONDS)
    return get_identity(ctx, who)


@router.delete("/auth/session", status_code=204)
def sign_out(ctx: Ctx, session: Writing, request: Request, response: Response) -> None:
    tokens.sign_out(session, request.cookies.get(cookie_name(request), ""))
    response.delete_cookie(cookie_name(request), path=ctx.settings.root_path or "/")


@router.get("/auth/me")
def get_identity(ctx: Ctx, who: Who) -> Identity:
    return Identity(
        user=who.user,
        token_id=who.token_id,
        scopes=sorted(who.scopes),
        projects=None if who.limit is None else sorted(who.limit),
        is_admin=who.is_admin,
        everywhere=sorted(who.scopes_in(None)) if who.projects is None else [],
        rights={
            name: sorted(who.scopes_in(name)) for name in sorted(who.projects or who.rights.roles) if who.sees(name)
        },
        may_make_projects=may_make_projects(who) and who.limit is None,
        release=RELEASE,
        warnings=ctx.store.warnings() + ctx.key_watcher.warnings * who.is_admin,
    )


@router.post("/auth/links")
def create_sign_in_link(ctx: Ctx, session: Writing, who: Who, request: Request) -> SignInLink:
    """A link that signs a browser in as the caller. It works for 24 hours."""
    code = tokens.derive(session, who, "link", tokens.LINK_SECONDS)
    return SignInLink(url=f"{callers.server_url(ctx, request)}/#token={code}")


@router.post("/tokens", status_code=201)
@permits.needs("read", "log", "submit", "work")
def create_token(session: Writing, who: Who, body: CreateToken, idempotency_key: IdempotencyKey = None) -> NewToken:
    return tokens.create(session, who, body, idempotency_key)


@router.get("/tokens")
def list_tokens(session: Reading, who: Who) -> Page[Token]:
    return Page(items=[t.as_reply(Token) for t in tokens.visible(session, who)])


@router.delete("/tokens/{token_id}", status_code=204)
def revoke_token(session: Writing, who: Who, token_id: Segment) -> None:
    tokens.revoke(session, who, token_id)
