"""Storing the secrets that `--secret NAME` finds."""

import sys
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from rich.table import Table
from typer import Typer, prompt

from epochal._client.stored_secrets import address
from epochal._errors import UsageError
from epochal.cli import connect, output
from epochal.cli.arguments import JsonFlag, argument, option
from epochal.protocol import limits
from epochal.protocol.stored_secrets import Holder, Secret

secret = Typer(help="Store secrets for your jobs or a project's, which `--secret NAME` finds.")

_Name = Annotated[str, argument("NAME", "The variable that a job finds it in.")]
_Project = Annotated[str | None, option("--project -p NAME", "That project's, for all who submit there.", "your own")]


@secret.command("set")
def set_secret(
    name: _Name,
    project: _Project = None,
    file: Annotated[
        Path | None, option("--file PATH", "Read the value there.", "asked for, or read from a pipe")
    ] = None,
) -> None:
    """Store a secret, or replace its value. Nothing shows the value again.

    epochal secret set HF_TOKEN

    epochal secret set DEPLOY_KEY --project vision --file key.pem
    """
    if "=" in name:
        raise UsageError("Give only the secret's name. Its value is asked for, or read from a pipe or from --file.")
    address(project, name)  # A bad name should show before the value is typed.
    connect().set_secret(name, _read(name, file), project=project)
    where = "" if project is None else f" for the project {project}"
    print(f"Stored {name}{where}. Give it to a job with --secret {name}.")


def _read(name: str, file: Path | None) -> str:
    if file is None and sys.stdin.isatty():
        line = str(prompt(f"Value of {name} (one line)", hide_input=True, err=True))
        if line.strip() == "{" or (line.startswith("-----BEGIN") and "-----END" not in line):
            raise UsageError("That is only the first line of a key. Give the whole of it with --file.")
        return line
    with file.open("rb") if file else nullcontext(sys.stdin.buffer) as stream:
        data = stream.read(limits.SECRET_BYTES + 3)
    if len(data) > limits.SECRET_BYTES + 2:
        raise UsageError(f"A secret has at most {limits.SECRET_BYTES // limits.KIB} KiB.")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError("A secret is text in UTF-8. Encode other bytes first, as with base64.") from None
    # One line ends in a newline by habit. Several lines are a file, which ssh refuses without its last one.
    line = text.rstrip("\r\n")
    return text if "\n" in line else line


@secret.command("list")
def list_secrets(
    project: Annotated[str | None, option("--project -p NAME", "That project's.", "your own")] = None,
    as_json: JsonFlag = False,
) -> None:
    """List stored secrets, without their values."""
    flag = "" if project is None else f" --project {project}"
    empty = f"No secret is stored. `epochal secret set NAME{flag}` stores one."
    output.print_list(iter(connect().secrets(project)), Secret, _table, as_json, empty)


def _table(found: list[Secret]) -> Table:
    return output.table(["Secret", "Set", "By"], [[one.name, one.updated, one.updated_by] for one in found])


@secret.command()
def delete(name: _Name, project: _Project = None) -> None:
    """Delete a stored secret. Running attempts keep it, and further ones wait until it is set again."""
    connect().delete_secret(name, project=project)
    print(f"Deleted {name}.")


def tell_sources(asked: Iterable[str], stored: Mapping[str, Holder], project: str) -> None:
    """Say where each secret that was asked for comes from."""
    words = {"user": "your stored one", "project": f"the one stored for the project {project}"}
    for name in asked:
        output.tell(f"Secret {name}: {words[stored[name]] if name in stored else 'the variable of this shell'}.")
