"""Making, checking and revoking tokens."""

import hashlib
import secrets
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from pydantic_core import from_json
from sqlalchemy import Text, case, cast, delete, func, select, update
from sqlalchemy.orm import Session

from epochal.protocol import auth as wire
from epochal_server.auth.access import Principal, require, require_project
from epochal_server.db import Clock, Database, RawStatement, lock, now
from epochal_server.errors import Conflict, Forbidden, NotFound, Unauthorized
from epochal_server.models import Job, Run, Token

LINK_SECONDS = 24 * 3600
SESSION_SECONDS = 30 * 24 * 3600

_WORKING = frozenset({"work", "admin"})

_UNEXPIRED = Token.expires.is_(None) | (Token.expires >= Clock())
_IDENTITIES = RawStatement(
    lambda given: select(
        *(Token.digest, Token.kind),
        case((Token.kind == "job", Token.id), else_=func.coalesce(Token.parent_id, Token.id)),
        *(Token.user, cast(Token.scopes, Text), cast(Token.projects, Text), Token.run_id, Token.attempt),
    ).where(Token.digest == given.digest, _UNEXPIRED),
    digest=str,
)


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def new_secret() -> str:
    return f"ep_{secrets.token_urlsafe(32)}"


def _issue(session: Session, token: Token, secret: str | None = None) -> str:
    secret = secret or new_secret()
    token.id, token.digest, token.created = token.id or secrets.token_hex(8), _digest(secret), now(session)
    session.add(token)
    session.flush()
    return secret


def find(session: Session, secret: str, kinds: Sequence[str]) -> Token | None:
    token = session.scalar(select(Token).where(Token.digest == _digest(secret), _UNEXPIRED))
    return token if token and token.kind in kinds else None


def identify(db: Database, credentials: Sequence[tuple[str, Sequence[str]]]) -> list[Principal | Unauthorized]:
    """For each secret and the kinds of token that it may be, who holds it."""
    digests = [_digest(secret) for secret, _ in credentials]
    found = {row[0]: row[1:] for row in db.fetch(_IDENTITIES, [(digest,) for digest in set(digests)])}
    return [_principal(found.get(digest), kinds) for digest, (_, kinds) in zip(digests, credentials, strict=True)]


def authenticate(db: Database, secret: str, kinds: Sequence[str]) -> Principal:
    if isinstance(who := identify(db, [(secret, kinds)])[0], Unauthorized):
        raise who
    return who


def _principal(identity: Sequence[Any] | None, kinds: Sequence[str]) -> Principal | Unauthorized:
    if identity is None or identity[0] not in kinds:
        return Unauthorized(
            "The token is wrong, expired or revoked. Set EPOCHAL_TOKEN to a valid one, or sign in again.",
            field="Authorization",
        )
    _, token_id, user, scopes, projects, run_id, attempt = identity
    seen = None if projects is None else frozenset(from_json(projects))
    return Principal(token_id, user, frozenset(from_json(scopes)), seen, run_id, attempt)


def held_by(session: Session, users: Collection[str]) -> list[Principal]:
    """The users' own tokens that are valid now."""
    query = select(Token).where(Token.kind == "api", Token.user.in_(users), _UNEXPIRED)
    return [
        Principal(t.id, t.user, frozenset(t.scopes), None if t.projects is None else frozenset(t.projects))
        for t in (session.scalars(query) if users else ())
    ]


def has_tokens(session: Session) -> bool:
    lock(session, "first token")
    return session.scalar(select(Token.id).where(Token.kind == "api").limit(1)) is not None


def issue_given(session: Session, secret: str, user: str, scope: wire.Scope, name: str) -> None:
    _issue(session, Token(kind="api", user=user, name=name, scopes=[scope]), secret)


def issue_for_job(session: Session, worker: Principal, run: Run) -> str:
    """Its scopes count only for `as_fetcher`."""
    scopes = ["log", "read"] if session.get_one(Job, run.pk).reads_project else ["log"]
    token = Token(
        kind="job", user=run.owner, scopes=scopes, projects=[run.project.name], run_id=run.id, attempt=run.attempt
    )
    token.parent_id = worker.token_id
    return _issue(session, token)


