"""Gives a run the version that it asks for, and the same one to its other ranks and later attempts."""

from contextlib import suppress

from sqlalchemy.orm import Session

from epochal.protocol import artifacts as wire
from epochal_server.artifacts import saving, versions
from epochal_server.auth.access import Principal, as_fetcher, require
from epochal_server.errors import Conflict, Invalid, NotFound
from epochal_server.lineage import uses
from epochal_server.models import Artifact, ArtifactChoice, ArtifactVersion, Run
from epochal_server.projects import projects


def use(session: Session, who: Principal, run: Run, request: wire.UseArtifact, at: float) -> wire.UsedArtifact:
    """The run is locked."""
    try:
        project, name, selector = wire.parse_reference(request.ref)
    except ValueError as error:
        raise Invalid("ref", f"{error}.") from None
    project, reader = project or run.project.name, as_fetcher(who)
    attempt = request.attempt or (run.attempt if request.logged else None)
    logged = saving.of_attempt(session, run, attempt, name) if attempt and project == run.project.name else []
    if None in logged or len(logged) < request.logged:
        raise Conflict(f"Run {run.id} is still logging the artifact {name!r}. Ask again soon.", code="logging")

    # What the attempt has logged itself is newer than any choice.
    is_chosen_once = wire.number_of(selector) is None and not (request.follow or logged)
    try:
        current = versions.for_reader(session, reader, project, name, selector)
    except NotFound:
        if not is_chosen_once:
            raise
        current = None  # An alias may have been removed since it gave the run a version.
    artifact = current.artifact if current else versions.get(session, projects.get(session, who, project), name)
    if is_chosen_once and (choice := session.get(ArtifactChoice, (run.pk, artifact.pk, selector))):
        version = _chosen(session, reader, run, artifact, choice)
    else:
        exact = f"v{current.number}" if current else selector
        if selector == "latest" and logged and not request.follow:
            with suppress(NotFound):
                exact = f"v{versions.choose(session, artifact, f'v{max(n or 0 for n in logged)}').number}"
        version = versions.hold(session, artifact, exact)
        key = {"run_pk": run.pk, "artifact_pk": artifact.pk, "selector": selector if is_chosen_once else exact}
        session.merge(ArtifactChoice(**key, number=version.number))
    versions.require_reader(session, reader, version)
    uses.record(session, run, version, "use", request.ref, request.attempt, at)
    return wire.UsedArtifact(version=versions.reply(session, version), current=current.number if current else None)


def _chosen(session: Session, who: Principal, run: Run, artifact: Artifact, choice: ArtifactChoice) -> ArtifactVersion:
    try:
        return versions.hold(session, artifact, f"v{choice.number}")
    except NotFound as error:
        require(who, "read")
        began = f"Run {run.id} began with v{choice.number} as {artifact.name}:{choice.selector}."
        raise NotFound(f"{began} {error} Or name another by its number.", field=error.field, code=error.code) from None
