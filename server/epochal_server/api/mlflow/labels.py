"""A run's params and tags as MLflow sees them.

Params are the run's config. A tag is kept where Epochal shows it, if it has such a place: among the run's tags as
`key=value`, or as its name or notes. Only the rest are kept apart. So an edit from either side is seen by both.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal.protocol import limits
from epochal.protocol.mlflow import NAME_TAG, NOTES_TAG, PARENT_TAG, config_value, run_name, shown_tag
from epochal.protocol.secrets import mask_config
from epochal.protocol.settings import leaves
from epochal_server import audit
from epochal_server.api.mlflow import messages
from epochal_server.api.mlflow.messages import Pair, as_dict, bounded
from epochal_server.auth.access import Principal
from epochal_server.errors import Invalid, NotFound
from epochal_server.lifecycle import runs
from epochal_server.models import Run, RunExtras
from epochal_server.projects import lookup


def params_of(config: Mapping[str, Any]) -> dict[str, str]:
    return {key: str(value) for key, value in leaves(config)}


def tags_of(run: Run, extras: RunExtras | None) -> dict[str, str]:
    tags = {key: value for key, _, value in (tag.partition("=") for tag in run.tags)} | (extras.tags if extras else {})
    return tags | ({NOTES_TAG: run.notes} if run.notes else {}) | {NAME_TAG: run.name}


def extras_of(session: Session, run: Run) -> RunExtras:
    if (extras := session.get(RunExtras, run.pk)) is None:
        session.add(extras := RunExtras(run_pk=run.pk, tags={}, links={}))
    return extras


def add_params(session: Session, run: Run, pairs: Sequence[Pair]) -> None:
    known, new = params_of(run.config), {}
    for pair in pairs:
        if pair.key not in known and pair.key not in run.config:
            known[pair.key], new[pair.key] = pair.value, config_value(pair.value)
            continue
        old = known.get(pair.key, str(run.config.get(pair.key)))
        if old not in (pair.value, mask_config(pair.value, pair.key)):
            raise Invalid(
                "params",
                f"{pair.key!r} is already {old[:200]!r} in run {run.id}, and a param cannot change to"
                f" {pair.value[:200]!r}. Use another key, a tag, or a new run.",
            )
    runs.describe(session, run, bounded(run.config | new, "params"), run.tags)


def set_tags(session: Session, run: Run, tags: Mapping[str, str | None]) -> None:
    """None removes a tag."""
    extras = extras_of(session, run)
    own = [tag for tag in run.tags if tag.partition("=")[0] not in tags]
    apart = {key: value for key, value in extras.tags.items() if key not in tags}
    for key, value in tags.items():
        if key == NAME_TAG:
            run.name = run_name(value or "") or run.name
        elif key == NOTES_TAG:
            run.notes = bounded({key: value or ""}, "tags")[key]
        elif value is None:
            continue
        elif (shown := shown_tag(key, value)) and len(own) < limits.TAGS_PER_RUN:
            own.append(shown)
        else:
            apart[key] = value
    extras.tags = bounded(apart, "tags")
    runs.describe(session, run, run.config, own)
    if parent_id := tags.get(PARENT_TAG):
        parent = select(Run.name).where(Run.id == parent_id, Run.project_pk == run.project_pk)
        run.group = session.scalar(parent) or run.group


def log_param(session: Session, who: Principal, request: messages.RunPair) -> None:
    add_params(session, lookup.lock(session, who, request.run_id, "write"), [request])


def set_tag(session: Session, who: Principal, request: messages.RunPair) -> None:
    run = lookup.lock(session, who, request.run_id, "write")
    audit.note(session, run, tag=request.key)
    set_tags(session, run, as_dict([request]))


def delete_tag(session: Session, who: Principal, request: messages.RunPair) -> None:
    run = lookup.lock(session, who, request.run_id, "write")
    if request.key not in tags_of(run, extras_of(session, run)):
        raise NotFound(f"Run {run.id} has no tag {request.key!r}.")
    audit.note(session, run, tag=request.key)
    set_tags(session, run, {request.key: None})
