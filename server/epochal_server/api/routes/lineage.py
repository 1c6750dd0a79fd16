from epochal.protocol.lineage import ItemLineage, RunLineage
from epochal.protocol.uses import RecordUse
from epochal_server.api import clocks, permits
from epochal_server.api.params import NumberCursor, ProjectSegment, Segment
from epochal_server.api.routing import Ctx, Reading, ReadRun, Who, Writing, api_router
from epochal_server.lifecycle import attempts
from epochal_server.lineage import tracing, uses

router = api_router("lineage")


@router.post("/runs/{run_id}/uses", status_code=204)
@permits.on_run("add")
def record_use(
    ctx: Ctx, session: Writing, who: Who, run_id: Segment, body: RecordUse, sent: clocks.Sent = None
) -> None:
    """Say that the run has read a checkpoint or a version. A repeat, or its own checkpoint, is ignored."""
    at = clocks.corrected(session, body.time, sent)
    run, _ = attempts.admit(session, who, run_id, body.attempt, ctx.settings.lease_seconds)
    uses.record_reported(session, run, body, at)


@router.get("/runs/{run_id}/lineage")
def get_run_lineage(session: Reading, who: Who, run: ReadRun, cursor: NumberCursor = None) -> RunLineage:
    """What the run has read, what it made, and the runs that have read that."""
    return tracing.of_run(session, who, run, cursor)


@router.get("/projects/{project}/lineage/{item_id}")
def get_item_lineage(
    session: Reading, who: Who, project: ProjectSegment, item_id: Segment, cursor: NumberCursor = None
) -> ItemLineage:
    """What a checkpoint or a version was made from, through forks and chains, and the runs that have read it."""
    return tracing.of_item(session, who, project, item_id, cursor)
