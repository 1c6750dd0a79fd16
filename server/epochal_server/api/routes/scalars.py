from typing import Annotated

from fastapi import Query, Response

from epochal.protocol.base import MetricName
from epochal.protocol.scalars import Chart, ChartQuery, Scalars, ScalarsPage, ScalarsQuery
from epochal_server.api import permits
from epochal_server.api.arrays import json_reply, numbers
from epochal_server.api.params import Segment
from epochal_server.api.routing import AnnotatedRun, Ctx, Who, Writing, api_router
from epochal_server.projects import lookup
from epochal_server.scalars import charts, compactor, reads
from epochal_server.scalars.axes import Course
from epochal_server.search import results

router = api_router("scalars")


@router.post("/runs/{run_id}/scalars/flush", status_code=204)
def flush_scalars(session: Writing, run: AnnotatedRun) -> None:
    """Make the run's summary exact in lists and filters now, instead of within a few seconds."""
    compactor.fold(session, run)
    results.refresh(session, run)


@router.get("/runs/{run_id}/scalars", response_model=Scalars)
def read_scalars(
    ctx: Ctx,
    who: Who,
    run_id: Segment,
    name: Annotated[MetricName, Query()],
    cursor: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1_000_000)] = 100_000,
    superseded: Annotated[bool, Query(description="Give the points that a resume replaced instead.")] = False,
) -> Response:
    """The points of one series, in step order."""
    with ctx.db.read() as session:
        points, next_cursor = reads.page(session, lookup.get(session, who, run_id), name, cursor, limit, superseded)
    return json_reply(
        {
            "steps": points.steps,
            "values": numbers(points.values),
            "times": points.times / 1e6,
            "attempts": points.attempts,
            "next_cursor": next_cursor,
        }
    )


@router.post("/scalars/query", response_model=ScalarsPage)
@permits.needs()
def query_scalars(ctx: Ctx, who: Who, body: ScalarsQuery) -> Response:
    """The points of many runs' series: by run as asked for, then by name, then by step."""
    with ctx.db.read() as session:
        pieces, next_cursor = reads.page_of_many(session, who, body)
    items = [
        {"run": run, "name": name, "steps": points.steps, "values": numbers(points.values), "times": points.times / 1e6}
        for run, name, points in pieces
    ]
    return json_reply({"items": items, "next_cursor": next_cursor})


@router.post("/charts/query", response_model=Chart)
@permits.needs()
def query_chart(ctx: Ctx, who: Who, body: ChartQuery) -> Response:
    """Exact min, max, mean and count in aligned buckets. Nothing is sampled."""
    with ctx.db.read() as session:
        lines, without_axis = charts.query(session, who, body)
    series = [
        {"run": line.run, "name": line.name, "superseded_attempt": line.superseded_attempt}
        | {"width": line.width, "x": line.x}
        | line.edges.reply()
        | (line.course or Course()).reply()
        | {column: line.buckets[column] for column in ("step", "count", "nonfinite")}
        | {column: numbers(line.buckets[column]) for column in ("min", "max", "mean")}
        for line in lines
    ]
    return json_reply({"series": series, "without_axis": without_axis})
