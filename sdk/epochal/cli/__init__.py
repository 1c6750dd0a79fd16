"""The `epochal` command. Internal: use it from a shell."""

import sys
from collections.abc import Callable, Sequence
from typing import Annotated, cast

import typer

from epochal._errors import EpochalError
from epochal.cli import access, admin, checkpoints, export, jobs, runs, services, spool, trash
from epochal.cli.output import plain
from epochal.protocol import RELEASE

# Click's UsageError, which Typer does not export, and in newer releases has its own copy of.
_ParserError = cast(type[typer.BadParameter], typer.BadParameter.__base__)

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)

_PANELS: dict[str, Sequence[Callable[..., object]]] = {
    "Services": [services.serve, services.worker, services.demo],
    "Jobs": [jobs.submit, jobs.cancel, jobs.resume, jobs.fork, jobs.workers, jobs.drain],
    "Runs": [runs.runs, runs.show, runs.logs, export.export, spool.sync, trash.delete, trash.undelete, trash.trash],
    "Checkpoints": [checkpoints.checkpoints, checkpoints.download, checkpoints.alias, checkpoints.pin],
    "Administration": [access.login, admin.backup, admin.fsck],
}
for _panel, _commands in _PANELS.items():
    for _command in _commands:
        app.command(rich_help_panel=_panel)(_command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"epochal {RELEASE}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Run PyTorch jobs on your GPU hosts, track them, and keep the checkpoints worth keeping."""


def main() -> None:
    try:
        status = app(sys.argv[1:] or ["--help"], prog_name="epochal", standalone_mode=False)
    except typer.Abort:
        status = 130
    except (EpochalError, OSError) as error:
        print(f"Error: {plain(error)}", file=sys.stderr)
        status = 1
    except _ParserError as error:
        command = error.ctx.command_path if error.ctx else "epochal"
        print(f"Error: {' '.join(error.format_message().split())} See `{command} --help`.", file=sys.stderr)
        status = 2
    sys.exit(status)
