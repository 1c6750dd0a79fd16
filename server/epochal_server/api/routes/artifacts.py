from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated

from fastapi import Depends, Path, Query, Request, Response
from pydantic import AfterValidator
from pydantic_core import to_json
from sqlalchemy.orm import Session

from epochal.protocol import artifacts as wire
from epochal.protocol import limits
from epochal.protocol.base import Identifier, Page, check_text
from epochal.protocol.files import Blobs, Declared, Links, Sha256
from epochal_server.api import blob_replies, clocks, permits
from epochal_server.api.params import IfTrashed, NumberCursor, ProjectSegment, Segment
from epochal_server.api.routing import Ctx, Fetcher, Reading, Who, Writing, api_router
from epochal_server.api.streams import BYTES_REPLY, Download, file_reply
from epochal_server.artifacts import saving, using, versions
from epochal_server.auth.access import require, require_to_store
from epochal_server.errors import Invalid, TooLarge
from epochal_server.lifecycle import attempts, version_trash
from epochal_server.models import ArtifactVersion
from epochal_server.operations.context import Context
from epochal_server.projects import lookup, projects

router = api_router("artifacts")

_PAGE = 200
_LOG = "/projects/{project}/artifact-logs/{key}"
_VERSIONS = "/projects/{project}/artifacts/{artifact}/versions"
_VERSION = f"{_VERSIONS}/{{version}}"
_Key = Annotated[Identifier, Path()]
_Name = Annotated[wire.ArtifactName, Path()]
_Number = Annotated[str, Path(pattern=r"^v[0-9]{1,15}$", description="By its number alone, such as `v3`.")]
_Selector = Annotated[str, Path(max_length=128, description="`latest`, `v3` or an alias."), AfterValidator(check_text)]
_Select = Callable[[Session], ArtifactVersion]


async def _select(who: Fetcher, project: ProjectSegment, artifact: _Name, version: _Selector) -> _Select:
    return lambda session: versions.for_reader(session, who, project, artifact, version)


_Selected = Annotated[_Select, Depends(_select)]


def _fileset(ctx: Context, select: _Select) -> str | None:
    with ctx.db.read() as session:
        return select(session).fileset_id


@router.post("/projects/{project}/artifact-logs", status_code=201)
@permits.enters_for_artifacts
def declare_artifact(
    ctx: Ctx, session: Writing, who: Who, project: ProjectSegment, body: wire.DeclareArtifact, sent: clocks.Sent = None
) -> wire.DeclaredArtifact:
    """Begin to log an artifact. Then list its files, upload the missing blobs, and commit."""
    taken = clocks.corrected(session, body.saved, sent)
    if who.run_id and body.run is None:
        body.run, body.attempt = who.run_id, who.attempt
    run = None
    if body.run:
        require_to_store(who, project)
        run, _ = attempts.admit(session, who, body.run, body.attempt, ctx.settings.lease_seconds)
        if run.project.name != project:
            raise Invalid("run", f"run {run.id} is in the project {run.project.name!r}. Log its artifacts there.")
        home = run.project
    elif body.attempt:
        raise Invalid("attempt", "give its run too.")
    else:
        who, home = projects.enter(session, who, project, "log", "submit")
    # The client keeps no copy of the blobs that are here already, so they are held for as long as the trash would.
    seconds = max(ctx.settings.declaration_seconds, ctx.settings.trash_seconds)
    return saving.declare(session, who, home, run, body, taken, seconds)


@router.post(f"{_LOG}/files")
@permits.logs_artifacts
def declare_artifact_files(
    session: Writing, who: Who, project: ProjectSegment, key: _Key, body: wire.DeclareArtifactFiles
) -> Declared:
    """List up to 1,000 of its files. The reply names those of their blobs that are missing."""
    return saving.add_files(session, who, saving.get(session, who, project, key), body)


@router.post(f"{_LOG}/commit")
def commit_artifact(ctx: Ctx, who: Who, project: ProjectSegment, key: _Key) -> wire.DeclaredArtifact:
    """Make it the next version, unless it is the same as the latest."""
    with ctx.db.read() as session:
        if (log := saving.get(session, who, project, key)).version_id:
            return saving.reply(session, log)
        contents = saving.survey(session, log)
    with ctx.db.write() as session:
        if log.run_id:
            attempts.admit(session, who, log.run_id, log.attempt, ctx.settings.lease_seconds)
        return saving.commit(session, who, log, contents)


@router.delete(_LOG, status_code=204)
def abandon_artifact(session: Writing, who: Who, project: ProjectSegment, key: _Key) -> None:
    """Give up a declaration that has not been committed."""
    saving.abandon(session, saving.get(session, who, project, key))


@router.post("/runs/{run_id}/artifacts/use")
@permits.on_run("add")
def use_artifact(
    session: Writing, who: Who, run_id: Segment, body: wire.UseArtifact, sent: clocks.Sent = None
) -> wire.UsedArtifact:
    """The version that a reference names. Once it has given a run one, it gives that run the same again."""
    run = lookup.lock(session, who, run_id, "write" if body.attempt else "annotate")
    # Lineage compares this with the times of the run's saves, so it is read from the same clock.
    at = clocks.corrected(session, None if sent is None else datetime.fromtimestamp(sent, UTC), sent)
    return using.use(session, who, run, body, at)


