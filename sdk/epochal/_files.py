"""Small file operations that must survive a crash."""

import os
import secrets
import shutil
from pathlib import Path

from epochal.protocol import limits


def write_atomically(path: Path, data: bytes, *, sync: bool = True) -> None:
    """Afterwards, or after a crash, the file is whole: old or new. Only its owner can read it."""
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with os.fdopen(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def sync_file(path: Path) -> None:
    """Make a file that has been written and closed survive a power cut."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def format_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.0f} {unit}" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def free_bytes(folder: Path) -> int:
    """What checkpoints may take of its disk."""
    disk = shutil.disk_usage(folder)
    return disk.free - min(limits.GIB, disk.total // 10)
