"""Commands for the key that seals a server's secrets."""

import json
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Typer

from epochal._errors import UsageError
from epochal.cli import needs, output
from epochal.cli.admin import installation
from epochal.cli.arguments import argument, option
from epochal.cli.services import DataOption, DbOption, StoreOption

if TYPE_CHECKING:
    from epochal_server.operations.context import Context

key = Typer(help="Check, copy and rotate the key that seals a server's secrets, on the server's host.")


@key.command()
def status(data: DataOption = None, db: DbOption = None, store: StoreOption = None) -> None:
    """Say which keys the secrets need, and where they are. It exits with 1 if one is missing."""
    with installation(data, db, store) as context:
        is_well = _print_status(context)
    raise Exit(not is_well)


@key.command()
def export(data: DataOption = None, db: DbOption = None, store: StoreOption = None) -> None:
    """Print the key, and any earlier ones, to keep apart from the backups."""
    with installation(data, db, store) as context:
        from epochal_server.operations import keys

        print(*keys.export(context.db), sep="\n")


@key.command()
def new() -> None:
    """Print a new random key, to give to several servers. It changes nothing."""
    with needs("server"):
        from epochal_server.db.keyring import new_key

    print(new_key())


@key.command()
def rotate(data: DataOption = None, db: DbOption = None, store: StoreOption = None) -> None:
    """Seal every secret with a new key, while the servers run. If it is interrupted, run it again."""
    with installation(data, db, store) as context:
        from epochal_server.operations import keys

        keys.rotate(context.db, context.settings)
        is_well = _print_status(context)
        _ask_for_copy(context)
    raise Exit(not is_well)


@key.command()
def forget(
    data: DataOption = None,
    db: DbOption = None,
    store: StoreOption = None,
    yes: Annotated[bool, option("--yes", "Confirm that the key is lost.")] = False,
) -> None:
    """Give up a key that is lost, and go on with a new one. The jobs that wait for it fail."""
    with installation(data, db, store) as context:
        from epochal_server.operations import keys

        if not yes:
            _print_status(context)
            raise UsageError("Jobs and sweeps that need a missing key would fail. If it is lost for good, add --yes.")
        keys.forget(context.db, context.settings)
        _print_status(context)
        print(
            "Set the stored secrets and make the webhooks again. A failed job takes its secrets with `epochal resume`."
        )
        _ask_for_copy(context)


@key.command()
def unmask(
    run: Annotated[str, argument("RUN", "The run's id.")],
    data: DataOption = None,
    db: DbOption = None,
    store: StoreOption = None,
) -> None:
    """Print, as JSON, the values that the upgrade from 0.1.0 has masked in a run."""
    with installation(data, db, store) as context:
        from epochal_server.operations import keys

        print(json.dumps(keys.unmask(context.db, run), indent=2))


def _print_status(context: "Context") -> bool:
    from epochal_server.operations import keys

    found = keys.status(context.db)
    print(*found.notes, *found.problems, sep="\n")
    return not found.problems


def _ask_for_copy(context: "Context") -> None:
    from epochal_server.operations import keys

    if keys.is_own(context.settings):
        output.tell("From now on, backups need the new key. Take a copy with `epochal key export`.")
