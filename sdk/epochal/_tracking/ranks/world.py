"""Which rank this process is, by its launcher's variables."""

import os
import socket
from dataclasses import dataclass

from epochal._errors import UsageError
from epochal._job import JobFolder
from epochal._spool.lock import machine

_TAKEN_BY = "EPOCHAL_RANK_PROCESS"


@dataclass(frozen=True)
class World:
    rank: int
    size: int
    master: str
    """The host of rank 0."""
    is_one_host: bool

    @property
    def has_several_disks(self) -> bool:
        """Two workers on one host meet on loopback, and still have a folder each."""
        job = JobFolder.of_this_process()
        return not self.is_one_host or bool(job and job.node() is not None)


def is_one_of_several(given_rank: int | None, given_size: int | None) -> bool:
    """Whether a launcher or the script has numbered the processes, so that the script can tell which should record."""
    size = os.environ.get("WORLD_SIZE", "") if given_size is None else str(given_size)
    return (given_rank is not None or "RANK" in os.environ) and size not in ("", "1")


def host_name() -> str:
    """Hosts may share a name, as containers do, and a job's folder has the same path on each."""
    job = JobFolder.of_this_process()
    return f"{socket.gethostname()} {machine()} {job and job.node()}"


def take(given_rank: int | None, given_size: int | None) -> World | None:
    """None for a process that is alone. So is the child of a rank, though it inherits the variables."""
    rank = os.environ.get("RANK", "") if given_rank is None else str(given_rank)
    size = os.environ.get("WORLD_SIZE", "") if given_size is None else str(given_size)
    if not rank or size in ("", "1"):
        return None
    if not (rank.isdecimal() and size.isdecimal() and int(rank) < int(size)):
        raise UsageError(
            f"RANK is {rank!r} and WORLD_SIZE is {size!r}, but a rank is a number from 0 to below the world size."
            " Correct or unset them, or pass distributed=False."
        )
    taken_rank, _, pid = os.environ.get(_TAKEN_BY, "").partition(":")
    if taken_rank == rank and pid != str(os.getpid()):
        return None
    os.environ[_TAKEN_BY] = f"{rank}:{os.getpid()}"
    master = os.environ.get("MASTER_ADDR") or "localhost"
    local = os.environ.get("LOCAL_WORLD_SIZE")
    is_one_host = local == size if local else master in ("localhost", "127.0.0.1", "::1")
    return World(int(rank), int(size), master, is_one_host)
