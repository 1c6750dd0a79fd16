"""Who may do what. Pure decisions: each function returns, or raises a 403 that says what is missing."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from epochal.protocol.auth import Role, Scope
from epochal_server.errors import Forbidden
from epochal_server.models import Run

Action = Literal["read", "write", "annotate", "add", "score", "manage"]
"""`write` is as one of the run's attempts. `annotate` adds to anyone's run: side points, scores, pins and aliases.
`add` is either of the two. `score` is `annotate`, except that a job may ask it for its inputs."""


ROLES: tuple[Role, ...] = ("viewer", "member", "admin")
"""From the narrowest to the widest."""
ALL_SCOPES = frozenset({"read", "log", "submit", "work", "admin"})
_OF_ROLE = {
    None: frozenset[str](),
    "viewer": frozenset({"read"}),
    "member": frozenset({"read", "log", "submit"}),
    "admin": frozenset({"read", "log", "submit", "admin"}),
}


def role_for(scopes: Iterable[str]) -> Role:
    """The narrowest role in which a token with these scopes loses nothing."""
    return next(role for role in ROLES if _OF_ROLE[role].issuperset(set(scopes) - {"work"}))


def wider(one: str | None, other: str) -> str:
    return one if one and _OF_ROLE[one] > _OF_ROLE[other] else other


@dataclass(frozen=True)
class Rights:
    """What an account may do now. A disabled one has the defaults."""

    is_admin: bool = False
    everywhere: str | None = None
    runs_workers: bool = False
    roles: Mapping[str, str] = field(default_factory=dict)
    """By the project's name."""

    @property
    def is_everywhere(self) -> bool:
        return self.is_admin or self.everywhere is not None

    def within(self, project: str | None) -> frozenset[str]:
        """None stands for any project that it sees. Every role reads, so only `log`, `submit` and `admin` vary."""
        if self.is_admin:
            return ALL_SCOPES
        held = _OF_ROLE[self.everywhere] | _OF_ROLE["viewer" if project is None else self.roles.get(project)]
        return held | {"work"} if held and self.runs_workers else held

    @cached_property
    def somewhere(self) -> frozenset[str]:
        return self.within(None).union(*(_OF_ROLE[role] for role in set(self.roles.values())))

    @cached_property
    def projects(self) -> frozenset[str]:
        return frozenset(self.roles)


@dataclass(frozen=True)
class Principal:
    """A token, and its owner's rights at this request. It may do what both allow."""

    token_id: str
    user: str
    scopes: frozenset[str]
    """As the token has them, so they are only an upper bound. Ask `has`."""
    rights: Rights
    limit: frozenset[str] | None = None
    """The projects to which the token is limited."""
    run_id: str | None = None
    attempt: int | None = None
    """A job's token is limited to one attempt of one run."""
    own_run: str | None = None
    """That run, for a job's token that reads as its submitter."""

    @property
    def ceiling(self) -> frozenset[str]:
        return ALL_SCOPES if "admin" in self.scopes else self.scopes

    @property
    def projects(self) -> frozenset[str] | None:
        """Those that it sees, or None for all."""
        if self.rights.is_everywhere:
            return self.limit
        return self.rights.projects if self.limit is None else self.limit & self.rights.projects

    @property
    def is_admin(self) -> bool:
        """Of the whole server."""
        return self.rights.is_admin and "admin" in self.scopes and self.limit is None

    def scopes_in(self, project: str | None) -> frozenset[str]:
        if self.run_id is not None or not (project is None or self.may_name(project)):
            return frozenset()
        return self.ceiling & self.rights.within(project)

    def has(self, *any_of: Scope, project: str | None = None) -> bool:
        """Without a project, memberships count only for `read` and `work`, which are the same wherever it sees."""
        return not self.scopes_in(project).isdisjoint(any_of)

    def has_somewhere(self, *any_of: Scope) -> bool:
        if self.limit is not None:
            return any(self.has(*any_of, project=project) for project in self.limit)
        return self.run_id is None and not (self.ceiling & self.rights.somewhere).isdisjoint(any_of)

    def may_name(self, project: str) -> bool:
        return self.limit is None or project in self.limit

    def sees(self, project: str) -> bool:
        return self.may_name(project) and (self.rights.is_everywhere or project in self.rights.roles)

    def sees_all(self, projects: Iterable[str] | None) -> bool:
        """None stands for every project."""
        return self.projects is None or (projects is not None and all(map(self.sees, projects)))

    def covers(self, limit: Iterable[str] | None) -> bool:
        """Whether the token is limited to no fewer projects than these."""
        return self.limit is None or (limit is not None and self.limit.issuperset(limit))


def as_fetcher(who: Principal) -> Principal:
    """For a project's checkpoints and files, and what finds them, a job's token reads as its submitter's did."""
    if who.run_id is None:
        return who
    return replace(
        who, scopes=who.scopes if who.projects else frozenset(), run_id=None, attempt=None, own_run=who.run_id
    )


def with_role(who: Principal, project: str, role: str) -> Principal:
    """For a role that it has gained since its token was checked."""
    return replace(who, rights=replace(who.rights, roles={**who.rights.roles, project: role}))


