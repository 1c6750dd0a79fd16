"""Finding, making and listing projects."""

from collections.abc import Collection

from sqlalchemy import ColumnElement, Select, delete, func, select
from sqlalchemy.orm import Session

from epochal.protocol import runs as wire
from epochal.protocol.auth import Scope
from epochal.protocol.base import suggest
from epochal_server import audit
from epochal_server.auth import accounts
from epochal_server.auth.access import (
    Principal,
    require,
    require_in_limit,
    require_scope,
    require_to_enter,
    require_to_make,
    require_unreserved,
    with_role,
)
from epochal_server.auth.identities import UNEXPIRED
from epochal_server.db import lock, now
from epochal_server.errors import Conflict, NotFound
from epochal_server.models import Member, PendingMember, Project, Run, Token


def find(session: Session, name: str) -> Project | None:
    return session.scalar(select(Project).where(Project.name == name))


def _in_trash(project: Project) -> str:
    return f"The project {project.name!r} is in the trash. Undelete it, or purge it to use its name again."


def get(session: Session, who: Principal, name: str) -> Project:
    if project := find(session, name):
        if project.deleted is not None:
            raise NotFound(_in_trash(project), field="project", code="trashed")
        return project
    known = filter(who.sees, session.scalars(select(Project.name).where(Project.deleted.is_(None))))
    raise NotFound(f"There is no project {name!r}. {suggest(name, known)}", field="project")


def enter(session: Session, who: Principal, name: str, *any_of: Scope) -> tuple[Principal, Project]:
    """The project in which `who` is about to store something, made if it is new, and `who` with their role there."""
    require_scope(who, *any_of)
    require_in_limit(who, name)
    project = session.scalar(select(Project).where(Project.name == name).with_for_update(read=True, key_share=True))
    if project is None:
        lock(session, f"project {name}")
        project = find(session, name) or _make(session, who, name)
    if not who.has(*any_of, project=name):
        # They may have made it in this request, or in another since this one began.
        if role := accounts.rights_in(session, who.user, project).roles.get(name):
            who = with_role(who, name, role)
        require_to_enter(who, name, *any_of)
    if project.deleted is not None:
        raise Conflict(_in_trash(project), field="project", code="trashed")
    return who, project


def admit(session: Session, who: Principal, name: str, *any_of: Scope) -> Principal:
    """As `enter`, for a check that comes before it. It costs nothing to someone who has the right already."""
    return who if who.has(*any_of, project=name) else enter(session, who, name, *any_of)[0]


def _make(session: Session, who: Principal, name: str) -> Project:
    require_to_make(who, name)
    promised = dict(session.execute(select(PendingMember.user, PendingMember.role).filter_by(project=name)).all())
    require_unreserved(who, name, is_reserved=any(_tokens_for(session, name, promised)))
    project = Project(name=name, created=now(session))
    session.add(project)
    session.flush()
    audit.also(session, "make_project", project, admin=who.user)
    session.execute(delete(PendingMember).filter_by(project=name))
    # Once no token names it, the name is free, and a stranger who takes it gets none of its old members.
    roles = (promised if who.sees(name) else {}) | {who.user: "admin"}
    session.add_all(
        Member(user=user, project_pk=project.pk, role=role, created=project.created) for user, role in roles.items()
    )
    accounts.note_roles_changed(session, [*promised, who.user])
    return project


def _tokens_for(session: Session, name: str, users: Collection[str]) -> list[Token]:
    """Those of the users' tokens that name the project."""
    tokens = session.scalars(select(Token).where(Token.kind == "api", Token.user.in_(users), UNEXPIRED))
    return [token for token in tokens if name in (token.projects or ())]


def release_members(session: Session, project: Project) -> None:
    """As it is purged. A name whose token is limited to it may make it again, and so may its admins."""
    gone = session.execute(delete(Member).filter_by(project_pk=project.pk).returning(Member.user, Member.role))
    roles = dict(gone.all())
    holders = {token.user for token in _tokens_for(session, project.name, roles)}
    if named := {user for user in holders if not accounts.get(session, user).is_person}:
        named |= {user for user, role in roles.items() if role == "admin"}
    session.add_all(PendingMember(user=user, project=project.name, role=roles[user]) for user in named)
    accounts.note_roles_changed(session, roles)


def visible(who: Principal) -> Select[int] | None:
    """The keys of the projects that they see, or None for all. It takes no longer to build for more of them."""
    if who.projects is None:
        return None
    if who.limit is None:
        return select(Member.project_pk).where(Member.user == who.user)
    return select(Project.pk).where(Project.name.in_(who.projects))


def lock_with_runs(session: Session, which: ColumnElement[bool]) -> Project | None:
    """Lock a project and all its runs, never waiting while it holds any of them.

    A fork or a save locks its run and then needs the project's row, while a new run takes the row first. No one
    order suits both, so on meeting a busy run this lets go of everything, waits for that run, and starts again.
    """
    while True:
        with session.begin_nested() as attempt:
            query = select(Project).where(which).with_for_update().execution_options(populate_existing=True)
            if (project := session.scalar(query)) is None:
                return None
            own = select(Run.pk).where(Run.project_pk == project.pk)
            locked = set(session.scalars(own.with_for_update(key_share=True, skip_locked=True)))
            if not (busy := set(session.scalars(own)) - locked):
                return project
            attempt.rollback()
        with session.begin_nested() as waiting:
            session.execute(select(Run.pk).where(Run.pk == min(busy)).with_for_update(key_share=True))
            waiting.rollback()


def describe(session: Session, who: Principal, name: str | None = None) -> list[wire.Project]:
    """The projects that `who` may see, the most recently used first, or only the one named."""
    require(who, "read", project=name)
    existing = select(Project).where(Project.deleted.is_(None))
    projects = [get(session, who, name)] if name else [p for p in session.scalars(existing) if who.sees(p.name)]
    counts: dict[int, dict[str, int]] = {}
    latest: dict[int, float] = {}
    query = select(Run.project_pk, Run.status, func.count(), func.max(Run.created)).group_by(Run.project_pk, Run.status)
    query = query.where(Run.deleted.is_(None))
    for pk, status, count, created in session.execute(query.where(Run.project_pk == projects[0].pk) if name else query):
        counts.setdefault(pk, {})[status] = count
        latest[pk] = max(latest.get(pk, created), created)
    projects.sort(key=lambda p: -latest.get(p.pk, p.created))
    return [p.as_reply(wire.Project, runs=counts.get(p.pk, {}), last_run=latest.get(p.pk)) for p in projects]
