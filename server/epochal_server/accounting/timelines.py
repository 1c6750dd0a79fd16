"""One run's time and events, as the API shows them."""

from collections import defaultdict
from datetime import datetime, timezone

from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal.protocol.usage import HELD, Timeline, TimelineEntry, TimeSpan
from epochal_server.accounting import histories, spans, wording
from epochal_server.auth.access import Principal
from epochal_server.models import Attempt, Project, Run


def of_run(session: Session, who: Principal, run: Run) -> Timeline:
    history, events = histories.gather(session, [run.pk])[run.pk]
    cut = spans.cut(history)
    start, end = (cut[0].start, cut[-1].end) if cut else (history.created, history.created)
    blamed = defaultdict(list)
    for span in cut:
        blamed[span.blame].append(span)
    others = select(Run.id, Run.name, Project.name).join(Project)
    others = others.where(Run.id.in_({event.details["by"] for event in events if event.kind == "preempting"}))
    names = {
        id: f"the job {name}" for id, name, project in session.execute(others) if who.has("read") and who.sees(project)
    }
    restored = select(Attempt.number, Attempt.restored_step).where(Attempt.run_pk == run.pk)
    resumed_from = dict(session.execute(restored).tuples().all())
    resumed_from |= {event.attempt: event.details["step"] for event in reversed(events) if event.kind == "restored"}
    stints = {stint.number: stint for stint in history.stints}

    def entry(event: histories.Told) -> TimelineEntry:
        text, step, time = wording.describe(event, names), event.details.get("step"), round(event.time * 1000)
        cost = {part: seconds for part, seconds in spans.seconds(blamed[event.pk]).items() if seconds}
        if event.kind == "stopped" and (step := resumed_from.get(event.attempt + 1)) is not None:
            text += f" Attempt {event.attempt + 1} resumed from step {step:,}."
        if event.kind == "started" and event.attempt in stints:  # An offline run's start was heard of late.
            time = min(time, stints[event.attempt].start)
        return TimelineEntry(
            event=event.pk,
            time=_moment(time),
            kind=event.kind,
            attempt=event.attempt,
            text=text,
            step=step if isinstance(step, int) else None,
            notable=wording.is_notable(event) or bool(cost),
            has_stacks=bool(event.details.get("stacks")),
            cost=round(sum(cost.values()), 3) or None,
            cost_parts=cost,
        )

    parts = spans.seconds(cut)
    held = sum(parts[part] for part in HELD)
    return Timeline(
        started=_moment(start),
        ended=None if run.ended is None else _moment(end),
        seconds=(end - start) / 1000,
        goodput=parts["kept"] / held if held else None,
        parts=parts,
        spans=[TimeSpan(part=s.part, attempt=s.attempt, start=_moment(s.start), end=_moment(s.end)) for s in cut],
        entries=sorted(map(entry, events), key=lambda entry: (entry.attempt, entry.time)),
    )


def _moment(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, timezone.utc)