def require_scope(who: Principal, *any_of: Scope) -> None:
    """Of the token alone. It suits what is the caller's own, or comes before a check in a project."""
    if who.run_id is not None:
        raise Forbidden(
            f"A job's token reaches only its own run, {who.run_id}, and its project's checkpoints and files."
            " It can score its inputs, by `run.inputs`. For more, pass another token as a secret."
        )
    if who.ceiling.isdisjoint(any_of):
        raise Forbidden(f"This needs a token with the scope {' or '.join(any_of)}. Ask an admin for one.")


def require(who: Principal, *any_of: Scope, project: str | None = None) -> None:
    """`log`, `submit` and `admin` need their project, or only a role in every project counts."""
    if project is not None and who.own_run:  # Its scopes are empty once its owner has left the project.
        require_project(who, project)
    require_scope(who, *any_of)
    if project is not None:
        require_project(who, project)
    if who.has(*any_of, project=project):
        return
    usable = who.ceiling.intersection(any_of) - {"work"}
    if not usable:
        raise Forbidden(f"{who.user} may not run workers. Ask one of the server's admins.", code="role")
    role = min((role_for([scope]) for scope in usable), key=ROLES.index)
    where = "every project" if project is None else "the project"
    raise Forbidden(f"This needs the role {role} in {where}, which {who.user} lacks. Ask an admin.", code="role")


def require_in_limit(who: Principal, project: str) -> None:
    if not who.may_name(project):
        raise Forbidden(f"This token is limited to the projects {', '.join(sorted(who.limit or ()))}.")


def require_project(who: Principal, project: str) -> None:
    """The error does not name the project, which the caller may have reached by a run's id."""
    require_in_limit(who, project)
    if not who.sees(project):
        raise Forbidden(
            f"{who.user} is not a member of that project, or there is no such project. `epochal projects` lists"
            " yours, and a project's admin can add you with `epochal member add`.",
            code="not_member",
        )


def may_make_projects(who: Principal) -> bool:
    """Its maker can submit to it, which is running code on the workers. So a viewer makes none."""
    return who.run_id is None and not (who.ceiling & who.rights.somewhere).isdisjoint(("log", "submit"))


def require_to_make(who: Principal, project: str) -> None:
    if not (who.has("log", "submit", project=project) or may_make_projects(who)):
        raise Forbidden(
            f"There is no project {project!r}, and only a member of some project may make one. Ask a project's admin"
            f" to run: epochal member add {who.user} --project NAME",
            field="project",
            code="not_member",
        )


def require_unreserved(who: Principal, project: str, is_reserved: bool) -> None:
    """A stranger who made a project that a token names would lock that token out, or get its jobs."""
    if is_reserved and not who.sees(project):
        raise Forbidden(
            f"The name {project!r} is kept for someone else's token. Choose another, or ask one of the server's admins"
            f" to run: epochal member add {who.user} --project {project} --new",
            field="project",
            code="not_member",
        )


def require_to_add(who: Principal, user: str, rights: Rights, project: str) -> None:
    """Workers serve every project of their user's, so whoever adds that user can run code on their hosts."""
    gains_work = rights.runs_workers and "work" not in rights.within(project)
    if gains_work and who.user != user and not who.has("admin"):
        raise Forbidden(
            f"{user} runs workers, which would take this project's jobs. Ask one of the server's admins to add them.",
            field="user",
            code="role",
        )


def require_to_pass_on(who: Principal, scopes: Iterable[str]) -> None:
    """To put them in a new token. A worker's token lies beside jobs, so it leaves none that outlives its revocation."""
    if "work" in scopes:
        require_scope(who, "admin")


def require_to_enter(who: Principal, project: str, *any_of: Scope) -> None:
    """For a project that the caller has named, or got by default, to store something in."""
    if not who.has(*any_of, project=project):
        own = sorted(name for name in who.projects or () if who.has(*any_of, project=name))
        choices = [f"one of yours ({', '.join(own[:5])}{', ...' * (len(own) > 5)})"] if own else []
        choices += ["a new name"] if may_make_projects(who) and who.limit is None else []
        choose = (
            f"Give {' or '.join(choices)} with `project=`, --project or EPOCHAL_PROJECT, or ask" if choices else "Ask"
        )
        role = min((role_for([scope]) for scope in any_of if scope != "work"), key=ROLES.index)
        raise Forbidden(
            f"{who.user} is not {'an' if role == 'admin' else 'a'} {role} of the project {project!r}. {choose} one of"
            f" its admins to run: epochal member add {who.user} --project {project} --role {role}",
            field="project",
            code="role" if who.sees(project) else "not_member",
        )


def require_admin(who: Principal) -> None:
    """Of the whole server."""
    require_unlimited(who, "admin")
    if not who.is_admin:
        raise Forbidden(f"Only the server's admins may do this, and {who.user} is not one.", code="role")


def require_unlimited(who: Principal, scope: Scope) -> None:
    """For what concerns the whole server."""
    require_scope(who, scope)
    if who.limit is not None:
        raise Forbidden("This concerns all projects, and the token is limited to some. Use one that is not.")
    if who.projects is not None:
        raise Forbidden(f"This concerns all projects, and {who.user} is a member of only some.", code="role")
    require(who, scope)


