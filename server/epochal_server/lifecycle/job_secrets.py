"""Which stored secrets a job gets, and who may have a job that holds its owner's secrets run something else."""

from collections.abc import Collection, Container, Mapping
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal.protocol import secrets
from epochal.protocol.stored_secrets import Holder, check_name
from epochal_server.auth.access import Principal, may_use_own_secrets
from epochal_server.db.sealed import unreadable
from epochal_server.errors import Forbidden, Invalid
from epochal_server.lifecycle import owners
from epochal_server.models import Job, Project, Run, StoredSecret

_Value = TypeVar("_Value")
Asked = Mapping[str, str | None]
"""By name, a value, or None for the stored one."""


def given(asked: Asked) -> dict[str, str]:
    return {name: value for name, value in asked.items() if value is not None}


def choose(session: Session, who: Principal, project: Project, asked: Asked, owner: str) -> dict[str, Holder]:
    """Whose each stored secret is. That stays so, or deleting one's own would silently switch to the project's."""
    if not (names := [name for name, value in asked.items() if value is None]):
        return {}
    has_own = who.user == owner and may_use_own_secrets(who)
    held = (StoredSecret.project_pk == project.pk) | ((StoredSecret.user == owner) & has_own)
    rows = session.execute(select(StoredSecret.name, StoredSecret.user).where(held)).all()
    found: dict[str, Holder] = {name: "project" for name, _ in rows}
    found |= {name: "user" for name, user in rows if user is not None}
    for name in (name for name in names if name not in found):
        try:
            check_name(name)
        except ValueError:
            raise Invalid("secrets", f"no stored secret can be named {name}. Export it, or give its value.") from None
        if has_own:
            how = f"you nor the project {project.name} has a stored secret {name}"
            raise Invalid("secrets", f"neither {how}. Store it with `epochal secret set {name}`, or export it.")
        why = "a token for only some of your projects" if who.user == owner else f"a job of {owner}"
        raise Invalid(
            "secrets",
            f"the project {project.name} has no stored secret {name}, and your own are not for {why}."
            f" The project's admin can store it with `{_command(name, project)}`.",
        )
    return {name: found[name] for name in names}


def changed(session: Session, who: Principal, run: Run, job: Job, asked: Asked, gone: Container[str]) -> dict[str, Any]:
    """The job's columns without the secrets that are `gone`, and with those that are asked for."""
    stored = choose(session, who, run.project, asked, run.owner)
    return {
        "secrets": without(job.secrets, gone) | given(asked),
        "stored_secrets": without(job.stored_secrets, gone) | stored,
    }


def without(values: Mapping[str, _Value], keys: Container[str]) -> dict[str, _Value]:
    return {key: value for key, value in values.items() if key not in keys}


def require_to_alter(who: Principal, run: Run, job: Job, overrides: dict[str, Any], gone: Container[str]) -> None:
    """Whoever decides what a job runs can read its secrets, so only their owner may, unless they are `gone` by then.

    It goes by names alone, since comparing values would answer guesses.
    """
    own = [name for name, holder in without(job.stored_secrets, gone).items() if holder == "user"]
    if who.user == run.owner:
        if own and not may_use_own_secrets(who):
            raise Forbidden(
                f"Run {run.id} uses your stored secrets ({', '.join(own)}), which are not for a token that is limited"
                " to some of your projects. Use another token.",
                code="secrets",
            )
        return
    settings = [*without(job.env, gone).items(), *overrides.items(), *job.rollback_set.items()]
    kept = [*own, *without(job.secrets, gone), *(key for key, value in settings if holds_secret(key, value))]
    if any(secrets.in_command(job.command or [])) or unreadable(job.command):
        how = "in its command, so only they may fork it, rerun it or change what it runs"
    elif kept:
        how = f"({', '.join(kept[:10])}), which are theirs alone. Give your own in their place, as with --secret NAME"
    else:
        return
    raise Forbidden(f"Run {run.id} uses secrets of {run.owner} {how}.", code="secrets")


def holds_secret(key: str, value: object) -> bool:
    return any(secrets.in_config(value, key)) or unreadable(value) is not None


class Found(NamedTuple):
    values: dict[str, str]
    lack: str | None = None
    """Why the job cannot have them all now."""


def read(session: Session, run: Run, job: Job) -> Found:
    """The values of a job's stored secrets, by its owner's rights now."""
    if not job.stored_secrets:
        return Found({})
    if not owners.may_start(session, run):
        return Found({}, owners.why_waiting(run))
    held = (StoredSecret.project_pk == run.project_pk) | (StoredSecret.user == run.owner)
    query = select(StoredSecret.name, StoredSecret.user, StoredSecret.value)
    rows = session.execute(query.where(held, StoredSecret.name.in_(job.stored_secrets)))
    values = {name: value for name, user, value in rows if (user is not None) == (job.stored_secrets[name] == "user")}
    for name, holder in job.stored_secrets.items():
        if name not in values or unreadable(values[name]):
            whose = run.owner if holder == "user" else "the project"
            what = "is sealed with a key that the server lacks" if name in values else "has been deleted"
            command = _command(name, None if holder == "user" else run.project)
            return Found({}, f"{name} of {whose} {what}. Set it again with `{command}`.")
    return Found(values)


def _command(name: str, project: Project | None) -> str:
    return f"epochal secret set {name}" + (f" --project {project.name}" if project else "")


def waiting_alike(session: Session) -> Collection[list[int]]:
    """The jobs that wait for a secret, grouped so that one look decides for a whole group."""
    groups: dict[str, list[int]] = {}
    query = select(Run.pk, Run.owner, Run.project_pk, Job.stored_secrets).join(Job).where(Job.waits_for == "secret")
    for pk, *asked in session.execute(query):
        groups.setdefault(repr(asked), []).append(pk)
    return groups.values()
