"""Commands that work on a server's own data, on its host, while it runs or not."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit

from epochal import EpochalError
from epochal._files import format_size
from epochal.cli import needs, output
from epochal.cli.arguments import argument, option
from epochal.cli.services import DataOption, DbOption, StoreOption, server_settings

if TYPE_CHECKING:
    from epochal_server.operations.context import Context


def backup(
    folder: Annotated[Path, argument("DIR", "An empty folder, or an earlier backup to update.")],
    data: DataOption = None,
    db: DbOption = None,
    store: StoreOption = None,
) -> None:
    """Copy the database and the blobs, and verify the copy. To go back to it, serve a copy of DIR with `--data`.

    Run it on the server's host, which may be serving. It exits with 1 if a blob is damaged.
    """
    with _working_on("Copying", data, db, store) as (context, progress):
        from epochal_server.operations.backup import back_up

        result = back_up(context, folder.expanduser().absolute(), progress)
    blobs = f"{result.blobs} blobs ({format_size(result.size)}, {result.copied} new)"
    print(f"Backed up the database and {blobs} to {folder}.")
    if result.key_note:
        print(result.key_note)
    if result.is_key_at_risk:
        output.tell("No copy of that key has been taken. Run `epochal key export`, and keep it apart from the backups.")
    if result.rescued:
        print(f"Blobs that only the backup has: {result.rescued}. Put them back with: epochal fsck --from {folder}")
    if result.damaged:
        raise EpochalError(f"{len(result.damaged)} blobs are damaged and were left out. `epochal fsck` names them.")


def fsck(
    data: DataOption = None,
    db: DbOption = None,
    store: StoreOption = None,
    repair: Annotated[bool, option("--repair", "Delete files in the store that nothing uses.")] = False,
    source: Annotated[Path | None, option("--from DIR", "Take lost blobs from a backup.")] = None,
) -> None:
    """Check the database, every secret, every point and every blob.

    Run it on the server's host, which may be serving. It exits with 1 if anything is wrong.
    """
    with _working_on("Checking", data, db, store) as (context, progress):
        from epochal_server.operations.fsck import check

        findings = check(context, repair, source and source.expanduser(), progress)
    for line in (*findings.repaired, *findings.problems):
        print(line)
    count = len(findings.problems)
    print(f"Checked {findings.points} points and {findings.blobs} blobs: {count or 'no'} problem{'s' * (count != 1)}.")
    raise Exit(count > 0)


def move(
    to_db: Annotated[str, option("--to-db URL", "The address of an empty PostgreSQL database.")],
    to_store: Annotated[str, option("--to-store URL", "An empty s3://BUCKET/PREFIX, or a folder, for the blobs.")],
    data: DataOption = None,
    db: DbOption = None,
    store: StoreOption = None,
) -> None:
    """Copy a stopped SQLite installation to PostgreSQL and S3, and verify the copy. It is safe to run again."""
    with _working_on("Moving", data, db, store) as (context, progress):
        from epochal_server.operations.move import move as move_installation

        result = move_installation(context, to_db, to_store, progress)
    blobs = f"{result.blobs} blobs ({format_size(result.size)}, {result.copied} new)"
    print(f"Moved and verified {result.rows} rows and {blobs}.")
    print("The source is unchanged. From now on, give `epochal serve` the new addresses as --db and --store.")
    print(f"Secrets stay sealed by the key in {context.db.keyring.place}. Every new server needs it too.")


@contextmanager
def _working_on(
    title: str, data: Path | None, db: str | None, store: str | None
) -> Iterator[tuple["Context", Callable[[int, int], None]]]:
    with installation(data, db, store) as context, output.transfer_bar() as bar:
        task = bar.add_task(title, total=0)
        yield context, lambda done, total: bar.update(task, completed=done, total=total)


@contextmanager
def installation(data: Path | None, db: str | None, store: str | None) -> Iterator["Context"]:
    with needs("server"):
        from sqlalchemy.exc import DBAPIError

        from epochal_server.db import damage
        from epochal_server.errors import ApiError, StartupError
        from epochal_server.operations.installation import open_existing

    try:
        context = open_existing(server_settings(data, db=db, store=store))
        try:
            yield context
        finally:
            context.db.engine.dispose()
    except DBAPIError as error:
        raise EpochalError(damage(error) or f"The database failed: {str(error.orig).splitlines()[0]}.") from None
    except (ApiError, StartupError) as error:
        raise EpochalError(str(error)) from None
