"""Bringing other tools' logs in."""

from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from epochal._config import valid_text
from epochal._errors import ApiError, AuthError, UsageError, checking_arguments
from epochal._transport import Transport
from epochal.cli.extras import needs
from epochal.cli.output import JsonFlag, console, plain, print_json, table
from epochal.protocol.runs import StartRun

if TYPE_CHECKING:
    from epochal.importers.rows import Options
    from epochal.importers.sources import Source

_PATIENCE = 10


@dataclass
class _Report:
    runs: list[dict[str, Any]] = field(default_factory=list)
    notes: list[dict[str, str]] = field(default_factory=list)
    failed: list[dict[str, str]] = field(default_factory=list)

    def note(self, path: Path, text: str, failed: bool = False) -> None:
        with suppress(ValueError):
            path = path.relative_to(Path.cwd())
        (self.failed if failed else self.notes).append({"path": valid_text(str(path)), "text": valid_text(text)})


def import_(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A log, or a folder to search for logs.")],
    project: Annotated[str, typer.Option("--project", "-p", help="Where the runs go.")],
    step: Annotated[str | None, typer.Option(metavar="COLUMN", help="The tables' column of steps.")] = None,
    number_rows: Annotated[bool, typer.Option("--number-rows", help="Use row numbers as the tables' steps.")] = False,
    decimal: Annotated[
        Literal["point", "comma"] | None, typer.Option(help="The decimal mark, if a table leaves it in doubt.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Import TensorBoard folders and tables of metrics. Importing again adds only what is new."""
    with needs("import"):
        import epochal.importers.reading  # noqa: F401
    from epochal.importers import rows, sources

    with checking_arguments():
        StartRun(project=project)
    if step and number_rows:
        raise UsageError("--step and --number-rows both say what the steps are. Leave one of them out.")
    if not (path.is_dir() or path.is_file()):
        raise UsageError(f"There is no file or folder {path}.")
    found = sources.find(path)
    if not found.sources and not found.skipped:
        raise UsageError(f"{path} holds no event file, trainer_state.json, or .csv, .tsv, .jsonl or .parquet file.")
    transport = Transport(patience=3)
    transport.call("GET", "/auth/me")  # A wrong address or token shows before the first long read.
    transport.patience = _PATIENCE

    report = _Report()
    options = rows.Options(step, number_rows, decimal)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn())
    errors = Console(stderr=True)
    try:
        with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as bars:
            whole = bars.add_task("Logs", total=len(found.sources))
            for number, source in enumerate(found.sources, 1):
                if not errors.is_terminal:
                    errors.print(plain(f"[{number}/{len(found.sources)}] {valid_text(source.name)}"), soft_wrap=True)
                _import(transport, project, source, options, report, bars, asked_for=path.is_file())
                bars.advance(whole)
        for skipped, why in found.skipped:
            report.note(skipped, f"Skipped. {why}")
        if found.others:
            kinds = ", ".join(
                f"{count:,} {suffix or 'with no suffix'}" for suffix, count in found.others.most_common(8)
            )
            report.note(path, f"Skipped files that are not logs: {found.others.total():,} ({kinds}).")
    finally:
        transport.close()
        if as_json:
            print_json(asdict(report))
        else:
            _print(report, project)
    if report.failed:
        raise typer.Exit(1)


def _import(
    transport: Transport,
    project: str,
    source: "Source",
    options: "Options",
    report: _Report,
    bars: Progress,
    *,
    asked_for: bool,
) -> None:
    from epochal.importers import reading, sending
    from epochal.importers.staging import NoMetricsError, UnreadableError

    where = source.place if source.kind == "events" else source.files[0]
    label = str(plain(valid_text(source.name[-50:])))
    task = bars.add_task(f"Reading {label}")
    try:
        bars.update(task, total=sum(file.stat().st_size for file in source.files))
        with reading.staged(source, options, lambda size: bars.advance(task, size)) as stage:
            keys = [key for key, run in stage.runs.items() if run.count or run.config]
            bars.reset(task, description=f"Sending {label}", total=sum(run.count for run in stage.runs.values()))
            for key in keys:
                try:
                    sent = sending.send(transport, project, source, stage, key, lambda n: bars.advance(task, n))
                except (ApiError, UnreadableError) as error:
                    if isinstance(error, AuthError) and error.status == 401:
                        raise
                    trashed = isinstance(error, ApiError) and error.code == "trashed"
                    report.note(where, f"Skipped. {error}" if trashed else str(error), failed=not trashed)
                    continue
                report.runs.append(asdict(sent))
                if sent.replaced:
                    report.note(
                        where,
                        f"It no longer begins with what was imported, so {sent.id} was imported anew. The earlier"
                        " points are kept as superseded.",
                    )
            for text in stage.notes() + ([] if keys else ["It holds no scalars, so it made no run."]):
                report.note(where, text)
    except UnreadableError as error:
        harmless = isinstance(error, NoMetricsError) and not asked_for
        report.note(where, f"Skipped. {error}" if harmless else str(error), failed=not harmless)
    except ConnectionError:
        raise
    except (OSError, ValueError) as error:
        report.note(where, f"It cannot be read: {error}", failed=True)
    finally:
        bars.remove_task(task)


def _print(report: _Report, project: str) -> None:
    out = console()
    if report.runs:
        rows = [[r["id"], r["name"], *(f"{r[key]:,}" for key in ("series", "points", "new"))] for r in report.runs]
        out.print(table(["Run", "Name", "Series", "Points", "New"], rows, spare=[2, 3]))
    for prefix, entries in (("", report.notes), ("Not imported: ", report.failed)):
        for entry in entries:
            out.print(plain(f"{prefix}{entry['path']}: {entry['text']}"), soft_wrap=True)
    new = sum(run["new"] for run in report.runs)
    failed = f" Not imported: {len(report.failed):,}." if report.failed else ""
    out.print(plain(f"Project {project}: runs {len(report.runs):,}, new points {new:,}.{failed}"), soft_wrap=True)
