"""Finds checkpoints by selector: `best`, `latest`, `step:N`, `@alias` or an id."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Select, exists, select
from sqlalchemy.orm import Session

from epochal.protocol.base import suggest
from epochal.protocol.contents import in_restoring_order
from epochal.protocol.policy import EffectivePolicy, Mode, best_mode
from epochal.protocol.retention import Candidate, rank
from epochal_server.checkpoints import evidence, scores
from epochal_server.db import batches
from epochal_server.errors import Gone, Invalid, NotFound
from epochal_server.lineage import aliases
from epochal_server.models import SAVE_ORDER, WITH_FILES, Blob, Checkpoint, FilesetBlob, Input, Project, Run

_TRIES = 20


class Selected(NamedTuple):
    checkpoint: Checkpoint
    scores: dict[str, float]
    """The score that it was chosen by, which may not be stored with it."""


def kept(session: Session, run: Run) -> list[Checkpoint]:
    return list(session.scalars(_kept(run).order_by(*SAVE_ORDER).options(WITH_FILES)))


def _kept(run: Run) -> Select[Checkpoint]:
    return select(Checkpoint).where(Checkpoint.run_pk == run.pk, Checkpoint.state == "kept")


def restorable(session: Session, run: Run) -> list[Checkpoint]:
    """What `restore` should try, in order."""
    own = session.scalars(_kept(run).where(~Checkpoint.superseded).order_by(*SAVE_ORDER))
    found = in_restoring_order([*_inherited(session, run), *own])
    if run.needs_checkpoint and all(c.id != run.needs_checkpoint for c in found):
        found.append(session.get_one(Checkpoint, run.needs_checkpoint))  # Someone chose it, NaN or not.
    return found


def worth_trying(session: Session, run: Run) -> list[Checkpoint]:
    """`restorable`, with only the first few of each sort, not counting those that are known to be damaged."""
    lost, seen = damaged(session, [run.pk]), Counter[object]()
    found = []
    for c in restorable(session, run):
        sort = (c.run_pk, c.stage, c.kind, bool(c.export), tuple(c.parts), c.id in lost)
        seen[sort] += 1
        found += [c] * (seen[sort] <= _TRIES)
    return found


def diverged_steps(session: Session, run: Run) -> list[int]:
    query = _kept(run).where(Checkpoint.diverged, ~Checkpoint.superseded).with_only_columns(Checkpoint.step)
    return sorted(session.scalars(query.order_by(Checkpoint.step.desc()).limit(_TRIES)))


def _inherited(session: Session, run: Run) -> list[Checkpoint]:
    """What a fork starts from: a checkpoint of its source, and the ends of the stages before that."""
    base = session.get(Checkpoint, run.forked_checkpoint) if run.forked_checkpoint else None
    if base is None:
        return []
    of_source = restorable(session, session.get_one(Run, base.run_pk)) if base.stage else []
    return [c for c in reversed(of_source) if c.stage < base.stage] + [base] * bool(run.needs_checkpoint)


def damaged(session: Session, run_pks: Sequence[int]) -> set[str]:
    """The kept checkpoints of these runs that lack a blob."""
    lacking = select(FilesetBlob.fileset_id).where(FilesetBlob.blob_pk.in_(select(Blob.pk).where(~Blob.stored)))
    # Few checkpoints lack one, so the search starts from them and not from the runs' checkpoints.
    query = select(Checkpoint.id, Checkpoint.run_pk, Checkpoint.state).where(Checkpoint.fileset_id.in_(lacking))
    wanted = set(run_pks)
    return {id_ for id_, run_pk, state in session.execute(query) if run_pk in wanted and state == "kept"}


def select_kept(session: Session, run: Run, selector: str) -> Checkpoint:
    return require_kept(select_in_run(session, run, selector).checkpoint)


def require_kept(checkpoint: Checkpoint) -> Checkpoint:
    if checkpoint.state != "kept":
        raise Gone(
            f"Checkpoint {checkpoint.id} was pruned ({checkpoint.pruned_why}). Choose a kept one.", code="pruned"
        )
    return checkpoint


def select_in_run(
    session: Session, run: Run, selector: str, metric: str | None = None, mode: Mode | None = None
) -> Selected:
    """Only an id can name a checkpoint that has been pruned."""
    checkpoint: Checkpoint | None
    if selector == "best":
        return _best(session, [run], *_ranking([run.policy], metric, mode), f"run {run.id}")
    if selector.startswith("@"):
        checkpoint = by_alias(session, run.project, selector[1:])
        if checkpoint.run_pk != run.pk:
            other = session.get_one(Run, checkpoint.run_pk)
            raise NotFound(f"{selector} names a checkpoint of run {other.id}, not of run {run.id}.", field="selector")
    elif selector == "latest":
        newest = _kept(run).where(~Checkpoint.superseded).order_by(*(column.desc() for column in SAVE_ORDER))
        if (checkpoint := session.scalar(newest.limit(1))) is None:
            raise NotFound(f"Run {run.id} has no checkpoint yet.", field="selector", code="no_checkpoint")
    elif (step := step_of(selector)) is not None:
        checkpoint = _at_step(session, run, step)
    else:
        checkpoint = session.get(Checkpoint, selector)
        is_own = checkpoint and (checkpoint.run_pk == run.pk or checkpoint.id == run.forked_checkpoint)
        if not checkpoint or checkpoint.state == "pending" or not (is_own or _is_lent(session, run, checkpoint)):
            raise NotFound(
                f"Run {run.id} has no checkpoint {selector!r}. Use best, latest, step:N, @alias or a checkpoint's id.",
                field="selector",
            )
    return Selected(checkpoint, {})


def _is_lent(session: Session, run: Run, checkpoint: Checkpoint) -> bool:
    """Whether it is another run's checkpoint that this one starts from, or reads."""
    reads = exists().where(Input.run_pk == run.pk, Input.checkpoint_id == checkpoint.id, Input.held)
    return checkpoint in _inherited(session, run) or bool(session.scalar(select(reads)))


