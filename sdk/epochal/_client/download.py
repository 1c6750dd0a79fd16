"""Verified downloads that continue where they were cut, in this process or the next."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from epochal._errors import ApiError, DamagedError, UnreachableError
from epochal._retrying import retrying
from epochal._transport import Transport
from epochal.protocol import limits
from epochal.protocol.files import HashedFileInfo

Advance = Callable[[int], object]
_TIMEOUT_SECONDS = 30


def has_content(path: Path, file: HashedFileInfo) -> bool:
    if not path.is_file() or path.stat().st_size != file.size:
        return False
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while data := stream.read(limits.MIB):
            digest.update(data)
    return digest.hexdigest() == file.sha256


def fetch(
    transport: Transport, address: str, file: HashedFileInfo, target: Path, advance: Advance = lambda _: None
) -> None:
    """`target` appears only once it is whole and its checksum is right."""
    if has_content(target, file):
        advance(file.size)
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name[:50]}.{file.sha256[:16]}.part")
    continued = partial.exists()
    sha256 = _complete(transport, address, file.size, partial, advance)
    if sha256 != file.sha256 and continued:  # What an earlier process left may be at fault.
        advance(-partial.stat().st_size)
        partial.unlink()
        sha256 = _complete(transport, address, file.size, partial, advance)
    if sha256 != file.sha256:
        partial.unlink()
        raise DamagedError(f"{file.path} is damaged: its SHA-256 is {sha256}, and should be {file.sha256}.")
    partial.replace(target)


def _complete(transport: Transport, address: str, size: int, partial: Path, advance: Advance) -> str:
    with partial.open("a+b") as out:
        out.seek(0)
        digest = hashlib.sha256()
        while data := out.read(limits.MIB):
            digest.update(data)
        advance(out.tell())

        def receive() -> bool:
            """Whether the reply came to its end. One that is cut after some bytes starts the timeout anew."""
            nonlocal digest
            data = b""
            try:
                with transport.stream("GET", address, headers={"Range": f"bytes={out.tell()}-"}) as reply:
                    if reply.status_code != 206:  # A proxy has dropped the range.
                        advance(-out.tell())
                        out.seek(0)
                        out.truncate()
                        digest = hashlib.sha256()
                    for data in reply.iter_bytes():
                        out.write(data)
                        digest.update(data)
                        advance(len(data))
            except UnreachableError:
                if not data:
                    raise
                return False
            except ApiError as error:
                if error.code in ("damaged", "pruned"):  # There is nothing to continue.
                    out.close()
                    partial.unlink()
                raise
            return True

        while out.tell() < size and not retrying(receive, max(_TIMEOUT_SECONDS, transport.patience)):
            pass
    return digest.hexdigest()
