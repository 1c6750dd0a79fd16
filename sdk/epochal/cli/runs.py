"""Commands that show runs and their files, delete them and bring them back."""

import re
import shlex
import sys
from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated

from rich.table import Table
from typer import Exit

from epochal import NotFoundError, RunHandle, UsageError
from epochal._client import files as run_files
from epochal._client import sources
from epochal._files import format_size
from epochal.cli import arguments, connect, find_ids, find_run, listed, output
from epochal.cli.arguments import JsonFlag, RunArgument, RunsArgument, argument, option
from epochal.protocol.files import RunFile
from epochal.protocol.runs import Run, Trashed
from epochal.protocol.settings import leaves

_NOTABLE_LAG_SECONDS = 5
_METRIC = re.compile(r"""\b(last|min|max)\(\s*(["'])(.+?)\2""")
_SUMMARY = re.compile(r"""\bsummary(?:\.([\w.]+)|\[\s*(["'])(.+?)\2)""")
_Project = Annotated[str | None, option("--project -p NAME", "A whole project, with all its runs.")]


def runs(
    project: arguments.ProjectFilter = None,
    filter: arguments.FilterOption = None,
    sort: arguments.SortOption = None,
    limit: arguments.LimitOption = 50,
    as_json: JsonFlag = False,
) -> None:
    """List runs, by default the newest first.

    The table has the metrics that the filter or the sort names, or else those that the runs' policies rank by.
    """
    pages = connect()._transport.pages("/runs", {"project": project, "filter": filter, "sort": sort})
    first = next(pages)
    if (lag := first.get("summary_lag", 0)) > _NOTABLE_LAG_SECONDS:
        output.tell(f"The server is busy, so the metrics in this list are up to {lag:.0f} s behind.")
    found = (run for page in chain([first], pages) for run in page["items"])
    where = f" in the project {project!r}" if project else ""
    empty = f"No run{where} matches." if filter else f"No runs{where}. Start one with: epochal submit classify"
    tabulate = partial(_run_table, f"{sort or ''} {filter or ''}")
    output.print_list(found, Run, tabulate, as_json, empty, limit)


def _run_table(query: str, found: Sequence[Run]) -> Table:
    """With the metrics that `query` names, or else those that the runs' policies rank by."""
    ranked = [("last", rule.metric) for run in found if run.policy for rule in run.policy.best]
    asked = [(which, name) for which, _, name in _METRIC.findall(query)]
    asked += [("summary", dotted or quoted) for dotted, _, quoted in _SUMMARY.findall(query)]
    metrics = list(dict.fromkeys(asked or ranked))[:2]
    rows = [
        [run.id, run.name, run.project, output.status(run.status), run.created, output.duration(run.duration)]
        + [_value(run, which, name) for which, name in metrics]
        for run in found
    ]
    headers = ["Run", "Name", "Project", "Status", "Created", "Time"]
    headers += [name if which == "last" else f"{which} {name}" for which, name in metrics]
    spare = ["Project", "Time"] if len({run.project for run in found}) == 1 else ["Time"]
    columns = [*map(headers.index, spare), *range(7, len(headers)), headers.index("Created")]
    return output.table(headers, rows, spare=columns)


def _value(run: Run, which: str, name: str) -> object:
    if which == "summary":
        return dict(leaves(run.results)).get(name)
    return getattr(run.summary[name], which) if name in run.summary else None


def logs(
    run: RunArgument,
    follow: Annotated[bool, option("--follow -f", "Go on printing until the run ends.")] = False,
    node: Annotated[
        int | None, option("--node K", "Only that node's, from 0 up.", "all, each line labelled", min=0)
    ] = None,
) -> None:
    """Print a run's console output."""
    _print_logs(find_run(run), follow, node)


def _print_logs(handle: RunHandle, follow: bool, node: int | None = None) -> None:
    for text in handle.logs(follow=follow, node=node):
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()


def follow_to_the_end(handle: RunHandle) -> None:
    try:
        _print_logs(handle, follow=True)
    except KeyboardInterrupt:
        output.tell(f"\nThe run goes on. Stop it with: epochal cancel {handle.id}")
        raise Exit(130) from None
    run = handle._info
    cause = f" ({run.cause.replace('_', ' ')}{f' {run.exit_code}' * (run.cause == 'exit_code')})" if run.cause else ""
    error = [run.error] if run.error and run.cause not in ("exit_code", "out_of_memory", "signal") else []
    output.tell(f"Run {run.id} is {run.status}{cause}.", *error, *run.warnings)
    raise Exit(0 if run.status == "finished" else 1)