@router.get("/projects/{project}/artifacts")
def list_artifacts(
    session: Reading, who: Fetcher, project: ProjectSegment, cursor: NumberCursor = None
) -> Page[wire.Artifact]:
    """By name, each with its latest version."""
    require(who, "read", project=project)
    items = versions.of_project(session, projects.get(session, who, project), offset := cursor or 0, _PAGE + 1)
    return Page(items=items[:_PAGE], next_cursor=str(offset + _PAGE) if len(items) > _PAGE else None)


@router.get(_VERSIONS)
def list_versions(
    session: Reading,
    who: Fetcher,
    project: ProjectSegment,
    artifact: _Name,
    deleted: Annotated[bool, Query(description="Give those in the trash instead.")] = False,
    cursor: NumberCursor = None,
) -> Page[wire.ArtifactVersion]:
    """The newest first."""
    require(who, "read", project=project)
    named = versions.get(session, projects.get(session, who, project), artifact)
    items = versions.replies(session, versions.page(session, named, deleted, cursor, _PAGE + 1))
    return Page(items=items[:_PAGE], next_cursor=str(items[_PAGE - 1].version) if len(items) > _PAGE else None)


@router.get(_VERSION)
def get_version(session: Reading, select: _Selected) -> wire.ArtifactVersion:
    return versions.reply(session, select(session))


@router.delete(_VERSION, status_code=204)
def delete_version(
    session: Writing,
    who: Who,
    project: ProjectSegment,
    artifact: _Name,
    version: _Number,
    purge: Annotated[bool, Query(description="Delete it for good now, with the blobs that nothing shares.")] = False,
    if_trashed: IfTrashed = False,
) -> None:
    """Move a version to the trash, unless an alias names it, or a run that has not ended needs it."""
    version_trash.delete(session, who, project, artifact, int(version[1:]), purge, if_trashed)


@router.post(f"{_VERSION}/undelete")
def undelete_version(
    session: Writing, who: Who, project: ProjectSegment, artifact: _Name, version: _Number
) -> wire.ArtifactVersion:
    return versions.reply(session, version_trash.undelete(session, who, project, artifact, int(version[1:])))


@router.get(f"{_VERSION}/files", response_model=Page[wire.ArtifactFile])
def list_version_files(session: Reading, select: _Selected, cursor: NumberCursor = None) -> Response:
    """By path, with their blobs. Name the version by its number, so that every page is of the same one."""
    version = select(session)
    found = versions.files(session, version, start := cursor or 0)
    page = {"items": found, "next_cursor": str(end) if (end := start + len(found)) < version.file_count else None}
    return Response(to_json(page), media_type="application/json")


@router.get(f"{_VERSION}/files/{{path:path}}", response_class=Response, responses=BYTES_REPLY)
def download_version_file(ctx: Ctx, select: _Selected, path: Segment, request: Request) -> Response:
    """One whole file. It honours `Range`, and its `ETag` is its SHA-256."""
    return file_reply(request, _fileset(ctx, select), path)


@router.get(f"{_VERSION}/archive", response_class=Response, responses=BYTES_REPLY)
def download_version_archive(ctx: Ctx, select: _Selected) -> Response:
    """A zip of a version of up to 10,000 files."""
    with ctx.db.read() as session:
        version = select(session)
    if version.file_count > limits.CHECKPOINT_FILES:
        remedy = f"epochal artifact get {versions.label(version)}"
        raise TooLarge(f"A zip holds at most {limits.CHECKPOINT_FILES:,} files. Use `{remedy}`.", field="version")
    reader = ctx.downloads.open(version.fileset_id)
    return Download(reader.archive(reader.files), f"{version.artifact.name}-v{version.number}.zip", "application/zip")


@router.get(f"{_VERSION}/blobs/{{sha256}}", response_class=Response, responses=BYTES_REPLY)
def download_version_blob(ctx: Ctx, select: _Selected, sha256: Annotated[Sha256, Path()]) -> Response:
    """One blob, which the server checks first."""
    return blob_replies.checked(ctx, _fileset(ctx, select), sha256)


@router.post(f"{_VERSION}/blobs", response_class=Response, responses=BYTES_REPLY)
@permits.needs()
def read_version_blobs(ctx: Ctx, select: _Selected, body: Blobs, skip: blob_replies.Skip = 0) -> Response:
    """These blobs, one after another and unchecked."""
    return blob_replies.unchecked(ctx, _fileset(ctx, select), body, skip)


@router.post(f"{_VERSION}/links")
@permits.needs()
def link_version_downloads(ctx: Ctx, select: _Selected, body: Blobs) -> Links:
    """Signed addresses at which S3 gives these blobs, unchecked."""
    return blob_replies.links(ctx, _fileset(ctx, select), body)
