"""The `EPOCHAL_*` variables that scripts, the CLI and the worker read."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from epochal._errors import UsageError
from epochal.protocol import limits

Mode = Literal["online", "offline", "disabled"]
_Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Settings(BaseSettings):
    """`epochal.Settings()` reads the `EPOCHAL_*` variables: `exit_timeout` is `EPOCHAL_EXIT_TIMEOUT`, and so on.

    Raises:
        UsageError: A variable has a value that it cannot have.
    """

    model_config = SettingsConfigDict(env_prefix="EPOCHAL_", env_ignore_empty=True)

    url: str | None = None
    """The server. By default it is the one logged in to, or last started here, or `http://127.0.0.1:8642`."""
    token: str | None = Field(default=None, repr=False)
    """The token. By default it is the one stored for that server."""
    token_file: Path | None = None
    """A file that holds the token, if `EPOCHAL_TOKEN` is not set."""
    home: Path = Path("~/.epochal")
    """The folder for credentials, the spool and the host's copies of checkpoints."""
    cache: Path | None = None
    """Where recipes keep decoded data sets. By default it is `~/.cache/epochal`."""
    mode: Annotated[Mode, BeforeValidator(lambda text: text.strip().lower())] = "online"
    """`offline` only spools, and `disabled` records nothing."""
    console: bool = True
    """`off` keeps a plain script's output out of its run."""
    system_seconds: _Amount = 10
    """The seconds between samples of the `system/` series. 0 turns them off."""
    exit_timeout: _Amount = 30
    """The seconds without progress after which a script that ends keeps its spool and gives up."""
    restore_timeout: _Amount | None = None
    """The seconds that `restore`, or a fork's `init`, waits for an unreachable server: 60, or a day in a job."""
    join_timeout: _Amount = 30
    """The seconds after which rank 0 goes on alone if no other rank has called `init`."""
    rank_timeout: _Amount = 1800
    """The seconds that a rank waits for rank 0's `init`, and rank 0 for the others to reach a call."""
    hang_timeout: _Amount = 120
    """The seconds after which a save gives up on a rank that hangs."""
    stall_seconds: _Amount = 600
    """The seconds without progress after which a stall is recorded. With 0, only those that `--stall` restarts are."""
    peer_timeout: _Amount = 40
    """The seconds after which a worker stops a job's node that cannot reach another."""
    staging_bytes: _Amount | None = None
    """A hard bound on the checkpoints that wait for upload. By default it is what the disk holds."""
    copies_bytes: _Amount | None = None
    """A bound on the host's copies of its newest checkpoints. 0 turns them off. By default it is half the free disk."""
    direct_transfers: bool = True
    """`off` sends every blob through the server, also where this host can reach its S3 store."""
    worker_min_free_bytes: _Amount = 256 * limits.MIB
    """A worker takes no jobs while its disk has less than this free."""
    environments_dir: Path | None = None
    """Where a worker caches jobs' environments. By default it is `environments` in the worker's folder."""
    environments_bytes: _Amount = 50 * limits.GIB
    """How large that cache may grow. Environments that are in use are never evicted."""
    job: Path | None = None
    """The folder through which a job and its worker talk. The worker sets it."""
    gpus: int = 0
    """How many GPUs the job has. The worker sets it."""

    def __init__(self) -> None:
        try:
            super().__init__()
        except ValidationError as error:
            wrong = error.errors()[0]
            raise UsageError(f"EPOCHAL_{str(wrong['loc'][0]).upper()} is {wrong['input']!r}. {wrong['msg']}.") from None