def files(
    run: RunArgument,
    globs: Annotated[list[str] | None, argument("[GLOB ...]", "Only the files that match.")] = None,
    directory: Annotated[Path | None, option("--output -o DIR", "Download the files into this folder.")] = None,
    delete: Annotated[bool, option("--delete", "Delete all of the job's outputs, for good.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """List or download the files that a job wrote into its folder, and those that a run logged."""
    handle = find_run(run, strict=delete)
    run = handle.id
    if delete:
        if globs or directory:
            raise UsageError("--delete removes all of the run's outputs, and takes neither a glob nor --output.")
        handle.delete_outputs()
        print(f"The outputs of run {run} are deleted.")
        return
    found = handle._files(globs or [])
    left = [warning for warning in handle._info.warnings if warning.startswith("The outputs")]
    empty = " ".join([f"Run {run} has no files.", *left])
    if directory is None:
        output.print_list((file.model_dump(mode="json") for file in found), RunFile, _file_table, as_json, empty)
        return
    if not found:
        raise NotFoundError(empty)
    size = sum(file.size for file in found)
    with output.transfer_bar() as bar:
        task = bar.add_task("Downloading", total=size)
        run_files.download(handle._transport, run, found, directory, lambda count: bar.advance(task, count))
    print(f"{len(found)} file{'s' * (len(found) != 1)} of run {run} ({format_size(size)}) in {directory}, verified.")


def _file_table(found: list[RunFile]) -> Table:
    rows = [[f.path, f"-> {f.link}" if f.link else format_size(f.size), f.modified, f.kind] for f in found]
    return output.table(["Path", "Size", "Modified", "Kind"], rows, spare=[3, 2])


def code(
    run: RunArgument,
    directory: Annotated[Path | None, option("--output -o DIR", "The folder to write into.", "RUN-code")] = None,
    attempt: Annotated[
        int | None, option("--attempt N", "The code that this attempt ran.", "the newest", min=1)
    ] = None,
) -> None:
    """Download the code that a job ran, or a script's commit and diff. It overwrites nothing."""
    handle = find_run(run)
    directory = directory or Path(f"{handle.id}-code")
    version = sources.download(handle._transport, handle.id, attempt, directory)
    if version.archive:
        print(f"The code of run {handle.id} is in {directory}, verified.")
        return
    git = version.git or {}
    print(f"Run {handle.id} has no snapshot. Its commit{' and diff are' if git.get('diff') else ' is'} in {directory}.")
    patch = shlex.quote(str(directory.absolute() / sources.DIFF_FILE))
    apply = f" && git apply {patch}" * bool(git.get("diff"))
    output.tell(f"In a clone, get its code with: git checkout {shlex.quote(git['commit'])}{apply}")


def _check_choice(ids: list[str] | None, project: str | None) -> None:
    if bool(ids) == bool(project):
        raise UsageError("Name runs, or a whole project with --project, but not both.")


def delete(
    ids: RunsArgument = None,
    project: _Project = None,
    purge: Annotated[bool, option("--purge", "Delete for good, with the checkpoints.")] = False,
) -> None:
    """Move ended runs, or a project, to the trash."""
    _check_choice(ids, project)
    client = connect()
    found = find_ids(ids or (), strict=True, trash="include" if purge else "exclude")
    for run_id in found:
        client.delete_run(run_id, purge=purge)
    if project:
        client.delete_project(project, purge=purge)
    what = f"the project {project}" if project else ", ".join(found)
    print(f"Purged {what}." if purge else f"Moved {what} to the trash. `epochal undelete` undoes that.")


def undelete(ids: RunsArgument = None, project: _Project = None) -> None:
    """Bring runs, or a project, back from the trash."""
    _check_choice(ids, project)
    client = connect()
    for run_id in find_ids(ids or (), trash="only"):
        print(f"Run {run_id} is back: {client.undelete_run(run_id).url}")
    if project:
        client.undelete_project(project)
        print(f"The project {project} is back.")


def trash(
    as_json: JsonFlag = False,
    versions: Annotated[bool, option("--versions", "With --json, also list the versions of artifacts.")] = False,
) -> None:
    """List what is in the trash, and when it will be purged."""
    found = listed("/trash", versions=versions or not as_json)
    output.print_list(found, Trashed, _trash_table, as_json, "The trash is empty.")


def _trash_table(items: list[Trashed]) -> Table:
    rows = [
        [i.run or ("(artifact)" if i.artifact else "(project)"), i.name, i.project, i.deleted, i.purged_after]
        for i in items
    ]
    return output.table(["Run", "Name", "Project", "Deleted", "Purged after"], rows)
