"""Records a divergence once the points, a checkpoint or a script's end have shown it."""

from collections.abc import Sequence

from sqlalchemy.orm import Session

from epochal.protocol import SYSTEM_PREFIX
from epochal.protocol.runs import FinishAttempt
from epochal_server.checkpoints import sound
from epochal_server.checkpoints.sound import Divergence, divergence_of
from epochal_server.db import now
from epochal_server.models import Attempt, Checkpoint, Job, Place, Run
from epochal_server.projects import events
from epochal_server.scalars import nonfinite, reads, streaks

CAUSE = "diverged"
_NAMED = 3


def of_newest_attempt(run: Run) -> Divergence | None:
    found = divergence_of(run)
    return found if found and found.attempt == run.attempt else None


def acts(session: Session, run: Run, attempt: Attempt) -> bool:
    """Whether a divergence ends the attempt."""
    return attempt.is_on_worker and session.get_one(Job, run.pk).on_nan != "continue"


def confirm(
    session: Session,
    run: Run,
    attempt: Attempt,
    names: Sequence[str],
    checkpoint: Checkpoint | None = None,
    seen: float | None = None,
) -> Divergence:
    """`names` are the series that show it, the earliest first. With no checkpoint either, the script has said so.

    `seen` is when the attempt ended. An imported run's event must be as old as the run, or it would send an alert.
    """
    place, time = Place(attempt.number, attempt.position + 1), now(session)
    step: int | None = None
    reason, evidence = "The script failed in a check for NaN.", "error"
    if checkpoint:
        place, step, evidence = checkpoint.place, checkpoint.step, "weights"
        reason = f"The weights were NaN at step {step}, as in {checkpoint.nan_tensors[0]}."
    if names:
        known = nonfinite.of(run)
        step, time = known[names[0]].step, nonfinite.moment(session, run, known[names[0]].time)
        seen = nonfinite.moment(session, run, max(known[name].last_time for name in names))
        # Only a loss speaks against a checkpoint with finite weights, and only for a loss is the one before it held.
        place = min([place, *(Place(known[n].attempt, known[n].position) for n in names if streaks.is_loss(n))])
        told = f"From step {step} on, {', '.join(names[:_NAMED])} {'was' if len(names) == 1 else 'were'} not finite."
        reason, evidence = (f"{told} {reason}", evidence) if checkpoint else (told, "loss")
    step = _next_step(session, run) if step is None else step
    found = Divergence(attempt.number, [*place], step, time, reason, acts(session, run, attempt))
    run.divergence = found._asdict()
    details = {"metrics": list(names), "step": step, "confirmed": True, "evidence": evidence, "reason": reason}
    events.record(session, run, "diverged", None if attempt.is_on_worker or checkpoint else seen, **details)
    return found


def _next_step(session: Session, run: Run) -> int | None:
    logged = reads.exact_summary(session, run)
    return max(
        (one["last_step"] + 1 for name, one in logged.items() if not name.startswith(SYSTEM_PREFIX)), default=None
    )


def _last_sound_step(session: Session, run: Run) -> int | None:
    losses = [one for name, one in reads.exact_summary(session, run).items() if streaks.is_loss(name)]
    steps = [one["last_step"] for one in losses if isinstance(one["last"], float) and one["last"]]
    return max([*steps, *(c.step for c in sound.before(session, run, Place(run.attempt + 1, 0))[:1])], default=None)


def at_the_end(session: Session, run: Run, attempt: Attempt, report: FinishAttempt) -> Divergence | None:
    """A script may finish or fail before enough points have come, or before it has heard the order to stop."""
    if found := of_newest_attempt(run):
        return found
    has_failed = report.outcome == "failed"
    if report.outcome != "finished" and (not has_failed or report.cause in ("setup", "out_of_memory")):
        return None
    known = nonfinite.of(run) if run.watched else {}
    sound_step = _last_sound_step(session, run) if known else None
    if names := streaks.left_at_the_end(known, attempt.number, has_failed, sound_step):
        return confirm(session, run, attempt, list(dict.fromkeys([*streaks.involved(known), *names])))
    if has_failed and streaks.blames_nan(report.error or ""):
        ended = report.ended.timestamp() if report.ended else None
        return confirm(session, run, attempt, streaks.involved(known), seen=ended)
    return None


def forget_after(run: Run, place: Place) -> None:
    """A script that has gone back by itself may diverge anew."""
    if run.watched:
        nonfinite.forget_after(run, place)
    if (found := of_newest_attempt(run)) and not found.is_open and place < Place(*found.begins):
        run.divergence = None
