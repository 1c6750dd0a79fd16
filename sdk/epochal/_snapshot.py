"""Unpacks a code snapshot, which anyone who may submit can have packed by hand.

It does not use `extractall`, whose filters are missing before Python 3.11.4. Files get the present time, because
snapshots carry none, and tools that write zip files refuse a date before 1980.
"""

import gzip
import os
import shutil
import tarfile
import zlib
from pathlib import Path

from epochal._errors import UsageError
from epochal._files import format_size
from epochal.protocol import limits

# Hard links are unpacked as copies, and the client counts each of them too.
_MOST_BYTES = limits.CODE_BYTES


def unpack(archive: Path, folder: Path) -> None:
    """A symbolic link may point anywhere, such as at a data set, but nothing is written outside `folder`."""
    root, total = folder.resolve(), 0
    try:
        with tarfile.open(archive, "r:gz") as tar:
            for entry in tar:
                target = Path(os.path.realpath(root / entry.name))  # It follows the links that earlier entries made.
                if not target.is_relative_to(root):
                    raise UsageError(f"The code snapshot's path {entry.name!r} leaves its folder.")
                if entry.isdir():
                    target.mkdir(parents=True, exist_ok=True)
                    continue
                target.parent.mkdir(parents=True, exist_ok=True)
                if entry.issym():
                    target.symlink_to(entry.linkname)
                    continue
                source = tar.getmember(entry.linkname) if entry.islnk() else entry
                if not source.isfile() or (content := tar.extractfile(source)) is None:
                    raise UsageError(f"The code snapshot's {entry.name!r} is not a file, a folder or a link.")
                if (total := total + source.size) > _MOST_BYTES:
                    raise UsageError(f"The code snapshot unpacks to {format_size(total)} or more, over its limit.")
                with content, target.open("wb") as file:
                    shutil.copyfileobj(content, file)
                target.chmod(0o755 if source.mode & 0o100 else 0o644)
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, KeyError) as error:
        raise UsageError(f"The code snapshot is not a sound gzipped tar file: {error}.") from None
