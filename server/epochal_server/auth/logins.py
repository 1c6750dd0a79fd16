"""Logging a host in: it asks, and someone who is signed in approves its short code.

The host's own long code becomes its token at the approval. So no later reply holds a secret, any can be lost, and a
login can give only one token.
"""

import re
import secrets
from typing import Literal, NamedTuple

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from epochal.protocol import logins as wire
from epochal_server import audit
from epochal_server.auth import accounts, rates, tokens
from epochal_server.auth.access import Principal, require_to_pass_on
from epochal_server.auth.identities import digest_of
from epochal_server.db import now
from epochal_server.errors import Conflict, Forbidden, Gone, NotFound, TooMany
from epochal_server.models import Login, Token

SECONDS = 15 * 60
POLL_SECONDS = 1
MOST_PENDING = 10_000
BEGUN = rates.Rate("logins from this address", 120, 60)
WRONG_CODES = rates.Rate("wrong login codes", 10, 600)

# With no vowels they spell no word, and none is mistaken for a digit.
_LETTERS = "BCDFGHJKLMNPQRSTVWXZ"


class Codes(NamedTuple):
    device: str
    user: str


def begin(session: Session, request: wire.BeginLogin, address: str) -> Codes:
    over = select(Login.code_digest).where(Login.expires < now(session)).with_for_update(skip_locked=True)
    session.execute(delete(Login).where(Login.code_digest.in_(over)))
    if session.execute(select(func.count()).select_from(Login)).scalar_one() >= MOST_PENDING:
        raise TooMany("Too many logins are waiting. Try again later, or make a token on the Tokens page.", 60)
    while session.get(Login, digest_of(code := _spelled("".join(secrets.choice(_LETTERS) for _ in range(8))))):
        pass
    secret = tokens.new_secret()
    session.add(
        Login(
            code_digest=digest_of(code),
            token_digest=digest_of(secret),
            host=request.host,
            address=address,
            asked=request.model_dump(exclude={"host"}, exclude_none=True),
            state="pending",
            created=now(session),
            expires=now(session) + SECONDS,
        )
    )
    return Codes(secret, code)


def poll(session: Session, device_code: str) -> wire.LoginState:
    if tokens.find(session, device_code, ["api"]):
        return wire.LoginState(state="approved")
    login = session.scalar(select(Login).where(Login.token_digest == digest_of(device_code)))
    if login is None or login.expires < now(session) or login.state == "approved":
        raise Gone("The login has expired, or its token was revoked. Run `epochal login` again.", code="expired")
    return login.as_reply(wire.LoginState)


def _spelled(typed: str) -> str:
    letters = re.sub("[^A-Z]", "", typed.upper())
    return f"{letters[:4]}-{letters[4:]}"


def _get(session: Session, who: Principal, code: str, lock: bool = False) -> Login:
    """Once it is decided, only whoever decided it still finds it."""
    login = session.get(Login, digest_of(_spelled(code)), with_for_update=lock)
    if login is None or login.expires < now(session) or login.user not in (None, who.user):
        raise NotFound(
            "That code is wrong, used or expired. Check it, or run `epochal login` again.", field="user_code"
        )
    return login


def _grant(session: Session, who: Principal, login: Login) -> tuple[list[str], list[str] | None, float | None]:
    """What was asked for, cut down to what the approver's own token has."""
    scopes = sorted(who.ceiling.intersection(login.asked.get("scopes") or who.scopes))
    projects = login.asked.get("projects") or who.limit
    seconds = login.asked.get("expires_in")
    ends = (tokens.latest_expiry(session, who), seconds and now(session) + seconds)
    limit = None if projects is None else sorted(filter(who.may_name, set(projects)))
    return scopes, limit, min(filter(None, ends), default=None)


def describe(session: Session, who: Principal, code: str) -> wire.Login:
    login = _get(session, who, code)
    scopes, projects, expires = _grant(session, who, login)
    granted = {"scopes": scopes, "projects": projects, "token_expires": expires}
    return login.as_reply(wire.Login, user_code=_spelled(code), asked=login.created, **granted)


def decide(session: Session, who: Principal, code: str, state: Literal["approved", "denied"]) -> wire.Login:
    """Repeating a decision changes nothing."""
    login = _get(session, who, code, lock=True)
    if login.state == "pending":
        login.state, login.user = state, who.user
        audit.note(session, audit.Target("host", login.host), asked_from=login.address)
        if state == "approved":
            _issue(session, who, login)
    elif login.state != state:
        raise Conflict(f"This login was already {login.state}. `epochal token revoke` ends a token.", code="decided")
    return describe(session, who, code)


def _issue(session: Session, who: Principal, login: Login) -> None:
    scopes, projects, expires = _grant(session, who, login)
    if not scopes or projects == []:
        raise Forbidden("This browser has none of the scopes, or none of the projects, that the login asks for.")
    require_to_pass_on(who, scopes)
    made = tokens.issue_for(session, accounts.get(session, who.user), login.host, scopes, projects, expires)
    session.get_one(Token, made.id).digest = login.token_digest
    audit.note(session, audit.Target("token", made.id, login.host), scopes=scopes, projects=projects)
