from typing import Annotated

from fastapi import Query, Request, Response

from epochal.protocol import bins, limits
from epochal.protocol.base import AttemptNumber, Identifier, MetricName, Page
from epochal.protocol.histograms import HeatMap, Histogram, HistogramName, Layer
from epochal.protocol.scalars import Stored
from epochal_server.api import permits
from epochal_server.api.arrays import json_reply
from epochal_server.api.params import Segment
from epochal_server.api.routing import Ctx, Reading, ReadRun, Who, api_router
from epochal_server.api.thread_pool import in_write_pool
from epochal_server.auth.access import may_manage
from epochal_server.errors import Invalid
from epochal_server.histograms import copies, digests, history, layers, rows
from epochal_server.lifecycle import attempts

router = api_router("histograms")

_MOST = limits.STEP_MAGNITUDE
_First = Annotated[int | None, Query(alias="from", ge=-_MOST, le=_MOST, description="The first step.")]
_Last = Annotated[int | None, Query(alias="to", ge=-_MOST, le=_MOST, description="The last step.")]
_BATCH = {"required": True, "content": {bins.MEDIA_TYPE: {"schema": {"type": "string", "format": "binary"}}}}


@router.post("/runs/{run_id}/histograms", openapi_extra={"requestBody": _BATCH})
@permits.on_run("add")
async def write_histograms(
    ctx: Ctx,
    who: Who,
    request: Request,
    run_id: Segment,
    writer: Annotated[Identifier, Query()],
    attempt: Annotated[AttemptNumber | None, Query()] = None,
) -> Stored:
    """Add histograms in the SDK's binary format, in which each has its own record number."""
    body = await request.body()

    def store() -> int:
        try:
            sent = list(bins.unpack(body))
        except ValueError as error:
            raise Invalid("body", f"{error}.") from None
        with ctx.db.write() as session:
            run, own = attempts.admit(session, who, run_id, attempt, ctx.settings.lease_seconds)
            # A colleague's record numbers must not pass the owner's off as repeats.
            stream = "histograms" if may_manage(who, run) else f"histograms-{who.token_id}"
            return history.add(session, run, own, f"{stream} {writer} {attempt or 0}", sent)

    return Stored(stored=await in_write_pool(request, store), send_seconds=ctx.send_seconds)


@router.get("/runs/{run_id}/histograms")
def read_histograms(
    session: Reading,
    run: ReadRun,
    name: Annotated[MetricName, Query()],
    first: _First = None,
    last: _Last = None,
    cursor: Annotated[str | None, Query(pattern=r"^-?[0-9]{1,16}_-?[0-9]{1,9}_[0-9]{1,18}$")] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 1000,
) -> Page[Histogram]:
    """The histograms of one name, in step order. While a new fork is getting them, only one step can be read."""
    if first is None or first != last:
        copies.require_whole(session, run)
    after = tuple(map(int, cursor.split("_"))) if cursor else None
    bounds = (-_MOST if first is None else first, _MOST if last is None else last)
    items, next_cursor = rows.page(session, rows.find(session, run, name).pk, *bounds, after, limit)
    return Page(items=items, next_cursor=next_cursor)


@router.get("/runs/{run_id}/histogram-names")
def list_histogram_names(session: Reading, run: ReadRun) -> Page[HistogramName]:
    return Page(items=rows.names(session, run))


@router.get("/runs/{run_id}/heat-map", response_model=HeatMap)
def read_heat_map(
    session: Reading,
    run: ReadRun,
    name: Annotated[MetricName, Query()],
    first: _First = None,
    last: _Last = None,
    columns: Annotated[int, Query(ge=2, le=2000, description="At most.")] = 256,
) -> Response:
    """Every histogram of one name counts in its column. Nothing is sampled."""
    return json_reply(digests.heat_map(session, rows.find(session, run, name), first, last, columns))


@router.get("/runs/{run_id}/layers")
def list_layers(session: Reading, run: ReadRun) -> Page[Layer]:
    """What `watch` has found of each parameter, in the model's order."""
    return Page(items=layers.of_run(session, run))
