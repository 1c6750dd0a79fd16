"""Who a provider says that someone is, and whether the settings admit them. Pure."""

import re
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any, NamedTuple

from epochal.protocol.alerts import check_email
from epochal_server.errors import Unauthorized
from epochal_server.settings import Settings, admitted

_ROLES = ("none", "viewer", "member")


class Person(NamedTuple):
    issuer: str
    subject: str
    email: str | None
    """Only one that the provider has verified."""
    handle: str
    """What they would like to be called, which proves nothing."""
    display_name: str | None
    groups: frozenset[str]


def read_person(issuer: str, claims: Mapping[str, Any], userinfo: Mapping[str, Any], groups_claim: str) -> Person:
    subject = claims["sub"]
    if not (isinstance(subject, str) and 0 < len(subject) <= 255 and subject.isprintable()):
        raise Unauthorized("The provider's ID token is not valid (invalid_claim: sub).", code="bad_id_token")
    both = {**userinfo, **claims}
    # An address and the word that it is verified must come from one source.
    email = _verified_email(claims) or _verified_email(userinfo)
    groups = both.get(groups_claim)
    listed = groups if isinstance(groups, list) else [groups]
    return Person(
        issuer,
        subject,
        email,
        handle=_text(both.get("preferred_username")) or _text(both.get("email")) or _text(both.get("name")) or "",
        display_name=_text(both.get("name")),
        groups=frozenset(group for group in listed if isinstance(group, str)),
    )


def _text(claim: object) -> str | None:
    return "".join(filter(str.isprintable, claim[:100])).strip() or None if isinstance(claim, str) else None


def _verified_email(claims: Mapping[str, Any]) -> str | None:
    verified = claims.get("email_verified")
    try:  # Some providers spell it as text.
        return check_email(claims["email"]).lower() if verified is True or verified == "true" else None
    except (KeyError, TypeError, ValueError):
        return None


def role_by_domain(person: Person, settings: Settings) -> str | None:
    domains = {domain.lower(): role for domain, role in admitted(settings.oidc_domains).items()}
    return domains.get(person.email.partition("@")[2]) if person.email else None


def role_by_group(person: Person, settings: Settings) -> str | None:
    return highest(*(role for group, role in admitted(settings.oidc_groups).items() if group in person.groups))


def highest(*roles: str | None) -> str | None:
    return max(filter(None, roles), key=_ROLES.index, default=None)


def names_for(person: Person) -> Iterator[str]:
    """Names to try in turn. They are plain ASCII, so that none looks like a colleague's."""
    stem = re.sub(r"[^a-z0-9._]+", "-", person.handle.partition("@")[0].lower()).strip("-._")[:32] or "user"
    yield stem
    yield from (f"{stem}-{number}" for number in count(2))
