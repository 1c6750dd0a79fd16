"""Making, listing and revoking tokens."""

import secrets
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timezone

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from epochal.protocol import auth as wire
from epochal_server import audit
from epochal_server.auth import accounts
from epochal_server.auth.access import (
    Principal,
    require,
    require_admin,
    require_project,
    require_scope,
    require_to_pass_on,
)
from epochal_server.auth.identities import UNEXPIRED, digest_of
from epochal_server.db import lock, now
from epochal_server.errors import Conflict, Forbidden, NotFound, Unauthorized
from epochal_server.models import Account, Job, Run, Token

LINK_SECONDS = 24 * 3600
SESSION_SECONDS = 30 * 24 * 3600

_WORKING = frozenset({"work", "admin"})
_RENEWED_SECONDS = 7 * 86_400


def new_secret() -> str:
    return f"ep_{secrets.token_urlsafe(32)}"


def _issue(session: Session, token: Token, secret: str | None = None) -> str:
    secret = secret or new_secret()
    token.id, token.digest, token.created = token.id or secrets.token_hex(8), digest_of(secret), now(session)
    session.add(token)
    session.flush()
    return secret


def find(session: Session, secret: str, kinds: Sequence[str]) -> Token | None:
    token = session.scalar(select(Token).where(Token.digest == digest_of(secret), UNEXPIRED))
    return token if token and token.kind in kinds else None


def held_by(session: Session, users: Collection[str]) -> list[Principal]:
    """The ways in which the users can act now: by their valid tokens, or as a person by signing in."""
    found = []
    for account in session.scalars(select(Account).where(Account.name.in_(users), Account.disabled.is_(None))).all():
        owner = accounts.acting_for(session, account.name)
        if account.is_person:
            found.append(owner)
            continue
        for token in session.scalars(select(Token).where(Token.kind == "api", Token.user == account.name, UNEXPIRED)):
            limit = None if token.projects is None else frozenset(token.projects)
            found.append(Principal(token.id, token.user, frozenset(token.scopes), owner.rights, limit))
    return found


def drop_unused_rights(session: Session, account: Account) -> None:
    """Before a person takes over a name, whose rights may be those of a token that was revoked or has expired."""
    live = session.scalars(select(Token).where(Token.kind == "api", Token.user == account.name, UNEXPIRED)).all()
    account.runs_workers &= any(not _WORKING.isdisjoint(token.scopes) for token in live)
    if account.is_admin and not any("admin" in token.scopes and token.projects is None for token in live):
        account.is_admin = False
        for token in live:
            accounts.widen(session, account, token.scopes, token.projects)
    accounts.note_roles_changed(session, [account.name])


def has_tokens(session: Session) -> bool:
    lock(session, "first token")
    return session.scalar(select(Token.id).where(Token.kind == "api").limit(1)) is not None


def issue_given(session: Session, secret: str, user: str, scope: wire.Scope, name: str) -> None:
    """For whoever can open the database, so it also brings back an account that was disabled or demoted."""
    account = accounts.find_locked(session, user) or accounts.create(session, user, is_person=False)
    accounts.enable(session, account)
    accounts.widen(session, account, [scope], None)
    token = Token(kind="api", user=user, name=name, scopes=[scope])
    _issue(session, token, secret)
    audit.record(session, "issue_token", audit.Target("token", token.id, name), owner=user, scopes=token.scopes)


def _note(session: Session, token: Token) -> None:
    ends = token.expires and datetime.fromtimestamp(int(token.expires), timezone.utc)
    facts = {"owner": token.user, "scopes": token.scopes, "projects": token.projects, "expires": ends}
    only = token.projects[0] if token.projects and len(token.projects) == 1 else None
    audit.note(session, audit.Target("token", token.id, token.name), only, **facts)


def _enabled(session: Session, name: str) -> Account:
    account = accounts.find_locked(session, name)
    if account is None or account.disabled is not None:
        raise Forbidden(f"The account {name} is disabled. Ask an admin to enable it.", field="user", code="disabled")
    return account


