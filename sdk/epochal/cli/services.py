"""Commands that start a long-running process."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from epochal import _home
from epochal._errors import EpochalError, checking_arguments
from epochal.cli.extras import needs

if TYPE_CHECKING:
    from epochal_server.settings import Settings

DataOption = Annotated[
    Path | None,
    typer.Option(envvar="EPOCHAL_DATA", help="Folder for the database and blobs.", show_default="~/.epochal/server"),
]
DbOption = Annotated[str | None, typer.Option(help="Database address.", show_default="SQLite in the data folder")]
StoreOption = Annotated[str | None, typer.Option(help="Folder for blobs.", show_default="in the data folder")]

log = logging.getLogger(__name__)


def server_settings(data: Path | None, **flags: Any) -> "Settings":
    with needs("server"):
        from epochal_server.settings import Settings

    folder = (data or _home.home() / "server").expanduser().absolute()
    with checking_arguments():
        return Settings(data=folder, **{name: value for name, value in flags.items() if value is not None})


def serve(
    data: DataOption = None,
    db: DbOption = None,
    store: StoreOption = None,
    host: Annotated[str | None, typer.Option(help="Address to listen on.", show_default="127.0.0.1")] = None,
    port: Annotated[int | None, typer.Option(help="0 picks a free one.", show_default="8642")] = None,
    root_path: Annotated[str | None, typer.Option(help="The prefix under which a proxy serves it.")] = None,
    public_url: Annotated[str | None, typer.Option(help="The address that browsers use.")] = None,
) -> None:
    """Serve the API and the dashboard."""
    with needs("server"):
        from epochal_server.errors import StartupError
        from epochal_server.serve import serve as run_server

    settings = server_settings(
        data, db=db, store=store, host=host, port=port, root_path=root_path, public_url=public_url
    )
    _log_to_stderr("epochal_server")
    try:
        run_server(settings, _remember_local_server)
    except StartupError as error:
        raise EpochalError(str(error)) from None


def _remember_local_server(url: str, token: str) -> None:
    try:
        _home.remember(url, token, role="local")
    except (OSError, EpochalError) as error:
        log.warning("Clients on this machine will need EPOCHAL_URL and EPOCHAL_TOKEN: %s", error)


def _log_to_stderr(package: str) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger(package).setLevel(logging.INFO)
