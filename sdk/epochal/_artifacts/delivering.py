"""Delivers a spool's artifacts in the order in which they were logged."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from epochal import _blobs
from epochal._artifacts.declaring import Declaration
from epochal._artifacts.staging import Waiting
from epochal._errors import ApiError, SpoolError
from epochal._spool.staging import Staged
from epochal._transport import route

if TYPE_CHECKING:
    from epochal._spool.client import SpoolClient
    from epochal._spool.committing import Upload


def deliver(client: "SpoolClient", staged: Staged, upload: "Upload", fail: Callable[[str], None]) -> Iterator[None]:
    """In steps, so that a large one keeps no checkpoint waiting. After an error, begin anew."""
    meta, declaration, name = client.spool.meta, None, f"in {staged.folder}"

    def send(blobs: dict[str, _blobs.FileRange]) -> None:
        upload(staged, blobs, len(blobs))

    meta.project = meta.project or str(client.transport.call("GET", route("runs", meta.run))["project"])
    try:
        waiting = Waiting(staged)
        request, name = waiting.request, repr(waiting.request.name)
        request.run, request.attempt = meta.run, meta.attempt
        declaration = Declaration(client.transport, meta.project, request)
        for declared in declaration.steps(waiting.contents.files, waiting.locate, send):
            if declared and declared.version:
                client.logged[staged.key] = declared.version
                for warning in declared.warnings:
                    client.notices.warn(warning)
            else:
                yield
    except (ApiError, OSError, ValueError) as error:
        is_lost = isinstance(error, FileNotFoundError | NotADirectoryError | IsADirectoryError | ValueError)
        if not is_lost and not (isinstance(error, ApiError) and error.code in ("invalid", "too_large")):
            raise
        message = f"The artifact {name} is lost: its files were damaged on this machine, or refused. {error}"
        client.logged[staged.key] = SpoolError(message)
        fail(message)
        if declaration:
            declaration.abandon()
    staged.remove()
