"""The server's requests, as the process that records hears them."""

from contextlib import suppress

from epochal._job import JobFolder
from epochal._spool.sender import Sender


def take_save_request(sender: Sender | None, job: JobFolder | None) -> bool:
    """True once for each request. In a job the worker passes it on, since only the worker sends heartbeats."""
    if job is None:
        return bool(sender and sender.client.take_request("save"))
    with suppress(OSError):
        job.save.unlink()
        return True
    return False
