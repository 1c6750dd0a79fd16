"""The `epochal` command. Internal: use it from a shell."""

import sys
from typing import Annotated

import typer

from epochal._errors import EpochalError
from epochal.cli import services
from epochal.protocol import RELEASE

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

for _command in (services.serve,):
    app.command(rich_help_panel="Services")(_command)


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
