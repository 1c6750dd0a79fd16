"""Sending what runs left in the spool."""

import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

from typer import Exit

from epochal import AuthError, EpochalError, NotFoundError, UnreachableError, UsageError, _home
from epochal._spool import spool as spools
from epochal._spool.spool import Spool
from epochal._spool.sync import Delivery, UploadBar, deliver, redirect_to_fork
from epochal._transport import Transport
from epochal.cli import find_ids
from epochal.cli.arguments import argument, option

_TIMEOUT_SECONDS = 15


def sync(
    targets: Annotated[
        list[str] | None, argument("[RUN | FOLDER ...]", "Runs, or folders that hold spools.", "all")
    ] = None,
    url: Annotated[str | None, option("--url URL", "The server's address, if it has changed.")] = None,
) -> None:
    """Send what was recorded offline or during an outage. The records of an attempt that was replaced become a fork.

    It exits with 1 if something could not be sent.
    """
    folders = [folder for target in targets or ["*"] for folder in _find(target)]
    if not folders:
        print("Nothing waits to be sent.")
    stuck: set[Path] = set()
    failed = False
    for folder in folders:
        if folder.parent in stuck:
            continue  # A later attempt would fence the one that is still waiting.
        try:
            delivery = _send(folder, url)
            if delivery is None:
                if _is_live_attempt(folder):
                    print(f"Run {folder.parent.name} is still being recorded by its own process.")
                    stuck.add(folder.parent)
                continue
        except EpochalError as error:
            delivery = Delivery(error)
        for problem in [*delivery.losses, *filter(None, [delivery.error])]:
            print(f"Error: run {folder.parent.name}: {problem}", file=sys.stderr)
            failed = True
        if delivery.error:
            stuck.add(folder.parent)
    raise Exit(failed)


def _find(target: str) -> list[Path]:
    if target == "*":
        return spools.folders(_home.home())
    of_run = [folder for folder in spools.folders(_home.home()) if folder.parent.name == target]
    inside = [
        meta.parent for meta in sorted(Path(target).absolute().rglob("meta.json")) if meta.parts[-4:-3] == ("spool",)
    ]
    if not of_run and not inside:
        with suppress(
            NotFoundError, AuthError, UnreachableError, UsageError
        ):  # It may be a name that the server knows.
            (run_id,) = find_ids([target])
            of_run = [folder for folder in spools.folders(_home.home()) if folder.parent.name == run_id]
    if not of_run and not inside:
        raise UsageError(f"{target!r} is neither a run with spooled records nor a folder that holds a spool.")
    return of_run or inside


def _is_live_attempt(folder: Path) -> bool:
    """A side writer holds nothing up, and neither does a spool that has just been delivered."""
    return (folder / "meta.json").exists() and spools.read_meta(folder).ends_attempt


def _send(folder: Path, url: str | None) -> Delivery | None:
    """None if another process has the spool."""
    spool = Spool.take_over(folder)
    if spool is None:
        return None
    run_id = spool.meta.run
    transport = Transport(url or spool.meta.url)
    with closing(UploadBar(f"Sending run {run_id}")) as bar:
        delivery = deliver(spool, transport, _TIMEOUT_SECONDS, tick=bar.update)
    if delivery.is_fenced and (fork_id := redirect_to_fork(folder, transport)):
        if fork_id == run_id:
            print(f"The server does not know run {run_id}, so it is made again.")
        else:
            print(f"Run {run_id} no longer takes these records, so they go to the new run {fork_id}.")
        return _send(folder, url)
    if not delivery.error:
        print(f"Sent run {run_id}: {transport.url}/runs/{run_id}")
    return delivery
