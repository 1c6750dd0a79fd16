"""Bringing other tools' logs in."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from pydantic import ByteSize, TypeAdapter
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from typer import Exit

from epochal._config import valid_text
from epochal._errors import UsageError, checking_arguments
from epochal._transport import Transport
from epochal.cli import needs
from epochal.cli.arguments import JsonFlag, argument, option
from epochal.cli.output import console, plain, print_json, table
from epochal.importers.report import Advance, Report
from epochal.importers.rows import Options
from epochal.protocol.runs import StartRun

_TIMEOUT_SECONDS = 30
_MAX_FILE_SIZE = "100MB"


def import_(
    path: Annotated[str, argument("PATH|URL", "A log, a folder to search for logs, or an MLflow server.")],
    project: Annotated[
        str | None,
        option("--project -p NAME", "The project for the runs. By default, W&B's project or MLflow's experiment."),
    ] = None,
    step: Annotated[str | None, option("--step COLUMN", "The tables' column that holds the steps.")] = None,
    number_rows: Annotated[bool, option("--number-rows", "Use row numbers as the tables' steps.")] = False,
    decimal: Annotated[
        Literal["point", "comma"] | None,
        option("--decimal point|comma", "The decimal mark, if a table leaves it in doubt."),
    ] = None,
    experiment: Annotated[
        list[str] | None, option("--experiment NAME", "Only this MLflow experiment. Repeatable.")
    ] = None,
    max_file_size: Annotated[
        str | None,
        option("--max-file-size SIZE", "Skip larger MLflow artifacts and W&B files; 0 skips all.", _MAX_FILE_SIZE),
    ] = None,
    recheck: Annotated[bool, option("--recheck", "Compare even what looks unchanged with the server.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Import TensorBoard and W&B folders, tables of metrics or MLflow's runs. Importing again adds only what is new.

    Files need `--project` and the extra `import`, and W&B's only the extra `wandb`. It exits with 1 if something could
    not be imported.
    """
    if project is not None:
        with checking_arguments():
            StartRun(project=project)
    options = Options(step, number_rows, decimal)
    if "://" in path:
        if options != Options():
            raise UsageError("--step, --number-rows and --decimal are for tables, not for a server. Leave them out.")
        _from_mlflow(path, project, experiment or [], _size(max_file_size or _MAX_FILE_SIZE), recheck, as_json)
    elif experiment:
        raise UsageError("--experiment is for an MLflow server, whose address starts with http.")
    else:
        _from_disk(Path(path), project, options, max_file_size, recheck, as_json)


def _from_disk(
    path: Path, project: str | None, options: Options, max_file_size: str | None, recheck: bool, as_json: bool
) -> None:
    if not (path.is_dir() or path.is_file()):
        shown = re.sub(r"(?s):.*@", ":***@", str(path))  # An address that lacks its scheme may have a password.
        advice = " A server's address starts with http:// or https://." if ":" in shown else ""
        raise UsageError(f"There is no file or folder {shown}.{advice}")
    if path.resolve().name in ("mlruns", "mlflow.db"):
        raise UsageError(
            f"{path} is MLflow's. Serve it with `mlflow server --backend-store-uri`, and import from that."
        )
    with needs("import"):
        from epochal.importers import logs, sources
    if options.step and options.number_rows:
        raise UsageError("--step and --number-rows both say what the steps are. Leave one of them out.")
    found = sources.find(path)
    others = [source for source in found.sources if source.kind != "wandb"]
    if project is None and (others or not found.sources):
        raise UsageError("Say which project the runs go to, with --project.")
    if not found.sources and not found.skipped:
        raise UsageError(
            f"{path} holds no event file, trainer_state.json, or .wandb, .csv, .tsv, .jsonl or .parquet file."
        )
    if len(others) < len(found.sources):
        try:
            with needs("wandb"):
                from epochal.importers.wandb import records  # noqa: F401
        except UsageError as error:
            if not others:
                raise
            found.skipped += [(source.origin, str(error)) for source in found.sources if source.kind == "wandb"]
            found.sources = others
    elif max_file_size:
        raise UsageError(f"--max-file-size is for an MLflow server or W&B's runs, and {path} has none.")
    most = _size(max_file_size or _MAX_FILE_SIZE)
    with closing(Transport(patience=3)) as transport, _reporting(transport, as_json) as (report, meter):
        logs.LogImport(transport, project, options, most, recheck, report, meter).take(path, found)
        if not report.runs and not report.failed:
            report.fail(str(path), "Nothing in it could be imported.")


