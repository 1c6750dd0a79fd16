from typing import Annotated

from fastapi import Path

from epochal.protocol import checkpoints as wire
from epochal.protocol.artifacts import ArtifactName, VersionAlias
from epochal.protocol.base import Page
from epochal.protocol.lineage import Model, QualifiedAlias, SetVersionAlias
from epochal_server.api import permits
from epochal_server.api.params import ProjectSegment
from epochal_server.api.routing import Fetcher, Reading, Who, Writing, api_router
from epochal_server.auth.access import require
from epochal_server.checkpoints import aliases as of_checkpoints
from epochal_server.checkpoints import checkpoint_replies
from epochal_server.lineage import aliases, tracing
from epochal_server.projects import projects

router = api_router("aliases")

_ALIAS = "/projects/{project}/aliases/{name}"
_Name = Annotated[wire.AliasName, Path()]
_AnyName = Annotated[QualifiedAlias, Path(description="An artifact's alias is written `ARTIFACT:ALIAS`.")]


@router.get("/projects/{project}/models")
def list_models(session: Reading, who: Who, project: ProjectSegment) -> Page[Model]:
    """Every alias that the project has had, of checkpoints and of artifacts, with what it names now."""
    return Page(items=tracing.models(session, who, project))


@router.get("/projects/{project}/aliases")
def list_aliases(session: Reading, who: Fetcher, project: ProjectSegment) -> Page[wire.Alias]:
    """Those that name checkpoints."""
    require(who, "read", project=project)
    found = projects.get(session, who, project)
    protected = aliases.protected(session, found)
    return Page(
        items=[
            wire.Alias(name=name, checkpoint=checkpoint_replies.one(session, kept), protected=name in protected)
            for name, kept in of_checkpoints.of_project(session, found)
        ]
    )


@router.put(_ALIAS)
@permits.needs("log", "submit")
def set_alias(session: Writing, who: Who, project: ProjectSegment, name: _Name, body: wire.SetAlias) -> wire.Alias:
    """Point an alias at a checkpoint, which is then kept whatever the policy says."""
    checkpoint = checkpoint_replies.shown_to(
        session, who, of_checkpoints.move(session, who, project, name, body.checkpoint)
    )
    is_protected = aliases.is_protected(session, projects.get(session, who, project).pk, name)
    return wire.Alias(name=name, checkpoint=checkpoint, protected=is_protected)


@router.put("/projects/{project}/artifacts/{artifact}/aliases/{name}", status_code=204)
@permits.needs("log", "submit")
def set_version_alias(
    session: Writing,
    who: Who,
    project: ProjectSegment,
    artifact: Annotated[ArtifactName, Path()],
    name: Annotated[VersionAlias, Path()],
    body: SetVersionAlias,
) -> None:
    """Point one of an artifact's aliases at a version, which then cannot be deleted."""
    aliases.set_on_version(session, who, project, artifact, name, body.version)


@router.delete(_ALIAS, status_code=204)
def remove_alias(session: Writing, who: Who, project: ProjectSegment, name: _AnyName) -> None:
    if ":" in name:
        aliases.point(session, who, aliases.lock_to_move(session, who, project, name), name, None)
    else:
        of_checkpoints.move(session, who, project, name, None)


@router.get(f"{_ALIAS}/moves")
def list_alias_moves(session: Reading, who: Who, project: ProjectSegment, name: _AnyName) -> Page[wire.AliasMove]:
    """Who pointed the alias where, and when, oldest first."""
    require(who, "read", project=project)
    return Page(items=aliases.history(session, projects.get(session, who, project), name))


@router.put(f"{_ALIAS}/protection", status_code=204)
def protect_alias(session: Writing, who: Who, project: ProjectSegment, name: _AnyName) -> None:
    """Let only an admin move or remove it. The name stays protected after its removal."""
    aliases.protect(session, who, project, name, True)


@router.delete(f"{_ALIAS}/protection", status_code=204)
def unprotect_alias(session: Writing, who: Who, project: ProjectSegment, name: _AnyName) -> None:
    aliases.protect(session, who, project, name, False)
