from typing import Annotated, Literal

from fastapi import Query

from epochal.protocol import checkpoints as wire
from epochal.protocol.base import Page
from epochal.protocol.files import Declared
from epochal.protocol.policy import Policy
from epochal.protocol.tables import Leaderboard, LeaderboardQuery
from epochal_server.api import clocks, permits
from epochal_server.api.params import NumberCursor, ProjectSegment, Segment
from epochal_server.api.routing import (
    AnnotatedRun,
    Ctx,
    FetchedRun,
    Hold,
    ManagedRun,
    Reading,
    ReadRun,
    ScoredRun,
    Who,
    Writing,
    api_router,
)
from epochal_server.api.selection import DryRun, InProject, InRun, Selector
from epochal_server.auth.access import may_manage
from epochal_server.checkpoints import checkpoint_replies, enforcement, policies, saving, selectors
from epochal_server.lifecycle import divergence_orders, inputs, leaderboard

router = api_router("checkpoints")

_CHECKPOINT = "/runs/{run_id}/checkpoints/{selector}"


@router.get("/runs/{run_id}/checkpoints")
def list_checkpoints(
    session: Reading, run: FetchedRun, state: Literal["kept", "pruned"] = "kept", cursor: NumberCursor = None
) -> Page[wire.Checkpoint]:
    """The kept checkpoints, or the records of pruned ones, oldest first."""
    found, has_more = saving.page(session, run, state, offset := cursor or 0)
    return Page(items=checkpoint_replies.many(run, found), next_cursor=str(offset + len(found)) if has_more else None)


@router.get(_CHECKPOINT)
def get_checkpoint(session: Reading, select: InRun) -> wire.Checkpoint:
    return checkpoint_replies.one(session, *select(session))


@router.get("/runs/{run_id}/checkpoint-storage")
def get_checkpoint_storage(session: Reading, run: ReadRun) -> wire.CheckpointStorage:
    """How many checkpoints are kept and pruned, and the bytes that the kept ones take with and without sharing."""
    return checkpoint_replies.storage(session, run)


@router.get("/runs/{run_id}/restore-points")
def list_restore_points(session: Reading, run: ReadRun) -> wire.RestorePoints:
    """What a resuming script should load, the newest first. A fork's is its source until it has its own."""
    items = [checkpoint_replies.one(session, checkpoint) for checkpoint in selectors.worth_trying(session, run)]
    last_stage = max((item.stage for item in items), default=0)
    for item in items:
        item.ends_stage = item.stage < last_stage
    diverged = selectors.diverged_steps(session, run)
    return wire.RestorePoints(items=items, parts=run.forked_parts if run.needs_checkpoint else None, diverged=diverged)


@router.post("/runs/{run_id}/checkpoints", status_code=201)
@permits.on_run("write")
def declare_checkpoint(
    ctx: Ctx, session: Writing, who: Who, hold: Hold, body: wire.DeclareCheckpoint, sent: clocks.Sent = None
) -> wire.DeclaredCheckpoint:
    """The first step of a save. Send it in order with the scalars, upload the missing blobs, then commit."""
    taken = clocks.corrected(session, body.saved, sent)
    run, attempt = hold(session, body.attempt)
    declared = saving.declare(session, who, run, attempt, body, taken, ctx.settings.declaration_seconds)
    divergence_orders.after_declaration(session, run, declared.id)
    return declared


@router.post("/runs/{run_id}/checkpoints/{checkpoint_id}/spans")
@permits.on_run("write")
def declare_blobs(session: Writing, who: Who, hold: Hold, checkpoint_id: Segment, body: wire.DeclareBlobs) -> Declared:
    """After a declaration with `blobs_follow`, list up to 2,000 of its blobs. `missing` is about these alone."""
    run, _ = hold(session, body.attempt)
    return Declared(id=checkpoint_id, missing=saving.extend(session, who, run, checkpoint_id, body.spans))


@router.get("/runs/{run_id}/declarations/{key}")
def get_declaration(session: Reading, run: ReadRun, key: Segment) -> wire.DeclaredCheckpoint:
    """What is still missing of the checkpoint that was declared with this key, for a host that has a part of it."""
    return saving.declaration(session, run, key)


