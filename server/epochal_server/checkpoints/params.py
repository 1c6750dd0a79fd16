"""Resolves the selector in a route's path."""

from typing import Annotated

from fastapi import Depends, Path, Query
from pydantic import AfterValidator

from epochal.protocol import checkpoints as wire
from epochal.protocol.base import MetricName, check_text
from epochal.protocol.policy import Mode
from epochal_server.checkpoints import selectors, views
from epochal_server.http.params import Ctx, Filter, ProjectSegment, Segment, Who
from epochal_server.projects import service as projects
from epochal_server.runs import lookup
from epochal_server.search import service as search

Selector = Annotated[
    str,
    Path(max_length=256, description="`best`, `latest`, `step:N`, `@alias` or a checkpoint's id."),
    AfterValidator(check_text),
]
_Metric = Annotated[MetricName | None, Query(description="What `best` ranks by. By default the first best rule's.")]

Found = tuple[wire.Checkpoint, str | None]
"""A checkpoint and the id of its files."""


def _in_run(
    ctx: Ctx, who: Who, run_id: Segment, selector: Selector, metric: _Metric = None, mode: Mode | None = None
) -> Found:
    with ctx.db.read() as session:
        checkpoint, scores = selectors.select_in_run(session, lookup.get(session, who, run_id), selector, metric, mode)
        return views.one(session, checkpoint, scores), checkpoint.fileset_id


def _in_project(
    ctx: Ctx,
    who: Who,
    project: ProjectSegment,
    selector: Selector,
    metric: _Metric = None,
    mode: Mode | None = None,
    filter: Filter = None,
) -> Found:
    with ctx.db.read() as session:
        among = search.matching(session, who, search.Search(project, filter))
        found = projects.get(session, who, project)
        checkpoint, scores = selectors.select_in_project(session, found, selector, metric, mode, among)
        return views.one(session, checkpoint, scores), checkpoint.fileset_id


InRun = Annotated[Found, Depends(_in_run)]
InProject = Annotated[Found, Depends(_in_project)]
DryRun = Annotated[bool, Query(description="Only say what would be kept and what would go.")]
