"""What a script says about its run: summary values, definitions of series, labels and alerts."""

from sqlalchemy import select
from sqlalchemy.orm import Session
from sqlalchemy.orm.attributes import flag_modified

from epochal.protocol import limits
from epochal.protocol.describing import DEFINITIONS_LIMIT, SUMMARY_LIMIT, DescribeRun, RaiseAlert, Room, has_room
from epochal.protocol.secrets import mask_config, mask_shapes
from epochal_server.lifecycle import runs
from epochal_server.models import Event, Run
from epochal_server.projects import events
from epochal_server.search import results


def describe(session: Session, run: Run, request: DescribeRun) -> None:
    """What does not fit beside what the run has is left out alone, and the run warns of it."""
    if request.labels:
        runs.edit(session, run, request.labels)
    derived = run.derived
    if request.definitions:
        _define(run, request)
        derived = results.derive(session, run)
    removed = set(request.remove)
    values, room = {key: value for key, value in run.results.items() if key not in removed}, Room()
    for key in values.keys() - request.summary.keys():
        room.take(key, values[key])
    left_out = []
    for key, value in sorted(mask_config(request.summary).items(), key=lambda item: item[0] not in values):
        if room.take(key, value):
            values[key] = value
        else:
            values.pop(key, None)  # What it had is no longer true.
            left_out.append(key)
    if left_out:
        run.warn("summary", [f"The summary value {_named(left_out)} was left out: {SUMMARY_LIMIT}."])
    results.store(session, run, values, derived)


def _define(run: Run, request: DescribeRun) -> None:
    definitions, left_out = dict(run.definitions), []
    for name, definition in request.definitions.items():
        if has_room(definitions, name):
            definitions.pop(name, None)
            definitions[name] = definition.model_dump()
        else:
            left_out.append(name)
    if left_out:
        run.warn("definitions", [f"The definition of {_named(left_out)} was left out: {DEFINITIONS_LIMIT}."])
    run.definitions = definitions
    flag_modified(run, "definitions")  # Their order counts.
    run.derives = any(fields["summary"] not in (None, "none") for fields in definitions.values())


def _named(names: list[str]) -> str:
    return repr(names[0][:100]) + f", with {len(names) - 1:,} more," * (len(names) > 1)


def alert(session: Session, run: Run, request: RaiseAlert, at: float | None) -> None:
    """Past the limit, it takes the place of the newest of its level, and counts that too."""
    query = select(Event).where(Event.run_pk == run.pk, Event.kind == "alert").order_by(Event.pk)
    earlier = session.scalars(query).all()
    if any(event.key == request.key for event in earlier):
        return
    count, alike = request.count, [event for event in earlier if event.details["level"] == request.level]
    for replaced in alike[limits.ALERTS_KEPT - 1 :]:
        if not replaced.is_news:  # The watcher of alerts has yet to read and change the others.
            count += replaced.details["count"]
            session.delete(replaced)
    title, text = mask_shapes(request.title), mask_shapes(request.text)
    event = events.record(session, run, "alert", at, title=title, text=text, level=request.level, count=count)
    event.key = request.key