@router.post("/runs/{run_id}/checkpoints/{checkpoint_id}/commit")
@permits.on_run("write")
def commit_checkpoint(
    ctx: Ctx, session: Writing, hold: Hold, checkpoint_id: Segment, body: wire.CommitCheckpoint
) -> wire.Committed:
    """The last step of a save, which also applies the policy. Repeating it changes nothing."""
    run, _ = hold(session, body.attempt)
    checkpoint = checkpoint_replies.one(session, saving.commit(session, run, checkpoint_id, body.sha256))
    warnings = run.warnings.get("checkpoints", []) + run.warnings.get("divergence", []) + ctx.store.warnings()
    return wire.Committed(checkpoint=checkpoint, policy=run.policy, warnings=warnings)


@router.patch(_CHECKPOINT)
@permits.on_run("score")
def score_checkpoint(
    session: Writing, who: Who, run: ScoredRun, selector: Selector, body: wire.SetScores
) -> wire.Checkpoint:
    """Set scores on a checkpoint, and apply the policy. A job's token may do so for its inputs."""
    if who.run_id not in (None, run.id):
        checkpoint, as_owner = inputs.to_score(session, who, run, selector)
        saving.set_scores(session, run, checkpoint, body.metrics, as_owner)
        return checkpoint_replies.one(session, checkpoint)
    checkpoint = selectors.select_kept(session, run, selector)
    saving.set_scores(session, run, checkpoint, body.metrics, may_manage(who, run))
    return checkpoint_replies.shown_to(session, who, checkpoint)


@router.put(f"{_CHECKPOINT}/pin")
def pin_checkpoint(session: Writing, who: Who, run: AnnotatedRun, selector: Selector) -> wire.Checkpoint:
    """Keep the checkpoint whatever the policy says. This brings back a pruned one until its `restorable_until`."""
    checkpoint = saving.hold(session, who, run, selector)
    saving.pin(session, run, checkpoint, True)
    return checkpoint_replies.shown_to(session, who, checkpoint)


@router.delete(f"{_CHECKPOINT}/pin")
def unpin_checkpoint(session: Writing, run: ManagedRun, selector: Selector) -> wire.Checkpoint:
    """Hand the checkpoint back to the policy, which may prune it at once."""
    checkpoint = selectors.select_in_run(session, run, selector).checkpoint
    saving.pin(session, run, checkpoint, False)
    return checkpoint_replies.one(session, checkpoint)


@router.get(f"{_CHECKPOINT}/without")
def try_without_hold(
    session: Reading,
    run: ReadRun,
    selector: Selector,
    hold: Annotated[str, Query(max_length=200, pattern="^(pinned|alias:.+)$")],
) -> wire.Fate:
    """What would become of the checkpoint without one of its holds: `pinned`, or `alias:NAME`. Nothing is changed."""
    return wire.Fate(pruned=enforcement.would_prune(session, run, selectors.select_kept(session, run, selector), hold))


@router.get("/runs/{run_id}/policy")
def get_run_policy(session: Reading, run: ReadRun) -> wire.PolicyLayers:
    """The layers that the run's policy is merged from."""
    return policies.layers(run)


@router.put("/runs/{run_id}/policy")
@permits.on_run("manage")
def set_run_policy(session: Writing, run: ManagedRun, body: Policy, dry_run: DryRun = False) -> wire.PolicyResult:
    """Set the run's own layer, which wins key by key over the project's, the script's and the job's."""
    return policies.set_for_run(session, run, body, dry_run)


@router.get("/projects/{project}/checkpoints/{selector}")
def get_project_checkpoint(session: Reading, select: InProject) -> wire.Checkpoint:
    """The `best` checkpoint across the project's runs, or the one that an `@alias` names."""
    return checkpoint_replies.one(session, *select(session))


@router.put("/projects/{project}/policy")
@permits.enters("admin")
def set_project_policy(
    session: Writing, who: Who, project: ProjectSegment, body: Policy, dry_run: DryRun = False
) -> wire.PolicyResult:
    """Set the policy that the project's runs inherit, the existing ones too. `{}` removes it."""
    return policies.set_for_project(session, who, project, body, dry_run)


@router.post("/projects/{project}/leaderboard")
@permits.needs("read")
def query_leaderboard(session: Reading, who: Who, project: ProjectSegment, body: LeaderboardQuery) -> Leaderboard:
    """The matching runs, each with its best kept checkpoint, in the order of their scores."""
    return leaderboard.leaderboard(session, who, project, body)
