"""The routes that every live run keeps calling."""

import time
from collections.abc import Callable
from typing import Annotated, Any, get_type_hints
from urllib.parse import parse_qsl

from fastapi import APIRouter, Query, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError, create_model
from pydantic.json_schema import models_json_schema
from starlette.types import ASGIApp, Receive, Scope, Send

from epochal.protocol import API_PREFIX, batch
from epochal.protocol.base import AttemptNumber, Identifier, NodeRank
from epochal.protocol.runs import Lease
from epochal.protocol.scalars import Stored, WriteConsole, WriteScalars, Written
from epochal_server.api import permits, problems
from epochal_server.api.bodies import parse_json, validated
from epochal_server.api.guard import path_below_root
from epochal_server.api.params import AttemptSegment, Segment
from epochal_server.api.routing import Ctx, JsonRoute, Who
from epochal_server.api.thread_pool import in_write_pool
from epochal_server.errors import Invalid
from epochal_server.lifecycle import ingest
from epochal_server.lifecycle.ingest import Outcome, Write

router = APIRouter(route_class=JsonRoute)


class DirectCalls:
    """Calls these routes' endpoints itself, since FastAPI's way to them costs more than storing a request.

    It passes on a request whose parameters are wrong, for FastAPI to say so as for any route.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._routes = [(route, *_parameters(route)) for route in router.routes if isinstance(route, APIRoute)]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = path_below_root(scope)
        is_post = scope.get("method") == "POST" and path.startswith(API_PREFIX)
        for route, model, in_query in self._routes if is_post else ():
            if found := route.path_regex.match(path.removeprefix(API_PREFIX)):
                query = dict(parse_qsl(scope["query_string"].decode("latin-1"), keep_blank_values=True))
                try:
                    parameters = vars(model.model_validate(query | found.groupdict()))
                except ValidationError:
                    break
                if not in_query.issuperset(query):
                    break
                scope.update(route=route, path_params=found.groupdict())
                response = await _answer(Request(scope, receive), route.endpoint, parameters)
                await response(scope, receive, send)
                return
        await self._app(scope, receive, send)


def _parameters(route: APIRoute) -> tuple[type[BaseModel], set[str]]:
    """A model of them all, and the names of those in the query."""
    hints, query = get_type_hints(route.endpoint, include_extras=True), route.dependant.query_params
    fields: dict[str, Any] = {
        p.name: (hints[p.name], p.field_info.default) for p in (*route.dependant.path_params, *query)
    }
    return create_model(route.name, **fields), {parameter.name for parameter in query}


async def _answer(request: Request, endpoint: Callable[..., Any], parameters: dict[str, Any]) -> Response:
    try:
        await permits.check(request, endpoint)
        reply = await endpoint(request.app.state.context, request.state.who, request, **parameters)
    except problems.EXPECTED as error:
        return problems.reply(request, error)
    return Response(reply.model_dump_json(), media_type="application/json")


def _body(media_type: str, schema: dict[str, str]) -> dict[str, Any]:
    return {"requestBody": {"required": True, "content": {media_type: {"schema": schema}}}}


def _json_body(model: type) -> dict[str, Any]:
    return _body("application/json", {"$ref": f"#/components/schemas/{model.__name__}"})


def body_schemas() -> dict[str, Any]:
    """The schemas of the bodies that these routes parse by hand."""
    models = (WriteScalars, WriteConsole)
    _, schema = models_json_schema([(m, "validation") for m in models], ref_template="#/components/schemas/{model}")
    return dict(schema["$defs"])


async def _commit(ctx: Ctx, request: Request, parse: Callable[[bytes], Write]) -> Outcome:
    """A brief request shares a transaction with others. A large one is parsed and stored in a thread of its own."""
    body = await request.body()
    outcome: Outcome | None = None
    if len(body) <= permits.BRIEF_BYTES:
        write, submit = parse(body), request.app.state.writes.submit
        outcome = await submit(write) or await submit(write)  # Its run is usually free by the next transaction.

    def alone() -> Outcome:
        parsed = parse(body)
        with ctx.db.write() as session:
            return ingest.store(session, parsed, ctx.settings.lease_seconds)

    return outcome or await in_write_pool(request, alone)


async def _stored(ctx: Ctx, request: Request, parse: Callable[[bytes], Write]) -> Stored:
    stored, stop, asked = await _commit(ctx, request, parse)
    return Stored(stored=stored, stop=stop, asked=asked, send_seconds=ctx.send_seconds)


@router.post(
    "/runs/{run_id}/scalars/batch",
    tags=["scalars"],
    openapi_extra=_body(batch.MEDIA_TYPE, {"type": "string", "format": "binary"}),
)
@permits.on_run("add")
async def write_scalar_batch(
    ctx: Ctx,
    who: Who,
    request: Request,
    run_id: Segment,
    writer: Annotated[Identifier, Query()],
    attempt: Annotated[AttemptNumber | None, Query()] = None,
    node: Annotated[NodeRank, Query()] = 0,
) -> Stored:
    """Add points in the SDK's binary format, in which each row has its own record number."""

    def parse(body: bytes) -> Write:
        try:
            groups = batch.decode(body)
            batch.check(groups)
        except ValueError as error:
            raise Invalid("body", f"{error}.") from None
        seq = max((int(group.records.max()) for group in groups), default=None)
        return Write(who, run_id, Written(attempt=attempt, node=node, writer=writer, seq=seq), groups)

    return await _stored(ctx, request, parse)


@router.post("/runs/{run_id}/attempts/{attempt}/heartbeat", tags=["attempts"])
async def renew_lease(
    ctx: Ctx,
    who: Who,
    request: Request,
    run_id: Segment,
    attempt: AttemptSegment,
    node: Annotated[NodeRank, Query()] = 0,
) -> Lease:
    """Send this several times a lease. A 409 with the code `fenced` means that a newer attempt has the run."""
    lease, interval = ctx.settings.lease_seconds, ctx.send_seconds
    # Longer than the send interval, so that a heartbeat which comes just before a write is due changes no row.
    write = Write(who, run_id, Written(attempt=attempt, node=node), renews_after=min(1.5 * interval, lease / 5))
    _, stop, asked = await _commit(ctx, request, lambda _: write)
    return Lease(lease_seconds=lease, stop=stop, asked=asked, send_seconds=interval)


@router.post("/runs/{run_id}/console", tags=["console"], openapi_extra=_json_body(WriteConsole))
@permits.on_run("add")
async def write_console(ctx: Ctx, who: Who, request: Request, run_id: Segment) -> Stored:
    return await _stored(ctx, request, lambda body: Write(who, run_id, validated(WriteConsole, parse_json(body))))


@router.post("/runs/{run_id}/scalars", tags=["scalars"], openapi_extra=_json_body(WriteScalars))
@permits.on_run("add")
async def write_scalars(ctx: Ctx, who: Who, request: Request, run_id: Segment) -> Stored:
    """Add points. Once this answers they are durable, and visible to the next read."""

    def parse(body: bytes) -> Write:
        parsed = validated(WriteScalars, parse_json(body))
        groups = ingest.groups_of(parsed, time.time())
        parsed.series.clear()  # As Python's numbers, they take four times the room.
        return Write(who, run_id, parsed, groups)

    return await _stored(ctx, request, parse)