def open_session(session: Session, account: Account, seconds: float = SESSION_SECONDS) -> str:
    """For a person who has just signed in. It may do whatever they may."""
    user = _enabled(session, account.name).name
    session.execute(delete(Token).where(Token.user == user, Token.kind == "session", Token.expires < now(session)))
    return _issue(session, Token(kind="session", user=user, scopes=["admin"], expires=now(session) + seconds))


def issue_for(
    session: Session,
    account: Account,
    name: str | None,
    scopes: Collection[str] = ("admin",),
    projects: Collection[str] | None = None,
    expires: float | None = None,
) -> wire.NewToken:
    """A token that never widens its account. By default it may do whatever the account may."""
    user, limit = _enabled(session, account.name).name, None if projects is None else sorted(projects)
    token = Token(kind="api", user=user, name=name, scopes=sorted(scopes), projects=limit, expires=expires)
    return token.as_reply(wire.NewToken, token=_issue(session, token))


def latest_expiry(session: Session, who: Principal) -> float | None:
    """When the tokens that `who` makes must end. A person who has signed in is not bound by their session's end."""
    if (own := session.get(Token, who.token_id)) is None:
        raise Unauthorized("The token has just been revoked. Sign in again.", field="Authorization")
    return own.expires if own.kind == "api" else None


def issue_for_job(session: Session, worker: Principal, run: Run, again_for: int | None = None) -> str:
    """Its scopes count only for `as_fetcher`. One that is issued again expires, since its attempt may have ended."""
    scopes = ["log", "read"] if session.get_one(Job, run.pk).reads_project else ["log"]
    token = Token(
        kind="job", user=run.owner, scopes=scopes, projects=[run.project.name], run_id=run.id, attempt=run.attempt
    )
    token.parent_id = worker.token_id
    if again_for is not None:
        session.execute(delete(Token).where(Token.parent_id == worker.token_id, Token.expires < now(session)))
        token.attempt, token.expires = again_for, now(session) + _RENEWED_SECONDS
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
    _enabled(session, who.user)
    parent = session.get_one(Token, who.token_id)
    if parent.kind == "job":
        raise Forbidden("A job's token cannot sign in. Use your own token.")
    session.execute(delete(Token).where(Token.parent_id == parent.id, Token.expires < now(session)))
    expires = min(now(session) + seconds, parent.expires or float("inf"))
    rights = {"user": parent.user, "scopes": parent.scopes, "projects": parent.projects}
    return _issue(session, Token(kind=kind, parent_id=parent.id, expires=expires, **rights))


def sign_out(session: Session, secret: str) -> None:
    session.execute(delete(Token).where(Token.digest == digest_of(secret), Token.kind == "session"))


def create(session: Session, who: Principal, request: wire.CreateToken, key: str | None = None) -> wire.NewToken:
    """Only its hash is kept, so a repeat with the same `key` gives the same token a new secret."""
    user = request.user or who.user
    for scope in request.scopes:
        require_scope(who, scope)
    require_to_pass_on(who, request.scopes)
    if who.limit is not None and request.projects is None:
        raise Forbidden("A token that is limited to projects can only make tokens limited to them.", field="projects")
    for project in request.projects or ():
        if not who.may_name(project):
            require_project(who, project)
    expires = _expiry(session, who, request.expires_in)
    if user != who.user:
        _grant(session, who, user, request)
    _enabled(session, user)
    scopes = sorted(set(request.scopes))
    token = Token(kind="api", user=user, name=request.name, scopes=scopes, projects=request.projects, expires=expires)
    if key:
        token.id = digest_of(f"{who.token_id} {key} {request.model_dump_json()}")[:16]
        if session.scalar(delete(Token).where(Token.id == token.id).returning(Token.id)):
            audit.skip(session)
    secret = _issue(session, token)
    _note(session, token)
    return token.as_reply(wire.NewToken, token=secret, warning=_shortfall(session, user, request))


