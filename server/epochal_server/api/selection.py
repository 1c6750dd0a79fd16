"""Resolves the selector in a route's path."""

from collections.abc import Callable
from typing import Annotated

from fastapi import Depends, Path, Query
from pydantic import AfterValidator
from sqlalchemy.orm import Session

from epochal.protocol.base import MetricName, check_text
from epochal.protocol.policy import Mode
from epochal_server.api.params import Filter, ProjectSegment, Segment
from epochal_server.api.routing import Fetcher
from epochal_server.checkpoints import selectors
from epochal_server.projects import lookup, projects
from epochal_server.search import search

Selector = Annotated[
    str,
    Path(max_length=256, description="`best`, `latest`, `step:N`, `@alias` or a checkpoint's id."),
    AfterValidator(check_text),
]
_Metric = Annotated[MetricName | None, Query(description="What `best` ranks by. By default the first best rule's.")]

Select = Callable[[Session], selectors.Selected]
"""A route calls it in its own transaction."""


async def _in_run(
    who: Fetcher, run_id: Segment, selector: Selector, metric: _Metric = None, mode: Mode | None = None
) -> Select:
    return lambda session: selectors.select_in_run(session, lookup.get(session, who, run_id), selector, metric, mode)


async def _in_project(
    who: Fetcher,
    project: ProjectSegment,
    selector: Selector,
    metric: _Metric = None,
    mode: Mode | None = None,
    filter: Filter = None,
) -> Select:
    def select(session: Session) -> selectors.Selected:
        among = search.matching(who, search.Search(project, filter))
        return selectors.select_in_project(session, projects.get(session, who, project), selector, metric, mode, among)

    return select


InRun = Annotated[Select, Depends(_in_run)]
InProject = Annotated[Select, Depends(_in_project)]
DryRun = Annotated[bool, Query(description="Only say what would be kept and what would go.")]