def require_auditor(who: Principal, project: str | None = None) -> None:
    """The server's admins read the whole audit log, and a project's admins its part."""
    require_scope(who, "admin")
    if project is not None:
        require(who, "admin", project=project)
    elif not who.has_somewhere("admin"):
        raise Forbidden("The audit log is for the admins of the server or of a project. Ask one of them.")


def may_use_own_secrets(who: Principal) -> bool:
    """They serve all of a user's projects, so a token that is meant for only some of those does not reach them."""
    return who.covers(None if who.rights.is_everywhere else who.rights.projects)


def require_own_secrets(who: Principal) -> None:
    require_scope(who, "submit")
    if not may_use_own_secrets(who):
        raise Forbidden("Your secrets serve all your projects, and this token is limited to some. Use one that is not.")


def require_for_alias(who: Principal, project: str, name: str, is_protected: bool) -> None:
    if is_protected and not who.has("admin", project=project):
        raise Forbidden(f"The alias {name} is protected. Only an admin may move or remove it.", code="protected")


def may_read(who: Principal, project: str | None) -> bool:
    """Whether all of a project's runs are open to them. None is a project that has been purged."""
    return who.has("read") and who.sees_all(None if project is None else [project])


def require_to_store(who: Principal, project: str) -> None:
    """To upload a blob or log an artifact. A job may do so in its own project for as long as it runs."""
    if who.run_id is None:
        require(who, "log", "submit", "work", project=project)
    require_in_limit(who, project)


def may_give_aliases(who: Principal, project: str) -> bool:
    """To a version as it is logged. Others rely on aliases, so a job moves none once its owner may not."""
    return as_fetcher(who).has("log", "submit", "work", project=project)


def may_go_on(who: Principal, project: str, user: str, of_job: bool) -> bool:
    """With what `user` has declared. A worker finishes what its job began."""
    return who.user == user or who.has("admin", project=project) or (of_job and who.has("work"))


def may_run_jobs(rights: Rights, project: str) -> bool:
    """Whether a queued job of theirs may start."""
    return "submit" in rights.within(project)


def require_author(who: Principal, project: str, user: str, what: str) -> None:
    """To delete what `user` has made, or to bring it back."""
    require(who, "log", "submit", project=project)
    if who.user != user and not who.has("admin", project=project):
        raise Forbidden(f"{what} belongs to {user}. Only they or an admin may do this.")


def require_view(who: Principal, project: str, name: str, owner: str) -> None:
    if owner != who.user and not who.has("admin", project=project):
        raise Forbidden(f"The view {name!r} belongs to {owner}. Only they or an admin may change it.")


class Guarded(NamedTuple):
    """All that access to a run depends on."""

    id: str
    project: str
    owner: str
    is_job: bool


def may_manage(who: Principal, run: Run | Guarded) -> bool:
    """Whether what they do may cost the run something: its owner, an admin, its job or a worker. Not a colleague."""
    if who.run_id is not None:
        return who.run_id == run.id
    project = run.project if isinstance(run, Guarded) else run.project.name
    return who.user == run.owner or who.has("admin", project=project) or (run.is_job and who.has("work"))


def require_run(who: Principal, run: Run, action: Action) -> None:
    require_access(who, Guarded(run.id, run.project.name, run.owner, run.is_job), action)


def require_access(who: Principal, run: Guarded, action: Action) -> None:
    # A job keeps its own run whatever becomes of its owner, so that its points and checkpoints are not lost.
    if (who.run_id == run.id and action != "manage") or (who.own_run == run.id and action == "read"):
        return
    project = run.project
    require_project(who, project)
    if who.run_id and action == "score":
        require(as_fetcher(who), "log", project=project)
        return
    held = who.scopes_in(project)
    owns = who.user == run.owner or "admin" in held
    works_on = run.is_job and "work" in held
    if action == "read":
        if not works_on and not (owns and held & {"log", "submit"}):
            require(who, "read", project=project)
    elif action in ("annotate", "score") or (action == "add" and not works_on):
        require(who, "log", "submit", project=project)
    elif action == "manage" or not works_on:
        require(who, "log", project=project) if action == "write" else require(who, "log", "submit", project=project)
        if not owns:
            raise Forbidden(f"Run {run.id} belongs to {run.owner}. Only they or an admin may do this.")
        # What an attempt writes is put into the next one's folder, where it could run with the owner's secrets.
        if action == "write" and run.is_job and who.user != run.owner:
            raise Forbidden(f"Run {run.id} is a job of {run.owner}. Only they or a worker may write as its attempt.")


def require_for_some_run(who: Principal, run_id: str, action: Action) -> None:
    """Refuses, without looking the run up, a token that could do this to no run."""
    if who.run_id is None:
        best = Principal(who.token_id, who.user, who.scopes, Rights(is_admin=True))
        require_access(best, Guarded(run_id, "", who.user, is_job=True), action)
    else:
        require_access(who, Guarded(run_id, min(who.limit or [""]), who.user, is_job=True), action)
