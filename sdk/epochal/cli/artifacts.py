"""Commands for artifacts."""

from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

from epochal import Client, UsageError
from epochal._artifacts import catalog, gathering
from epochal._artifacts.artifact import parse
from epochal._files import format_size
from epochal._job import JobFolder
from epochal._transport import route
from epochal.cli import arguments, connect, listed, output
from epochal.cli.arguments import JsonFlag, argument, option
from epochal.protocol import artifacts as wire

artifact = typer.Typer(help="Store, fetch and list artifacts: named folders with numbered versions.")

_Project = Annotated[str | None, option("--project -p NAME", "The artifact's project.", "default, or the job's")]
_Ref = Annotated[str, argument("REF", "NAME for its latest version, NAME:v3 or NAME:ALIAS.")]
_Numbered = Annotated[str, argument("NAME:vN", "The version, by its number.")]


def _project(given: str | None) -> str:
    job = JobFolder.of_this_process()
    return given or (job.run().project if job else "default")


def _client() -> Client:
    """A job waits out an outage."""
    return Client() if JobFolder.of_this_process() else connect()


@artifact.command()
def put(
    name: Annotated[str, argument("NAME", "The artifact.")],
    path: Annotated[Path, argument("PATH", "A file or a folder.")],
    project: _Project = None,
    type: Annotated[str | None, option("--type TYPE", "Such as dataset or model.")] = None,
    description: Annotated[str | None, option("--description TEXT", "A text about this version.")] = None,
    metadata: Annotated[
        list[str] | None, option("--metadata KEY=VALUE", "A value to keep with it. Repeatable.")
    ] = None,
    aliases: Annotated[list[str] | None, option("--alias ALIAS", "A name to move to it. Repeatable.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Store files as an artifact's next version, unless nothing has changed. Only what the server lacks is sent."""
    named, _, name = name.rpartition("/")
    details = gathering.details(name, type, description, arguments.config(metadata or []), aliases)
    with output.transfer_bar() as bar:
        task = bar.add_task("Sending", total=None)
        declared = catalog.put(
            _client()._transport, named or _project(project), details, path, lambda size: bar.advance(task, size)
        )
    version = declared.version
    assert version is not None
    if as_json:
        print(version.model_dump_json(indent=2))
    else:
        outcome = "is stored" if declared.is_new else "has these files already"
        print(f"{version.name}:v{version.version} {outcome}: {_amount(version)}.")


@artifact.command()
def get(
    ref: _Ref,
    directory: Annotated[
        Path | None, option("--output -o DIR", "The folder to download into.", "under artifacts/")
    ] = None,
    project: _Project = None,
    paths: Annotated[list[str] | None, option("--path PATH", "Take only this file or folder. Repeatable.")] = None,
) -> None:
    """Download a version, verify it, and print its folder. What is there and right is skipped."""
    found = _client().artifact(_project(project), ref)
    with output.transfer_bar() as bar:
        task = bar.add_task(f"{found.name}:v{found.version}", total=None if paths else found.size)
        folder = found.download(directory, paths=paths or None, progress=lambda size: bar.advance(task, size))
    print(folder)


@artifact.command("list")
def list_(
    ref: Annotated[
        str | None, argument("[REF]", "NAME for its versions, or NAME:VERSION for that one's files.")
    ] = None,
    project: _Project = None,
    deleted: Annotated[bool, option("--deleted", "List the artifact's versions that are in the trash.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """List a project's artifacts, an artifact's versions, or a version's files."""
    named, name, _ = parse(ref) if ref else (None, None, None)
    project = named or _project(project)
    is_version = ":" in (ref or "").rpartition("/")[2]
    if deleted and (not ref or is_version):
        raise UsageError("--deleted lists the versions of one artifact. Give its name alone.")
    if not ref:
        empty = f"Project {project} has no artifacts. Store one with: epochal artifact put NAME FOLDER"
        output.print_list(listed(route("projects", project, "artifacts")), wire.Artifact, _artifacts, as_json, empty)
    elif is_version and as_json:
        output.print_json(_client().artifact(project, ref).files)
    elif is_version:
        for file in _client().artifact(project, ref).files:
            print(f"{format_size(file['size']):>9}  {file['path']}")
    else:
        found = listed(route("projects", project, "artifacts", name, "versions"), deleted=deleted)
        empty = f"{name} has no versions {'in' if deleted else 'outside'} the trash."
        output.print_list(found, wire.ArtifactVersion, _versions, as_json, empty)


@artifact.command()
def delete(
    ref: _Numbered,
    project: _Project = None,
    purge: Annotated[bool, option("--purge", "Delete it for good now.")] = False,
) -> None:
    """Move a version to the trash. One that has an alias, or that a run or a queued job needs, is refused."""
    connect()._transport.call("DELETE", catalog.numbered(_project(project), ref), params={"purge": purge})
    outcome = "deleted for good." if purge else "in the trash. `epochal artifact undelete` brings it back."
    print(f"{ref} is {outcome}")


@artifact.command()
def undelete(ref: _Numbered, project: _Project = None) -> None:
    """Bring a version back from the trash."""
    connect().undelete_artifact(_project(project), ref)
    print(f"{ref} is back.")


def _amount(version: wire.ArtifactVersion) -> str:
    return f"{version.file_count:,} file{'s' * (version.file_count != 1)}, {format_size(version.size)}"


def _artifacts(found: list[wire.Artifact]) -> Table:
    rows = [[a.name, a.type, f"v{a.latest.version}", a.versions, _amount(a.latest), a.latest.created] for a in found]
    return output.table(["Artifact", "Type", "Latest", "Versions", "Size", "Logged"], rows)


def _versions(found: list[wire.ArtifactVersion]) -> Table:
    rows = [
        [f"v{v.version}", ", ".join(["latest"] * v.latest + v.aliases), _amount(v), v.run, v.user, v.created]
        for v in found
    ]
    return output.table(["Version", "Aliases", "Size", "Run", "By", "Logged"], rows)
