"""Who may do what. Pure decisions: each function returns, or raises a 403 that says what is missing."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from epochal.protocol.auth import Scope
from epochal_server.errors import Forbidden
from epochal_server.models import Run

Action = Literal["read", "write", "annotate", "add", "score", "manage"]
"""`write` is as one of the run's attempts. `annotate` adds to anyone's run: side points, scores, pins and aliases.
`add` is either of the two. `score` is `annotate`, except that a job may ask it for its inputs."""


@dataclass(frozen=True)
class Principal:
    token_id: str
    user: str
    scopes: frozenset[str]
    projects: frozenset[str] | None = None
    run_id: str | None = None
    attempt: int | None = None
    """A job's token is limited to one attempt of one run."""

    def has(self, *any_of: Scope) -> bool:
        return self.run_id is None and not self.scopes.isdisjoint(("admin", *any_of))

    def sees(self, project: str) -> bool:
        return self.projects is None or project in self.projects

    def sees_all(self, projects: Iterable[str] | None) -> bool:
        """None stands for every project."""
        return self.projects is None or (projects is not None and self.projects.issuperset(projects))


def as_fetcher(who: Principal) -> Principal:
    """For a project's checkpoints and files, and what finds them, a job's token reads as its submitter's did."""
    return who if who.run_id is None else Principal(who.token_id, who.user, who.scopes, who.projects)


def require(who: Principal, *any_of: Scope, project: str | None = None) -> None:
    if who.run_id is not None:
        raise Forbidden(
            f"A job's token reaches only its own run, {who.run_id}, and its project's checkpoints and files."
            " It can score its inputs, by `run.inputs`. For more, pass another token as a secret."
        )
    if not who.has(*any_of):
        raise Forbidden(f"This needs a token with the scope {' or '.join(any_of)}. Ask an admin for one.")
    if project is not None:
        require_project(who, project)


def require_project(who: Principal, project: str) -> None:
    if not who.sees(project):
        raise Forbidden(f"This token is limited to the projects {', '.join(sorted(who.projects or ()))}.")


def require_unlimited(who: Principal, scope: Scope) -> None:
    """For what concerns the whole server."""
    require(who, scope)
    if who.projects is not None:
        raise Forbidden("This concerns all projects, and the token is limited to some. Use one that is not.")


def require_for_alias(who: Principal, name: str, is_protected: bool) -> None:
    if is_protected and not who.has("admin"):
        raise Forbidden(f"The alias {name} is protected. Only an admin may move or remove it.", code="protected")


def may_read(who: Principal, project: str | None) -> bool:
    """Whether all of a project's runs are open to them. None is a project that has been purged."""
    return who.has("read") and who.sees_all(None if project is None else [project])


def require_for_artifacts(who: Principal, project: str) -> None:
    """To log one. A job's token may do so in its own project."""
    require(as_fetcher(who), "log", "submit", "work", project=project)


def may_go_on(who: Principal, user: str, of_job: bool) -> bool:
    """With what `user` has declared. A worker finishes what its job began."""
    return who.user == user or who.has("admin") or (of_job and who.has("work"))


def require_author(who: Principal, project: str, user: str, what: str) -> None:
    """To delete what `user` has made, or to bring it back."""
    require(who, "log", "submit", project=project)
    if who.user != user and not who.has("admin"):
        raise Forbidden(f"{what} belongs to {user}. Only they or an admin may do this.")


def require_view(who: Principal, name: str, owner: str) -> None:
    if owner != who.user and not who.has("admin"):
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
    return who.user == run.owner or who.has("admin") or (run.is_job and who.has("work"))


def require_run(who: Principal, run: Run, action: Action) -> None:
    require_access(who, Guarded(run.id, run.project.name, run.owner, run.is_job), action)


def require_access(who: Principal, run: Guarded, action: Action) -> None:
    require_project(who, run.project)
    if (who.run_id == run.id and action != "manage") or (who.run_id and action == "score"):
        return
    owns = who.user == run.owner or who.has("admin")
    works_on = run.is_job and who.has("work")
    if action == "read":
        if not works_on and not (owns and who.has("log", "submit")):
            require(who, "read")
    elif action in ("annotate", "score") or (action == "add" and not works_on):
        require(who, "log", "submit")
    elif action == "manage" or not works_on:
        require(who, "log") if action == "write" else require(who, "log", "submit")
        if not owns:
            raise Forbidden(f"Run {run.id} belongs to {run.owner}. Only they or an admin may do this.")
