"""What happens around each route: the checks of its request, its transaction, and finding its run."""

from collections.abc import Callable, Coroutine
from functools import partial, wraps
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.dependencies.models import Dependant
from fastapi.routing import APIRoute
from sqlalchemy.orm import Session
from starlette.datastructures import MutableHeaders

from epochal.protocol.base import suggest
from epochal_server.api import permits
from epochal_server.api.bodies import parse_json
from epochal_server.api.params import Segment
from epochal_server.auth.access import Action, Principal, as_fetcher
from epochal_server.errors import Invalid
from epochal_server.lifecycle import attempts
from epochal_server.models import Attempt, Run
from epochal_server.operations.context import Context
from epochal_server.projects import lookup


class _JsonRequest(Request):
    async def json(self) -> Any:
        return parse_json(await self.body())


class JsonRoute(APIRoute):
    """Reads a model's body as JSON whatever its stated type, because `curl -d` calls it a form."""

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        @wraps(endpoint)
        def in_transaction(**arguments: Any) -> Any:
            with arguments.pop("session")() as session:
                run = {"run": arguments["run"](session)} if "run" in arguments else {}
                return endpoint(session=session, **arguments | run)

        super().__init__(path, in_transaction if "session" in endpoint.__annotations__ else endpoint, **options)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def handle(request: Request) -> Response:
            await permits.check(request, self.endpoint)
            _refuse_unknown_parameters(request, self.dependant)
            if self.body_field is not None:
                MutableHeaders(scope=request.scope)["content-type"] = "application/json"
            return await handler(_JsonRequest(request.scope, request.receive))

        return handle


def _refuse_unknown_parameters(request: Request, route: Dependant) -> None:
    """If they were ignored, a misspelt `dry_run` would prune for real."""
    known = _parameters(route)
    for name in request.query_params:
        if name not in known:
            raise Invalid(name[:100], f"this route has no such parameter. {suggest(name[:100], known)}")


def _parameters(dependant: Dependant) -> set[str]:
    return {field.alias for field in dependant.query_params}.union(*map(_parameters, dependant.dependencies))


def api_router(tag: str) -> APIRouter:
    return APIRouter(tags=[tag], route_class=JsonRoute)


async def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


async def _principal(request: Request) -> Principal:
    who: Principal = request.state.who
    return who


async def _fetcher(request: Request) -> Principal:
    return as_fetcher(request.state.who)


Ctx = Annotated[Context, Depends(_context)]
Who = Annotated[Principal, Depends(_principal)]
Fetcher = Annotated[Principal, Depends(_fetcher)]
"""In place of `Who`, for the reads that a job's token may make all over its project."""

# A request is one transaction, committed before it answers. A route asks for it by a parameter `session`, and for its
# run by `run`. These dependencies only say what to do: `JsonRoute` does it, in the thread that runs the route.


async def _read(ctx: Ctx) -> object:
    return ctx.db.read


async def _write(ctx: Ctx) -> object:
    return ctx.db.write


def _run(find: Callable[..., Run], action: Action) -> Any:
    async def deferred(who: Who, run_id: Segment) -> object:
        return partial(find, who=who, run_id=run_id, action=action)

    return Depends(deferred)


async def _fetched_run(who: Fetcher, run_id: Segment) -> object:
    return partial(lookup.get, who=who, run_id=run_id)


async def _hold(ctx: Ctx, who: Who, run_id: Segment) -> object:
    return lambda session, number: attempts.hold(session, who, run_id, number, ctx.settings.lease_seconds)


Reading = Annotated[Session, Depends(_read)]
Writing = Annotated[Session, Depends(_write)]
ReadRun = Annotated[Run, _run(lookup.get, "read")]
FetchedRun = Annotated[Run, Depends(_fetched_run)]
ScoredRun = Annotated[Run, _run(lookup.lock, "score")]
AnnotatedRun = Annotated[Run, _run(lookup.lock, "annotate")]
ManagedRun = Annotated[Run, _run(lookup.lock, "manage")]
Hold = Annotated[Callable[[Session, int], tuple[Run, Attempt]], Depends(_hold)]
"""Locks the path's run for a write by the attempt with that number, and renews its lease."""
