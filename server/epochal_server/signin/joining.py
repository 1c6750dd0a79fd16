"""Finds, links or makes the account of someone who has signed in at the provider, or says why they have none."""

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from epochal_server.alerts import webhooks
from epochal_server.auth import accounts
from epochal_server.db import lock
from epochal_server.errors import Conflict, Forbidden
from epochal_server.models import Account, Invitation, Run, StoredSecret, Sweep, Token
from epochal_server.settings import Settings
from epochal_server.signin import admission, invitations
from epochal_server.signin.admission import Person

_THE_SERVERS_NAMES = ("admin", "worker")
"""The server may yet give these rights."""


def admit(session: Session, settings: Settings, person: Person, code: str | None) -> tuple[Account, str | None]:
    """Their account, and what admitted them if that happened now. `code` is that of an invitation's link."""
    lock(session, "joining")
    account = session.scalar(select(Account).where(Account.issuer == person.issuer, Account.subject == person.subject))
    if account and account.disabled is not None:
        raise Forbidden(f"The account {account.name} is disabled. Ask an admin to enable it.", code="disabled")
    invitation = invitations.find(session, code) if code else invitations.for_email(session, person.email)
    if code and not invitation:
        raise invitations.void()
    if invitation and account and invitation.name != account.name and not code:
        invitation = None  # An email that has changed moves nobody to another account.
    how = None
    if invitation:
        account, how = _link(session, person, account, invitation), "invitation"
    elif account is None:
        account, how = _create(session, settings, person)
    elif account.needs_group and not _role(person, settings):
        raise Forbidden(f"You are no longer in a group that may sign in. {_ask(person, account)}", code="not_admitted")
    account.email = person.email or account.email
    account.display_name = person.display_name or account.display_name
    return account, how


def _link(session: Session, person: Person, present: Account | None, invitation: Invitation) -> Account:
    if present and present.name != invitation.name:
        # Only the link and the email together move someone, so an admin who tries a colleague's link loses nothing.
        if person.email is None or invitation.email != person.email:
            message = f"You already have the account {present.name}, and this invitation is for {invitation.name}."
            raise Conflict(f"{message} It is still unused.", code="other_account")
        _unlink(session, present)
    account = invitations.use(session, invitation)
    if account.subject and account is not present:
        if account.issuer == person.issuer:
            _hand_over(session, account.name)
        _unlink(session, account)
    account.issuer, account.subject = person.issuer, person.subject
    return account


def _hand_over(session: Session, name: str) -> None:
    """To someone else. The earlier holder must not act in their name, and neither may get the other's secrets."""
    jobs = select(Run.pk).where(Run.owner == name, Run.is_job, Run.status.in_(("queued", "running")))
    sweeps = select(Sweep.pk).where(Sweep.owner == name, Sweep.status == "running")
    if session.scalar(select(jobs.exists() | sweeps.exists())):
        raise Conflict(
            f"The name {name} is someone else's at the provider, and has jobs or sweeps that have not ended. Ask an"
            " admin to cancel them, or wait for their end. The invitation is still unused.",
            code="other_account",
        )
    session.execute(delete(Token).where(Token.user == name, Token.kind == "api"))
    session.execute(delete(StoredSecret).where(StoredSecret.user == name))
    invitations.withdraw_by(session, name)
    webhooks.remove_those_of(session, name)


def _unlink(session: Session, account: Account) -> None:
    account.issuer = account.subject = None
    session.execute(delete(Token).where(Token.user == account.name, Token.kind.in_(("session", "link"))))
    session.flush()


def _role(person: Person, settings: Settings) -> str | None:
    return admission.highest(admission.role_by_domain(person, settings), admission.role_by_group(person, settings))


def _create(session: Session, settings: Settings, person: Person) -> tuple[Account, str]:
    if (role := _role(person, settings)) is None:
        called = person.email or person.handle or person.subject
        raise Forbidden(
            f"The provider knows you as {called}, but you are not invited. {_ask(person)}", code="not_admitted"
        )
    by_domain = admission.role_by_domain(person, settings) is not None
    account = accounts.create(
        session,
        _free_name(session, person),
        issuer=person.issuer,
        subject=person.subject,
        everywhere=None if role == "none" else role,
        needs_group=not by_domain,
    )
    return account, "domain" if by_domain else "group"


def _free_name(session: Session, person: Person) -> str:
    """What the provider calls someone never gives them a name that exists, or one that differs only in case."""
    return next(
        name
        for name in admission.names_for(person)
        if name not in _THE_SERVERS_NAMES
        and not session.scalar(select(Account.name).where(func.lower(Account.name) == name).limit(1))
    )


def _ask(person: Person, account: Account | None = None) -> str:
    """It suggests no name, since an admin who pasted a stranger's choice could hand over a colleague's."""
    command = f"epochal user invite {account.name if account else 'NAME'}"
    if person.email and "'" not in person.email:
        return f"Ask an admin to run `{command} --email {person.email}`, then sign in again."
    return f"Ask an admin to run `{command}`, and to send you the link."
