from typing import Annotated

from fastapi import Depends, Query, Response

from epochal.protocol.audit import AuditAction, AuditPage
from epochal.protocol.base import Moment, Page, ProjectName, Text
from epochal_server.api.routing import Ctx, Reading, Who, api_router
from epochal_server.api.streams import BYTES_REPLY, Download
from epochal_server.audit import actions
from epochal_server.auth.access import require_auditor
from epochal_server.operations import audit_log

router = api_router("audit log")


async def _search(
    user: Annotated[Text | None, Query(max_length=300)] = None,
    project: Annotated[ProjectName | None, Query()] = None,
    action: Annotated[Text | None, Query(max_length=100)] = None,
    target: Annotated[Text | None, Query(max_length=300, description="An id or a name.")] = None,
    since: Annotated[Moment | None, Query()] = None,
    until: Annotated[Moment | None, Query()] = None,
) -> audit_log.Search:
    return audit_log.Search(user, project, action, target, since, until)


_Search = Annotated[audit_log.Search, Depends(_search)]


@router.get("/audit")
def list_audit_entries(
    ctx: Ctx,
    session: Reading,
    who: Who,
    search: _Search,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    cursor: Annotated[str | None, Query(max_length=100)] = None,
) -> AuditPage:
    """Who changed what, the newest first. A project's admins get their projects' entries."""
    items, next_cursor = audit_log.page(session, who, search, cursor, limit)
    return AuditPage(items=items, next_cursor=next_cursor, kept_days=ctx.settings.audit_days or None)


@router.get("/audit/csv", response_class=Response, responses=BYTES_REPLY)
def download_audit_entries(ctx: Ctx, who: Who, search: _Search) -> Response:
    """All that match, as CSV."""
    return Download(audit_log.as_csv(ctx.db, who, search), "audit.csv", "text/csv; charset=utf-8")


@router.get("/audit/actions")
def list_audit_actions(who: Who) -> Page[AuditAction]:
    """What `action` takes."""
    require_auditor(who)
    firsts = {actions.alike(name)[0]: text for name, text in actions.WORDS.items()}
    return Page(items=[AuditAction(name=name, text=firsts[name]) for name in sorted(firsts, key=firsts.__getitem__)])