def _from_mlflow(
    address: str, project: str | None, names: list[str], max_file_size: int, recheck: bool, as_json: bool
) -> None:
    from epochal.importers.mlflow import access, runs, server

    with (
        closing(Transport(patience=3)) as transport,
        closing(server.Server(access.resolve(address, transport.url, transport.token))) as theirs,
        _reporting(transport, as_json) as (report, meter),
    ):
        if not max_file_size:
            report.note(theirs.url, "Skipped all artifacts, since --max-file-size is 0.")
        runs.MlflowImport(transport, theirs, project, max_file_size, recheck, report, meter).take(names)


def _size(text: str) -> int:
    with suppress(ValueError):
        if re.fullmatch(r"[\d.]+ ?[A-Za-z]*", text):  # pydantic would read the start of `1,5GB` and ignore the rest.
            return int(TypeAdapter(ByteSize).validate_python(text))
    raise UsageError(f"--max-file-size takes a size such as 500MB or 2GiB, not {text!r}.")


class _Meter:
    """Shows progress as bars on a terminal, and otherwise as a line for each source."""

    def __init__(self, bars: Progress) -> None:
        self._bars, self._name = bars, ""
        self._whole, self._part = bars.add_task("", visible=False), bars.add_task("", visible=False)

    def next(self, name: str, number: int, total: int) -> None:
        self._name = name
        self._bars.update(self._whole, description=f"{number:,} of {total:,}", completed=number - 1, total=total)
        self._bars.update(self._whole, visible=True)
        self._bars.update(self._part, visible=False)
        if self._bars.disable:
            self._bars.console.print(plain(f"[{number}/{total}] {valid_text(name)}"), soft_wrap=True)

    def phase(self, verb: str, total: int | None) -> Advance:
        self._bars.remove_task(self._part)
        self._part = self._bars.add_task(str(plain(valid_text(f"{verb} {self._name[-50:]}"))), total=total)
        return partial(self._bars.advance, self._part)


@contextmanager
def _reporting(transport: Transport, as_json: bool) -> Iterator[tuple[Report, _Meter]]:
    """An import that is stopped still says how far it came."""
    transport.call("GET", "/auth/me")  # A wrong address or token shows before the first long read.
    transport.patience = _TIMEOUT_SECONDS
    report, errors = Report(), Console(stderr=True)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn())
    try:
        with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as bars:
            yield report, _Meter(bars)
    except BaseException:
        if report.runs or report.failed:
            _print(report, as_json)
        raise
    _print(report, as_json)
    if report.failed:
        raise Exit(1)


def _print(report: Report, as_json: bool) -> None:
    if as_json:
        print_json(asdict(report))
        return
    out = console()
    counts = {"Series": "series", "Points": "points", "New": "new"}
    if with_files := any(run.files for run in report.runs):
        counts |= {"Files": "files", "New files": "new_files"}
    if any(run.histograms for run in report.runs):
        counts |= {"Histograms": "histograms"}
    if report.runs:
        rows = [[r.id, r.name, r.project, *(f"{getattr(r, key):,}" for key in counts.values())] for r in report.runs]
        out.print(table(["Run", "Name", "Project", *counts], rows, spare=[3, 2, 4, 6][: 3 + with_files]))
    for prefix, notes in (("", report.notes), ("Not imported: ", report.failed)):
        for note in notes:
            out.print(plain(f"{prefix}{note.source}: {note.text}"), soft_wrap=True)
    projects = {run.project for run in report.runs}
    where = f"Project {projects.pop()}" if len(projects) == 1 else f"Projects {len(projects):,}"
    files = f", new files {sum(run.new_files for run in report.runs):,}" if with_files else ""
    if any(run.histograms for run in report.runs):
        files += f", new histograms {sum(run.new_histograms for run in report.runs):,}"
    failed = f" Not imported: {len(report.failed):,}." if report.failed else ""
    totals = f"{where}: runs {len(report.runs):,}, new points {sum(run.new for run in report.runs):,}{files}.{failed}"
    out.print(plain(totals), soft_wrap=True)
