"""The `epochal` command, which loads only what it needs. Internal: use it from a shell."""

import io
import keyword
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Annotated, Any, cast

import typer

import epochal
from epochal._errors import EpochalError, UsageError
from epochal.protocol import RELEASE

# This is Click's UsageError. Typer does not export it, and newer releases have their own copy.
_ParserError = cast(type[typer.BadParameter], typer.BadParameter.__base__)

# Each command is a function, or a group of commands, of that name in that module. A keyword ends in `_` there.
_PANELS = {
    "Services": {"services": ["serve", "worker", "demo"], "doctor": ["doctor"]},
    "Jobs": {
        "jobs": [
            "submit",
            "queue",
            "update",
            "cancel",
            "resume",
            "rerun",
            "fork",
            "workers",
            "drain",
            "clear",
            "forget",
        ],
        "recipes": ["recipes"],
        "sweeps": ["sweep"],
        "secrets": ["secret"],
    },
    "Runs": {
        "showing": ["show", "compare"],
        "runs": ["runs", "logs", "files", "code", "delete", "undelete", "trash"],
        "usage": ["timeline", "usage"],
        "stacks": ["stacks"],
        "export": ["export"],
        "importing": ["import"],
        "sync": ["sync"],
    },
    "Artifacts": {"artifacts": ["artifact"]},
    "Checkpoints": {
        "checkpoints": ["checkpoints", "save", "download", "pin", "unprune"],
        "models": ["alias", "models", "lineage"],
    },
    "Administration": {
        "logins": ["login"],
        "access": ["token"],
        "people": ["user", "member"],
        "webhooks": ["webhook"],
        "audit": ["audit"],
        "admin": ["backup", "fsck", "move"],
        "keys": ["key"],
    },
}


@contextmanager
def needs(extra: str) -> Iterator[None]:
    """Wrap the imports of a command that the bare install cannot run, to explain a missing extra in one line."""
    try:
        yield
    except ModuleNotFoundError as error:
        is_too_old = "server" in extra and sys.version_info < (3, 11)
        too_old = ", with Python 3.11 or later" if is_too_old else ""
        raise UsageError(
            f"This command needs the extra '{extra}' ({error.name} is missing)."
            f' Install epochal[{extra}]; in a checkout: pip install ".[{extra}]"{too_old}'
        ) from None


def connect() -> "epochal.Client":
    """The client gives up soon, since someone at a terminal would rather hear of an outage than wait it out."""
    return epochal.Client(patience=3)


def find_ids(words: Iterable[str], **how: object) -> list[str]:
    """All are found before a command acts on any. `how` is as in `GET /resolve`."""
    client = connect()
    return list(dict.fromkeys(client._resolve(word, **how) for word in words))


def find_run(word: str, **how: object) -> "epochal.RunHandle":
    client = connect()
    return client.run(client._resolve(word, **how))


def listed(path: str, **params: Any) -> Iterator[Any]:
    """The items of a list of the REST API, as JSON, fetched a page at a time."""
    return connect()._transport.items(path, params)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"epochal {RELEASE}")
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the release.")] = False,
) -> None:
    """Run PyTorch jobs on your GPU hosts, track them, and keep the checkpoints worth keeping."""


def _app(word: str) -> typer.Typer:
    """If `word` names a command, only that one is loaded, so that a server does not load the whole client."""
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="markdown")
    app.callback()(_root)
    commands = [
        (panel, module, name)
        for panel, modules in _PANELS.items()
        for module, names in modules.items()
        for name in names
    ]
    for panel, module, name in [command for command in commands if command[2] == word] or commands:
        command = getattr(import_module(f"epochal.cli.{module}"), f"{name}_" if keyword.iskeyword(name) else name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, rich_help_panel=panel)
        else:
            app.command(name, rich_help_panel=panel)(command)
    return app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # For names that the terminal's encoding lacks.
    arguments = sys.argv[1:] or ["--help"]
    try:
        status = _app(arguments[0])(arguments, prog_name="epochal", standalone_mode=False)
    except typer.Abort:
        status = 130
    except (EpochalError, OSError) as error:
        from epochal.cli.output import tell

        tell(f"Error: {error}")
        status = 1
    except _ParserError as error:
        command = error.ctx.command_path if error.ctx else "epochal"
        print(f"Error: {' '.join(error.format_message().split())} See `{command} --help`.", file=sys.stderr)
        status = 2
    sys.exit(status)
