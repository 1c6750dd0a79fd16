import re
from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

import orjson
from fastapi import Query, Response

from epochal.protocol.base import Text
from epochal.protocol.logged_tables import Name, Rows, RowsQuery
from epochal_server.api import permits
from epochal_server.api.arrays import json_reply
from epochal_server.api.params import Segment
from epochal_server.api.routing import Ctx, Fetcher, api_router
from epochal_server.api.streams import BYTES_REPLY, Download
from epochal_server.api.thread_pool import in_paging_thread, in_scanning_thread
from epochal_server.auth.access import Principal
from epochal_server.media import media
from epochal_server.operations.context import Context
from epochal_server.projects import lookup
from epochal_server.tables import exports, rows, stored

router = api_router("tables")

_FORMATS = {
    "csv": (exports.as_csv, "text/csv; charset=utf-8"),
    "parquet": (exports.as_parquet, "application/vnd.apache.parquet"),
}


def _open(ctx: Context, who: Principal, addresses: list[tuple[str, str]]) -> list[stored.StoredTable]:
    with ctx.db.read() as session:
        items = [media.get(session, lookup.get(session, who, run_id), media_id) for run_id, media_id in addresses]
    return stored.open_all(ctx.downloads, items)


async def _in_turn(who: Principal, answer: Callable[[bool], Response]) -> Response:
    """Only a request whose order has yet to be found waits for the user's others."""
    try:
        return await in_paging_thread(partial(answer, False))
    except rows.NeedsScan:
        pass
    return await in_scanning_thread(who.user, partial(answer, True))


def _checked(table: stored.StoredTable, line: bytes | None) -> orjson.Fragment | None:
    if line is None:
        return None
    table.values(line)
    return orjson.Fragment(line)


@router.post("/tables/rows", response_model=Rows)
@permits.needs()
async def query_rows(ctx: Ctx, who: Fetcher, body: RowsQuery) -> Response:
    """A page of a logged table, or of several that are lined up. Filters and sorts are over all rows."""
    choice = rows.Choice(**body.model_dump(exclude={"tables", "offset", "limit"}))

    def answer(may_scan: bool) -> Response:
        tables = _open(ctx, who, [(table.run, table.id) for table in body.tables])
        order, total = ctx.table_orders.window(tables, choice, body.offset, body.offset + body.limit, may_scan)
        pages = [
            {"columns": table.columns, "count": table.count, "numbers": numbers[: len(lines)].tolist()}
            | {"rows": [_checked(table, line) for line in lines]}
            for table, numbers, lines in zip(tables, order, rows.fetch(tables, order), strict=True)
        ]
        return json_reply({"total": total, "tables": pages})

    return await _in_turn(who, answer)


@router.get("/runs/{run_id}/media/{media_id}/table", response_class=Response, responses=BYTES_REPLY)
async def download_table(
    ctx: Ctx,
    who: Fetcher,
    run_id: Segment,
    media_id: Segment,
    format: Literal["csv", "parquet"] = "csv",
    filter: Annotated[Text | None, Query(description="Such as `pred != label`.")] = None,
    sort: Annotated[Name | None, Query(description="A column's name.")] = None,
    descending: bool = False,
) -> Response:
    """A logged table as CSV or Parquet."""

    def answer(may_scan: bool) -> Response:
        (table,) = _open(ctx, who, [(run_id, media_id)])
        order, _ = ctx.table_orders.window([table], rows.Choice(filter, sort, descending), 0, table.count, may_scan)
        write, media_type = _FORMATS[format]
        name = re.sub(r"[^\w.-]+", "-", table.name)[:100]
        return Download(write(table, order), f"{name}-step-{table.step}.{format}", media_type)

    return await _in_turn(who, answer)
