"""What a `Client` does with artifacts, outside any run."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

from epochal import _blobs
from epochal._artifacts import gathering
from epochal._artifacts.artifact import Artifact, parse
from epochal._artifacts.declaring import Declaration
from epochal._errors import ApiError, UsageError
from epochal._job import JobFolder
from epochal._notices import warn
from epochal._threads import Pool
from epochal._transport import Transport, route
from epochal.protocol import artifacts as wire


def put(
    transport: Transport,
    project: str,
    details: wire.ArtifactDetails,
    path: object,
    advance: Callable[[int], None] = lambda _: None,
) -> wire.DeclaredArtifact:
    """Straight from the files, with no copy."""
    with closing(Pool("artifact", _blobs.PARALLEL)) as pool:
        contents = gathering.gather(path, pool)
        declaration = Declaration(transport, project, contents.request(details, secrets.token_hex(12)))
        send = partial(_blobs.send, transport, pool, project, advance=advance)
        try:
            *_, declared = declaration.steps(contents.files, contents.at_source, send)
        except BaseException as error:
            # Outside a job it is left, so that the next try need not send again what has arrived.
            if JobFolder.of_this_process():
                declaration.abandon()
            if isinstance(error, FileNotFoundError) or (isinstance(error, ApiError) and error.field == "sha256"):
                raise UsageError(f"A file changed while it was being sent, so no version was made. {error}") from None
            raise
    assert declared is not None
    for warning in declared.warnings:
        warn(warning)
    if job := JobFolder.of_this_process():
        job.note_checkpointed(contents.paths)
    return declared


def listed(transport: Transport, project: str, name: str | None) -> Iterator[Artifact]:
    if name is None:
        found = (item["latest"] for item in transport.items(route("projects", project, "artifacts")))
    else:
        found = (item for item in transport.items(route("projects", project, "artifacts", name, "versions")))
    return (Artifact(transport, wire.ArtifactVersion.model_validate(item)) for item in found)


def numbered(project: str, ref: str) -> str:
    """The address of a version that is named by its number, so that a repeat or a slip cannot hit another."""
    named, name, selector = parse(ref)
    if wire.number_of(selector) is None:
        raise UsageError(f"Name the version by its number, as in {name}:v3. `epochal artifact list {name}` lists them.")
    return route("projects", named or project, "artifacts", name, "versions", selector)