def adopt_jobs(session: Session, worker: Principal, attempts: Iterable[tuple[str, int]]) -> None:
    """A worker that comes back with a new token takes its jobs along, so that the old one can be revoked."""
    for run_id, number in attempts:
        of_job = update(Token).where(Token.run_id == run_id, Token.attempt == number)
        session.execute(of_job.values(parent_id=worker.token_id))


def revoke_for_job(session: Session, run: Run) -> None:
    session.execute(delete(Token).where(Token.run_id == run.id))


def derive(session: Session, who: Principal, kind: str, seconds: float) -> str:
    """A sign-in link's code or a browser's session, which has the rights of `who` and ends no later."""
    parent = session.get_one(Token, who.token_id)
    if parent.kind != "api":
        raise Forbidden("A job's token cannot sign in. Use your own token.")
    session.execute(delete(Token).where(Token.parent_id == parent.id, Token.expires < now(session)))
    expires = min(now(session) + seconds, parent.expires or float("inf"))
    rights = {"user": parent.user, "scopes": parent.scopes, "projects": parent.projects}
    return _issue(session, Token(kind=kind, parent_id=parent.id, expires=expires, **rights))


def sign_out(session: Session, secret: str) -> None:
    session.execute(delete(Token).where(Token.digest == _digest(secret), Token.kind == "session"))


def create(session: Session, who: Principal, request: wire.CreateToken, key: str | None = None) -> wire.NewToken:
    """Only its hash is kept, so a repeat with the same `key` gives the same token a new secret."""
    require(who, "admin")
    if who.projects is not None and request.projects is None:
        raise Forbidden("A token that is limited to projects can only make tokens limited to them.", field="projects")
    for project in request.projects or ():
        require_project(who, project)
    if who.projects is not None and not _WORKING.isdisjoint(request.scopes):
        # A worker belongs to its user's name, so that name would give a hold on jobs of other projects.
        for held in session.scalars(select(Token).where(Token.kind == "api", Token.user == request.user)):
            if not _WORKING.isdisjoint(held.scopes) and not who.sees_all(held.projects):
                raise Forbidden(f"{request.user} may run workers for other projects. Use another name.", field="user")
    token = Token(
        kind="api",
        user=request.user,
        name=request.name,
        scopes=sorted(set(request.scopes)),
        projects=request.projects,
        expires=None if request.expires_in is None else now(session) + request.expires_in,
    )
    if key:
        token.id = _digest(f"{who.token_id} {key} {request.model_dump_json()}")[:16]
        session.execute(delete(Token).where(Token.id == token.id))
    return token.as_reply(wire.NewToken, token=_issue(session, token))


def visible(session: Session, who: Principal) -> list[Token]:
    """An admin sees all tokens, and anyone else their own. Nobody sees one that has more projects than theirs."""
    require(who, "read", "log", "submit", "work")
    tokens = session.scalars(select(Token).where(Token.kind == "api").order_by(Token.created))
    return [t for t in tokens if (who.has("admin") or t.user == who.user) and who.sees_all(t.projects)]


def _is_lasting_admin(token: Token) -> bool:
    return "admin" in token.scopes and token.projects is None and token.expires is None


def revoke(session: Session, who: Principal, token_id: str) -> None:
    if token_id != who.token_id:
        require(who, "admin")
    lock(session, "revoke")  # Or two admins could revoke each other.
    token = next((t for t in visible(session, who) if t.id == token_id), None)
    if token is None:
        raise NotFound(f"There is no token {token_id!r}. `epochal token list` lists them.")
    others = session.scalars(select(Token).where(Token.kind == "api", Token.id != token_id))
    if _is_lasting_admin(token) and not any(map(_is_lasting_admin, others)):
        raise Conflict("This is the last admin token with no expiry. Make another before revoking it.")
    session.delete(token)
