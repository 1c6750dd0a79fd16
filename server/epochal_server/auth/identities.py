"""Who holds a secret, and what they may do now. It takes one query, for any number of secrets."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from pydantic_core import from_json
from sqlalchemy import Text, case, cast, func, select

from epochal_server.auth.access import Principal, Rights
from epochal_server.db import Clock, Database, RawStatement
from epochal_server.errors import Unauthorized
from epochal_server.models import Account, Member, PendingMember, Project, Token

UNEXPIRED = Token.expires.is_(None) | (Token.expires >= Clock())

_HELD = select(func.aggregate_strings(Member.role + "/" + Project.name, "/")).select_from(Member).join(Project)
_PENDING = select(func.aggregate_strings(PendingMember.role + "/" + PendingMember.project, "/"))
_ROLES = (
    func.coalesce(_HELD.where(Member.user == Account.name).scalar_subquery(), "")
    + "/"
    + func.coalesce(_PENDING.where(PendingMember.user == Account.name).scalar_subquery(), "")
)
_IDENTITIES = RawStatement(
    lambda given: (
        select(
            *(Token.digest, Token.kind),
            case((Token.kind == "job", Token.id), else_=func.coalesce(Token.parent_id, Token.id)),
            *(Token.user, cast(Token.scopes, Text), cast(Token.projects, Text), Token.run_id, Token.attempt),
            *(Account.disabled, Account.is_admin, Account.everywhere, Account.runs_workers, Account.revision),
            case((Account.revision != given.revision, _ROLES)),
        )
        .join(Account, Account.name == Token.user)
        .where(Token.digest == given.digest, UNEXPIRED)
    ),
    digest=str,
    revision=str,
)

_MOST_REMEMBERED = 20_000
_remembered: dict[str, tuple[str, str]] = {}
"""For a token's digest, its owner's revision and roles. The query gives the roles only if the revision has changed."""


def digest_of(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def identify(db: Database, credentials: Sequence[tuple[str, Sequence[str]]]) -> list[Principal | Unauthorized]:
    """For each secret and the kinds of token that it may be, who holds it."""
    digests = [digest_of(secret) for secret, _ in credentials]
    known = {digest: _remembered.get(digest, ("", "")) for digest in digests}
    found = {}
    for digest, *identity, revision, roles in db.fetch(_IDENTITIES, [(key, was[0]) for key, was in known.items()]):
        if roles is not None:
            if len(_remembered) >= _MOST_REMEMBERED:
                _remembered.clear()
            _remembered[digest] = known[digest] = (revision, _shared(roles))
        found[digest] = (*identity, known[digest][1])
    return [_principal(found.get(digest), kinds) for digest, (_, kinds) in zip(digests, credentials, strict=True)]


def authenticate(db: Database, secret: str, kinds: Sequence[str]) -> Principal:
    if isinstance(who := identify(db, [(secret, kinds)])[0], Unauthorized):
        raise who
    return who


def _principal(identity: Sequence[Any] | None, kinds: Sequence[str]) -> Principal | Unauthorized:
    if identity is not None:
        kind, token_id, user, scopes, projects, run_id, attempt, disabled, *rights = identity
        if kind in kinds and (disabled is None or kind == "job"):
            limit = None if projects is None else frozenset(from_json(projects))
            held = _rights(*rights) if disabled is None else Rights()
            return Principal(token_id, user, frozenset(from_json(scopes)), held, limit, run_id, attempt)
    return Unauthorized(
        "The token is wrong, expired or revoked. Set EPOCHAL_TOKEN to a valid one, or sign in again.",
        field="Authorization",
    )


@lru_cache(1024)
def _shared(text: str) -> str:
    """All of a user's tokens keep one copy, which is then compared by its address."""
    return text


@lru_cache(1024)
def _rights(is_admin: bool, everywhere: str | None, runs_workers: bool, roles: str) -> Rights:
    words = [word for word in roles.split("/") if word]  # No project's name has a slash.
    return Rights(bool(is_admin), everywhere, bool(runs_workers), dict(zip(words[1::2], words[::2], strict=True)))