def _expiry(session: Session, who: Principal, seconds: float | None) -> float | None:
    latest, asked = latest_expiry(session, who), None if seconds is None else now(session) + seconds
    if latest is not None and (asked is None or asked > latest):
        left = int(latest - now(session))
        message = f"This token ends in {left} seconds, and cannot make one that lasts longer. Give an earlier expiry."
        raise Forbidden(message, field="expires_in")
    return asked


def _grant(session: Session, who: Principal, user: str, request: wire.CreateToken) -> None:
    """A token in another's name acts as them. Their account is made or widened to fit it, unless it is a person's."""
    require_scope(who, "admin")
    account = accounts.find_locked(session, user)
    if not who.is_admin:
        # Apart from the server's admins, only a name that one of them gave `admin` in some projects may.
        if request.projects is None or accounts.get(session, who.user).is_person or (account and account.is_person):
            require_admin(who)
        for project in request.projects or ():
            require(who, "admin", project=project)
        if not _WORKING.isdisjoint(request.scopes):
            require(who, "work")
        # A name owns workers and secrets, which would give a hold on what it has in other projects.
        held = accounts.rights_of(session, user)
        if held.is_everywhere or not all(who.has("admin", project=project) for project in held.roles):
            raise Forbidden(f"{user} has rights in other projects too. Use another name.", field="user")
    account = account or accounts.create(session, user, is_person=False)
    if not account.is_person:
        accounts.widen(session, account, request.scopes, request.projects)


def _shortfall(session: Session, user: str, request: wire.CreateToken) -> str | None:
    rights = accounts.rights_of(session, user)
    held = frozenset.intersection(*map(rights.within, request.projects)) if request.projects else rights.somewhere
    if lacking := sorted(set(request.scopes) - held):
        where = "in some of those projects" if request.projects else "in any project"
        return f"A token does no more than its owner, and {user} has no right to {' or '.join(lacking)} {where}."
    return None


def _manages(session: Session, who: Principal, token: Token) -> bool:
    """Whether they could have made it for another."""
    if who.is_admin or token.projects is None:
        return who.is_admin
    if not all(who.has("admin", project=project) for project in token.projects):
        return False
    return not any(accounts.get(session, name).is_person for name in (who.user, token.user))


def visible(session: Session, who: Principal) -> list[Token]:
    """An admin sees all tokens, and anyone else their own. Nobody sees one that has more projects than theirs."""
    require_scope(who, "read", "log", "submit", "work")
    query = select(Token).where(Token.kind == "api").order_by(Token.created)
    tokens = session.scalars(query if who.has_somewhere("admin") else query.where(Token.user == who.user)).all()
    return [t for t in tokens if who.covers(t.projects) and (t.user == who.user or _manages(session, who, t))]


def _is_lasting_admin(token: Token) -> bool:
    return "admin" in token.scopes and token.projects is None and token.expires is None


def revoke(session: Session, who: Principal, token_id: str) -> None:
    """A token revokes none that is wider than itself."""
    lock(session, "revoke")  # Or two admins could revoke each other.
    token = next((t for t in visible(session, who) if t.id == token_id), None)
    if token is None:
        raise NotFound(f"There is no token {token_id!r}. `epochal token list` lists them.")
    for scope in token.scopes:
        require_scope(who, scope)
    of_admins = select(Token).join(Account, Account.name == Token.user).where(Token.kind == "api", Account.is_admin)
    if [t.id for t in session.scalars(of_admins) if _is_lasting_admin(t)] == [token_id]:
        signs_in = select(Account.name).where(Account.is_admin, Account.is_person, Account.disabled.is_(None))
        if not session.scalar(signs_in.limit(1)):
            raise Conflict("This is the last admin token with no expiry. Make another before revoking it.")
    _note(session, token)
    session.delete(token)
