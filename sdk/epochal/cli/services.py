"""Commands that start a long-running process."""

import logging
import shutil
import socket
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from epochal import _home
from epochal._errors import EpochalError, UsageError, checking_arguments
from epochal.cli import needs, service_logs
from epochal.cli.arguments import option
from epochal.cli.service_logs import LogFormat

if TYPE_CHECKING:
    from epochal_server.settings import Settings

DataOption = Annotated[
    Path | None, option("--data DIR", "The server's folder.", "~/.epochal/server", envvar="EPOCHAL_DATA")
]
DbOption = Annotated[str | None, option("--db URL", "The database's address.", "SQLite in the data folder")]
StoreOption = Annotated[
    str | None, option("--store URL", "A folder or s3://BUCKET/PREFIX for the blobs.", "in the data folder")
]
DevicesOption = Annotated[
    str | None, option("--devices 0,1", "The GPUs to use, by index or UUID.", "those in CUDA_VISIBLE_DEVICES, or all")
]
PythonOption = Annotated[str | None, option("--python PATH", "The Python that jobs use.", "this one")]
_LogOption = Annotated[
    LogFormat, option("--log-format text|json", "`json` logs one object a line.", envvar="EPOCHAL_LOG_FORMAT")
]

log = logging.getLogger(__name__)


def server_settings(data: Path | None, **flags: Any) -> "Settings":
    with needs("server"):
        from epochal_server.settings import Settings

    folder = (data or _home.home() / "server").expanduser().absolute()
    with checking_arguments():
        return Settings(data=folder, **{name: value for name, value in flags.items() if value is not None})


def find_python(name: str | None) -> Path:
    if found := shutil.which(name or sys.executable):
        return Path(found).absolute()
    raise UsageError(f"--python names {name}, which is not a program.")


def serve(
    data: DataOption = None,
    db: DbOption = None,
    store: StoreOption = None,
    host: Annotated[str | None, option("--host HOST", "The address to listen on.", "127.0.0.1")] = None,
    port: Annotated[int | None, option("--port N", "The port, or 0 for a free one.", "8642")] = None,
    root_path: Annotated[str | None, option("--root-path PATH", "The prefix under which a proxy serves it.")] = None,
    public_url: Annotated[str | None, option("--public-url URL", "The address that browsers use.")] = None,
    log_format: _LogOption = "text",
) -> None:
    """Serve the API and the dashboard. It needs the extra `server`, as do the commands that work on its data.

    It stores its admin token, so that clients on this machine need no settings.
    """
    with needs("server"):
        from epochal_server.errors import StartupError
        from epochal_server.serve import serve as run_server

    settings = server_settings(
        data, db=db, store=store, host=host, port=port, root_path=root_path, public_url=public_url
    )
    service_logs.to_stderr("epochal_server", log_format, [settings.db, settings.store])
    try:
        run_server(settings, _remember_local_server, banner=log_format == "text")
    except StartupError as error:
        raise EpochalError(str(error)) from None


def worker(
    folder: Annotated[
        Path | None, option("--dir DIR", "Its folder. Each worker needs its own.", "~/.epochal/worker")
    ] = None,
    queue: Annotated[list[str] | None, option("--queue NAME", "A queue to serve. Repeatable.", "default")] = None,
    devices: DevicesOption = None,
    slots: Annotated[
        int | None, option("--slots N", "How many jobs run at once.", "one a GPU; 100 in Slurm", min=1)
    ] = None,
    python: PythonOption = None,
    name: Annotated[
        str | None, option("--name NAME", "Its name, which is also a queue that it serves.", "the host's")
    ] = None,
    address: Annotated[
        str | None,
        option("--address A", "Where a job's other nodes reach this host.", "the one by which it reaches the server"),
    ] = None,
    log_format: _LogOption = "text",
    slurm: Annotated[bool, option("--slurm", "Hand jobs to Slurm. The nodes must share --dir.")] = False,
    sbatch: Annotated[
        list[str] | None, option("--sbatch OPTIONS", 'Options for sbatch, as in "-p gpu -t 4:00:00". Repeatable.')
    ] = None,
    unchecked: Annotated[
        bool, option("--no-gpu-check", "Offer also the GPUs that the jobs' Python cannot use.")
    ] = False,
    run_as: Annotated[
        str | None, option("--run-as USER", "The user that jobs run as: a name, or `UID:GID`.", "the worker's own")
    ] = None,
) -> None:
    """Claim jobs, and run them on this host or hand them to Slurm. Its token needs the scope `work`."""
    if sbatch and not slurm:
        raise UsageError("--sbatch gives options for Slurm. Add --slurm.")
    if slurm and devices is not None:
        raise UsageError("With --slurm, Slurm chooses the GPUs. Leave --devices out.")
    if slurm and address is not None:
        raise UsageError("With --slurm, each node finds its own address. Leave --address out.")
    from epochal_worker import starting
    from epochal_worker.agent.options import Options
    from epochal_worker.job import addresses

    service_logs.to_stderr("epochal_worker", log_format)
    options = Options(
        folder=(folder or _home.home() / "worker").expanduser().absolute(),
        python=find_python(python),
        name=name or socket.gethostname(),
        queues=queue or ["default"],
        slots=slots,
        address=None if address is None else addresses.check(address),
        devices=devices,
        check_gpus=not unchecked,
        sbatch=(sbatch or []) if slurm else None,
    )
    starting.run(options, run_as, log_format)


def demo(
    exit_: Annotated[bool, option("--exit", "Exit at the end instead of leaving the dashboard up.")] = False,
) -> None:
    """Train three models on a temporary server and worker, then download the best and check it.

    The dashboard stays up until Ctrl-C, which deletes the demo's data. It needs the extras `server` and `recipes`.
    """
    with needs("server,recipes"):
        import epochal_server.serve  # noqa: F401
        from epochal.cli.demo import run_demo

    run_demo(stay=not exit_)


def _remember_local_server(url: str, token: str) -> None:
    try:
        _home.remember(url, token, role="local")
    except (OSError, EpochalError) as error:
        log.warning("Clients on this machine will need EPOCHAL_URL and EPOCHAL_TOKEN: %s", error)
