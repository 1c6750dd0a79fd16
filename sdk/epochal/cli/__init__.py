"""The `epochal` command. Internal: use it from a shell."""

import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from epochal._errors import EpochalError
from epochal.cli import access, checkpoints, jobs, runs, services, spool
from epochal.protocol import RELEASE

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

_PANELS: dict[str, Sequence[Callable[..., object]]] = {
    "Services": [services.serve, services.worker, services.demo],
    "Jobs": [jobs.submit, jobs.cancel, jobs.resume, jobs.fork, jobs.workers, jobs.drain],
    "Runs": [runs.runs, runs.show, runs.logs, spool.sync],
    "Checkpoints": [checkpoints.checkpoints, checkpoints.download, checkpoints.alias, checkpoints.pin],
    "Administration": [access.login],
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
        app(prog_name="epochal")
    except (EpochalError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
