"""Applies policies: gathers the facts for the pure decision, and records what it decides."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal.protocol.contents import series_of
from epochal.protocol.retention import Candidate, Decision, Evidence, decide, rank
from epochal_server.checkpoints import evidence, holds, resting, scores, selectors, settling, undo, warnings
from epochal_server.db import Clock, Database, now
from epochal_server.models import SAVE_ORDER, Checkpoint, Run
from epochal_server.projects import events, lookup


class Enforced(NamedTuple):
    kept: list[Checkpoint]
    pruned: list[Checkpoint]


def enforce(session: Session, run: Run, by_person: bool = False) -> Enforced:
    """Prune what the run's policy does not keep, in a transaction that has locked the run.

    What a person's action prunes can be brought back, and their next action may do just that.
    """
    checkpoints = selectors.kept(session, run)
    known = _evidence(session, run, checkpoints)
    if by_person:
        checkpoints = sorted([*checkpoints, *undo.restorable(session, run)], key=lambda c: c.place)
    candidates = _all_candidates(session, run, checkpoints)
    decision = decide(run.policy, candidates, known)
    return _apply(session, run, checkpoints, candidates, decision, resting.nothing(run), by_person)


def enforce_routinely(session: Session, run: Run) -> None:
    """`enforce` after a save, a score or a new hold, at a cost that does not grow with what the run keeps."""
    if (rest := resting.recall(run)) and not selectors.damaged(session, [run.pk]):
        checkpoints, edges = resting.taking_part(session, run)
        sizes = resting.sizes(session, run, checkpoints, are_all=False)
        rest, policy = resting.without(rest, checkpoints, sizes), run.policy
        if policy and policy.max_bytes is not None:
            policy = policy.model_copy(update={"max_bytes": policy.max_bytes - rest.bytes})
        candidates = _candidates(session, run, checkpoints, sizes, set(), {rest.anchor: rest.last})
        learnt = run.scoring
        decision = decide(policy, candidates, _evidence(session, run, checkpoints))
        if run.scoring == learnt and resting.is_enough(rest, edges, decision):
            _apply(session, run, checkpoints, candidates, decision, rest, by_person=False)
            return
        run.scoring = learnt  # Only a decision over all checkpoints may change what has been learnt.
    enforce(session, run)


def would_prune(session: Session, run: Run, checkpoint: Checkpoint, hold: str) -> bool:
    """A dry run of taking one hold off a kept checkpoint, in a transaction that only reads."""
    checkpoints = selectors.kept(session, run)
    candidates = [
        replace(c, holds=[other for other in c.holds if other != hold]) if c.id == checkpoint.id else c
        for c in _all_candidates(session, run, checkpoints)
    ]
    return checkpoint.id in decide(run.policy, candidates, _evidence(session, run, checkpoints)).pruned


def _evidence(session: Session, run: Run, checkpoints: Sequence[Checkpoint]) -> dict[str, Evidence]:
    return {metric: evidence.gather(session, run, metric, checkpoints) for metric in run.ranked_metrics}


def _apply(
    session: Session,
    run: Run,
    checkpoints: Sequence[Checkpoint],
    candidates: Sequence[Candidate],
    decision: Decision,
    rest: resting.Rest,
    by_person: bool,
) -> Enforced:
    result = Enforced([], [])
    for checkpoint in checkpoints:
        reasons = decision.kept.get(checkpoint.id, [])
        if by_person and not set(checkpoint.kept_by) <= set(reasons):
            checkpoint.restorable_until = now(session) + undo.SECONDS
        if reasons and (checkpoint.state == "kept" or undo.bring_back(session, checkpoint)):
            checkpoint.kept_by = reasons
            result.kept.append(checkpoint)
        elif checkpoint.state == "kept":
            undo.discard(session, checkpoint, decision.pruned[checkpoint.id])
            result.pruned.append(checkpoint)
    _record_best(session, run, result.kept)
    resting.put_to_rest(run, rest, result.kept, candidates, decision)
    if any(c.flaw == "damaged" for c in candidates):
        run.resting = None  # A damaged one may be repaired at any time, so the next decision must see all.
    run.unsettled_since = min((time for _, _, time in settling.by_time(result.kept)), default=None)
    run.warn("checkpoints", warnings.of_decision(session, run, decision, checkpoints))
    return result


def _record_best(session: Session, run: Run, decided: Sequence[Checkpoint]) -> None:
    """Record that another checkpoint ranks first by the policy's first rule. None at rest can beat the last best."""
    if not run.policy or not run.policy.best:
        return
    rule, known = run.policy.best[0], run.best or {}
    last = session.get(Checkpoint, known["checkpoint"]) if known else None
    stands = last and last.scores.get(rule.metric) == known.get("score")
    rivals = sorted({*decided, last}, key=lambda c: c.place) if last and stands else None
    ranked = [
        Candidate(c.id, c.step, c.scores)
        for c in rivals or (selectors.kept(session, run) if last else decided)
        if any(reason.startswith("best:") for reason in c.kept_by)
    ]
    for top in rank(ranked, rule.metric, rule.mode)[:1]:
        run.best = {"checkpoint": top.id, "step": top.step, "metric": rule.metric, "score": top.scores[rule.metric]}
        if top.id != known.get("checkpoint"):
            events.record(session, run, "best", None, **run.best)


def _all_candidates(session: Session, run: Run, checkpoints: Sequence[Checkpoint]) -> list[Candidate]:
    """For a decision that leaves no checkpoint out."""
    sizes = resting.sizes(session, run, checkpoints, are_all=True)
    return _candidates(session, run, checkpoints, sizes, selectors.damaged(session, [run.pk]), {})


def _candidates(
    session: Session,
    run: Run,
    checkpoints: Sequence[Checkpoint],
    sizes: resting.Sizes,
    damaged: set[str],
    stands_for: Mapping[str | None, int],
) -> list[Candidate]:
    held = holds.of(session, run, checkpoints)
    candidates = []
    for c, series in zip(checkpoints, series_of(checkpoints), strict=True):
        found, verified = c.scores, c.verified
        candidates.append(
            Candidate(
                c.id,
                c.step,
                {name: value for name, value in found.items() if name in verified},
                sizes.get(c.id, {}),
                c.superseded,
                held[c.id].reasons,
                held_by_guest=held[c.id].by_guests,
                unsettled=c.unsettled,
                unverified={name: value for name, value in found.items() if name not in verified},
                flaw="damaged" if c.id in damaged else "diverged" if c.diverged else None,
                stage=c.stage,
                export=bool(c.export),
                series=series,
                interim=c.interim,
                stands_for=stands_for.get(c.id, 0),
            )
        )
    return candidates


def enforce_changed(session: Session, run: Run) -> Enforced:
    """Enforce a policy that may name metrics which the last one did not."""
    query = select(Checkpoint).where(Checkpoint.run_pk == run.pk, Checkpoint.state != "pruned").order_by(*SAVE_ORDER)
    scores.fill(session, run, [*undo.restorable(session, run), *session.scalars(query)])
    return enforce(session, run, by_person=True)


def settle_quiet(db: Database, seconds: float) -> None:
    """A score that has stood for `seconds` is final."""

    def settle(session: Session, run: Run) -> None:
        for checkpoint, metric, time in settling.by_time([c for c in settling.live(session, run) if c.state == "kept"]):
            if time <= now(session) - seconds:
                settling.settle(checkpoint, [metric])
        enforce_routinely(session, run)

    # As a subquery, the clock is read once, and the index can be used.
    lookup.for_each(db, Run.unsettled_since <= select(Clock() - seconds).scalar_subquery(), settle)
