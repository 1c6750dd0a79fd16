"""Who may send a body to a route at all, checked before it is read. The route still makes its own, finer check."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from fastapi import Request
from starlette.concurrency import run_in_threadpool

from epochal.protocol import limits
from epochal.protocol.auth import Scope
from epochal_server.auth.access import (
    Action,
    Principal,
    may_make_projects,
    require,
    require_for_some_run,
    require_in_limit,
    require_scope,
    require_to_enter,
    require_to_store,
)
from epochal_server.projects import lookup

F = TypeVar("F", bound=Callable[..., Any])
BRIEF_BYTES = 64 * limits.KIB


def needs(*any_of: Scope) -> Callable[[F], F]:
    """With none, any token will do."""
    return partial(_note, any_of)


def on_run(action: Action) -> Callable[[F], F]:
    return partial(_note, action)


def logs_artifacts(endpoint: F) -> F:
    return _note(require_to_store, endpoint)


def enters(*any_of: Scope) -> Callable[[F], F]:
    """For a route that makes its project if that is new, which only the database can tell."""
    return partial(_note, partial(_may_enter, any_of))


def enters_for_artifacts(endpoint: F) -> F:
    def permit(who: Principal, project: str) -> None:
        require_to_store(who, project) if who.run_id else _may_enter(("log", "submit", "work"), who, project)

    return _note(permit, endpoint)


def _may_enter(any_of: tuple[Scope, ...], who: Principal, project: str) -> None:
    require_scope(who, *any_of)
    require_in_limit(who, project)
    if not may_make_projects(who):
        require_to_enter(who, project, *any_of)


def _note(permit: object, endpoint: F) -> F:
    endpoint.__dict__["permit"] = permit
    return endpoint


def is_brief(request: Request) -> bool:
    headers = request.headers
    return "content-encoding" not in headers and 0 < int(headers.get("content-length", 0)) <= BRIEF_BYTES


async def check(request: Request, endpoint: object) -> None:
    permit: Any = getattr(endpoint, "permit", None)
    if permit and isinstance(permit, tuple):
        if project := request.path_params.get("project"):
            require(request.state.who, *permit, project=project)
        else:
            require_scope(request.state.who, *permit)
    elif callable(permit):
        permit(request.state.who, request.path_params["project"])
    elif permit:
        who: Principal = request.state.who
        run_id: str = request.path_params["run_id"]
        if is_brief(request) or not run_id.isprintable():  # Looking the run up would cost more than parsing.
            require_for_some_run(who, run_id, permit)
            return

        def look_up() -> None:
            with request.app.state.context.db.read() as session:
                lookup.get(session, who, run_id, permit)

        await run_in_threadpool(look_up)
