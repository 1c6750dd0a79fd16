"""Invitations. One can hand over a name with its runs and rights, so only the server's admins make them."""

import secrets
from urllib.parse import urlsplit

from sqlalchemy import Select, delete, select
from sqlalchemy.orm import Session

from epochal.protocol import signin as wire
from epochal_server import audit
from epochal_server.auth import accounts, tokens
from epochal_server.auth.access import Principal, require_admin, wider
from epochal_server.auth.identities import digest_of
from epochal_server.db import Clock, lock, now
from epochal_server.errors import Conflict, NotFound, Unauthorized
from epochal_server.models import Account, Invitation
from epochal_server.projects import members
from epochal_server.settings import is_loopback


def create(session: Session, who: Principal, request: wire.Invite, server_url: str) -> wire.NewInvitation:
    """It replaces the name's earlier invitation, so a repeat is harmless."""
    require_admin(who)
    lock(session, "invitations")
    email = request.email and request.email.lower()
    if (other := for_email(session, email)) and other.name != request.name:
        raise Conflict(f"{email} is invited already, as {other.name}. Withdraw that invitation first.", field="email")
    existing = accounts.find_locked(session, request.name)
    account = existing or accounts.create(session, request.name)
    if account.disabled is not None:
        raise Conflict(f"{account.name} is disabled. Run `epochal user enable` first.", field="name", code="disabled")
    if not account.is_person:
        tokens.drop_unused_rights(session, account)
    if email and not (account.issuer and account.email):  # The admin vouches for it until a provider does.
        account.email = email
    if request.everywhere:
        account.everywhere = wider(account.everywhere, request.everywhere)
    held = accounts.rights_of(session, account.name).roles
    for project, role in sorted(request.projects.items()):
        if wider(held.get(project), role) == role:  # An invitation takes no right away.
            members.put(session, who, project, account.name, role)
    withdraw_for(session, account.name)
    code = secrets.token_urlsafe(32)
    invitation = Invitation(
        id=secrets.token_hex(8),
        digest=digest_of(code),
        name=account.name,
        email=email,
        makes_admin=request.admin,
        creator=who.user,
        created=now(session),
        expires=now(session) + request.expires_in,
    )
    session.add(invitation)
    audit.record(
        session,
        "invite_user",
        audit.Target("user", account.name),
        email=email,
        admin=request.admin or None,
        everywhere=request.everywhere,
        projects=", ".join(f"{project} ({role})" for project, role in request.projects.items()) or None,
        existed=bool(existing) or None,
    )
    url = f"{server_url}/join#invitation={code}"
    return invitation.as_reply(wire.NewInvitation, url=url, existed=bool(existing), warning=_if_local(server_url))


def _if_local(server_url: str) -> str | None:
    parts = urlsplit(server_url)
    if not (is_loopback(parts.hostname or "") or parts.hostname in ("0.0.0.0", "::")):
        return None
    return (
        f"Other machines cannot open {parts.scheme}://{parts.netloc}. In the link, replace it with the address at which"
        " they reach this server. Links have that address once the server is started with --public-url."
    )


def _of_admins() -> Select[Invitation]:
    """An invitation is void while its maker is no admin, so that nobody can leave themselves a way back."""
    makers = select(Account.name).where(Account.is_admin, Account.disabled.is_(None))
    return select(Invitation).where(Invitation.creator.in_(makers))


def waiting(session: Session, who: Principal) -> list[Invitation]:
    require_admin(who)
    return list(session.scalars(_of_admins().order_by(Invitation.created)))


def withdraw(session: Session, who: Principal, invitation_id: str) -> None:
    require_admin(who)
    if (invitation := session.get(Invitation, invitation_id)) is None:
        raise NotFound(f"There is no invitation {invitation_id!r}. It may have been used.")
    audit.note(session, audit.Target("user", invitation.name))
    session.execute(delete(Invitation).where(Invitation.id == invitation_id))


def withdraw_for(session: Session, name: str) -> None:
    session.execute(delete(Invitation).where(Invitation.name == name))


def withdraw_by(session: Session, creator: str) -> None:
    session.execute(delete(Invitation).where(Invitation.creator == creator))


def find(session: Session, code: str) -> Invitation | None:
    return session.scalar(_of_admins().where(Invitation.digest == digest_of(code), Invitation.expires > Clock()))


def get(session: Session, code: str) -> Invitation:
    if invitation := find(session, code):
        return invitation
    raise void()


def for_email(session: Session, email: str | None) -> Invitation | None:
    query = _of_admins().where(Invitation.email == email, Invitation.expires > Clock())
    return session.scalar(query.order_by(Invitation.created.desc()).limit(1)) if email else None


def use(session: Session, invitation: Invitation) -> Account:
    """Of two who use it at once, one fails."""
    accounts.find_locked(session, invitation.name)
    if not session.scalar(delete(Invitation).where(Invitation.id == invitation.id).returning(Invitation.id)):
        raise void()
    account = accounts.get(session, invitation.name)
    account.is_person, account.needs_group = True, False
    account.is_admin |= invitation.makes_admin
    return account


def void() -> Unauthorized:
    message = (
        "This invitation has been used, withdrawn or replaced, or has expired."
        " Ask an admin for a new one, which `epochal user invite` makes."
    )
    return Unauthorized(message, code="bad_invitation")