def select_in_project(
    session: Session,
    project: Project,
    selector: str,
    metric: str | None,
    mode: Mode | None,
    among: Sequence[ColumnElement[bool]],
) -> Selected:
    if selector.startswith("@"):
        return Selected(by_alias(session, project, selector[1:]), {})
    if selector != "best":
        raise Invalid("selector", "across a project's runs, use best or @alias.")
    has_kept = exists().where(Checkpoint.run_pk == Run.pk, Checkpoint.state == "kept")
    runs = session.scalars(select(Run).where(*among, has_kept).order_by(Run.pk)).all()
    if not runs:
        raise NotFound(f"No matching run of project {project.name!r} has a checkpoint yet.", code="no_checkpoint")
    return _best(session, runs, *_ranking([run.policy for run in runs], metric, mode), f"project {project.name!r}")


def by_alias(session: Session, project: Project, name: str) -> Checkpoint:
    if (checkpoint_id := aliases.get(session, project, name).checkpoint_id) is None:
        raise NotFound(f"{name} is an alias of an artifact, not of a checkpoint.", field="alias")
    return session.get_one(Checkpoint, checkpoint_id)


def step_of(selector: str) -> int | None:
    if not selector.startswith("step:"):
        return None
    if not re.fullmatch(r"-?[0-9]{1,16}", step := selector.removeprefix("step:")):
        raise Invalid("selector", "write the step as an integer, as in step:500.")
    return int(step)


def _at_step(session: Session, run: Run, step: int) -> Checkpoint:
    if there := session.scalars(_kept(run).where(Checkpoint.step == step).order_by(*SAVE_ORDER)).all():
        return sorted(there, key=lambda c: not c.superseded)[-1]
    kept_steps = session.scalars(_kept(run).with_only_columns(Checkpoint.step).order_by(*SAVE_ORDER)).all()
    steps = ", ".join(map(str, kept_steps[-20:])) or "none"
    raise NotFound(f"Run {run.id} keeps no checkpoint at step {step}. Kept steps: {steps}.", field="selector")


def _ranking(policies: Sequence[EffectivePolicy | None], metric: str | None, mode: Mode | None) -> tuple[str, Mode]:
    """Fill in what the request leaves out from the policies, if they agree."""
    choices: set[tuple[str, Mode]] = set()
    for policy in policies:
        rules = [rule for rule in (policy.best if policy else []) if metric in (None, rule.metric)]
        choices.update((rule.metric, mode or rule.mode) for rule in rules[:1])
    if metric and mode:
        return metric, mode
    if len(choices) == 1:
        return choices.pop()
    if metric and (told := best_mode(metric, (stated for _, stated in choices))):
        return metric, told
    if metric:
        raise Invalid("mode", f"say whether the best {metric!r} is its min or its max.")
    why = "The runs' policies rank by different metrics" if choices else "The policy has no best rule"
    raise NotFound(
        f"{why}, so there is no best checkpoint. Give a metric and a mode, or ask for latest.", code="no_best"
    )


def _best(session: Session, runs: Sequence[Run], metric: str, mode: Mode, where: str) -> Selected:
    checkpoints: dict[str, Checkpoint] = {}
    candidates = []
    by_guests = set()
    by_run: dict[int, list[Checkpoint]] = {run.pk: [] for run in runs}
    for some in batches(list(by_run)):
        query = select(Checkpoint).where(Checkpoint.run_pk.in_(some), Checkpoint.state == "kept")
        for checkpoint in session.scalars(query.order_by(*SAVE_ORDER)):
            by_run[checkpoint.run_pk].append(checkpoint)
    for run in runs:
        # Where steps are counted in two ways, they meet by chance: at the untrained model, and long after a save.
        known = evidence.of(run, metric)
        own = [c for c in by_run[run.pk] if not known.astray or (c.step and c.step in known.met)]
        looked_up = scores.look_up(session, run, own, [metric])
        candidates += [
            Candidate(c.id, c.step, c.scores | {n: f.value for n, f in looked_up[c.id].items()}) for c in own
        ]
        checkpoints |= {c.id: c for c in own}
        for c in (c for c in own if metric not in c.verified.union(c.cut_short)):
            if metric not in looked_up[c.id] or looked_up[c.id][metric].is_guests:
                by_guests.add(c.id)
    if ranked := rank(candidates, metric, mode):
        lost = damaged(session, list(by_run))
        best = min(ranked, key=lambda c: (c.id in lost or checkpoints[c.id].diverged, c.id in by_guests))
        return Selected(checkpoints[best.id], {metric: best.scores[metric]})

    if any(evidence.of(run, metric).astray for run in runs):
        why = f"the steps of {metric!r} and those of the checkpoints do not meet. Choose one by its step."
    elif not candidates:
        why = "it has no checkpoint yet."
    elif any(metric in c.scores for c in candidates):
        why = f"no score for {metric!r} is finite; all are NaN or infinite. Ask for latest instead."
    else:
        why = f"no checkpoint has a score for {metric!r}. {suggest(metric, {n for c in candidates for n in c.scores})}"
    raise NotFound(f"There is no best checkpoint in {where}: {why}", field="metric", code="no_best")
