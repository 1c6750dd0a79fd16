"""Gives a run the version that it asks for, and the same one to its other ranks and later attempts."""

from sqlalchemy.orm import Session

from epochal.protocol import artifacts as wire
from epochal_server.artifacts import saving, versions
from epochal_server.auth.access import Principal, as_fetcher, require
from epochal_server.errors import Conflict, Invalid, NotFound
from epochal_server.lineage import uses
from epochal_server.models import ArtifactChoice, Run
from epochal_server.projects import projects


def use(session: Session, who: Principal, run: Run, request: wire.UseArtifact) -> wire.UsedArtifact:
    """The run is locked."""
    try:
        project, name, selector = wire.parse_reference(request.ref)
    except ValueError as error:
        raise Invalid("ref", f"{error}.") from None
    project, reader = project or run.project.name, as_fetcher(who)
    is_own = project == run.project.name
    logged = saving.of_attempt(session, run, request.attempt, name) if request.attempt and is_own else []
    if not all(logged) or len(logged) < request.logged:
        raise Conflict(f"Run {run.id} is still logging the artifact {name!r}. Ask again soon.", code="logging")

    # What the attempt has logged itself is newer than any choice.
    may_move = wire.number_of(selector) is None and not (request.follow or logged)
    try:
        current = versions.for_reader(session, reader, project, name, selector)
    except NotFound:
        if not may_move:
            raise
        current = None
    artifact = current.artifact if current else versions.get(session, projects.get(session, who, project), name)
    if may_move and (choice := session.get(ArtifactChoice, (run.pk, artifact.pk, selector))):
        try:
            version = versions.hold(session, artifact, f"v{choice.number}")
        except NotFound as error:
            require(reader, "read")
            message = (
                f"Run {run.id} began with v{choice.number} as {name}:{selector}. {error} Or name another by number."
            )
            raise NotFound(message, field=error.field, code=error.code) from None
    else:
        version = versions.hold(session, artifact, f"v{current.number}" if current else selector)
        session.merge(
            ArtifactChoice(
                run_pk=run.pk,
                artifact_pk=artifact.pk,
                selector=selector if may_move else f"v{version.number}",
                number=version.number,
            )
        )
    versions.require_reader(session, reader, version)
    uses.of_version(session, run, version, "use", request.ref)
    return wire.UsedArtifact(version=versions.reply(session, version), current=current.number if current else None)
