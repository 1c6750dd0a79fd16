"""Keeps secrets out of the text files among a job's outputs, and puts them back for its next attempt.

Scripts write their config and their log into their folder, and may read that config again.
"""

import hashlib
import os
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress

from epochal.internal import JobFolder, distinct_secrets, write_atomically
from epochal.protocol import limits
from epochal.protocol.secrets import MASK, mask_shapes
from epochal_worker.job import outputs

_TEXT_BYTES = 16 * limits.MIB
_LOGS = (".log", ".out", ".err")


def hide(job: JobFolder, values: Iterable[str]) -> None:
    named = {value: mark for mark, value in _by_name(job).items()}
    _rewrite(job, {value: named.get(value, _mark(value)) for value in distinct_secrets(values)}, mask_logs=True)


def reveal(job: JobFolder, values: Iterable[str]) -> None:
    marked = {_mark(value): value for value in reversed(distinct_secrets(values))}
    _rewrite(job, marked | _by_name(job), mask_logs=False)


def _by_name(job: JobFolder) -> dict[str, str]:
    """These marks stand for a name, so that the next attempt gets the value that the secret has by then."""
    named = job.named_secrets().items()
    stripped = {_mark(f"{name} stripped", 8): value.strip() for name, value in named}
    return stripped | {_mark(name, 8): value for name, value in named}


def _mark(text: str, digits: int = 4) -> str:
    """Four digits tell a job's few secrets apart, and say next to nothing about any."""
    return f"{MASK}{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:digits]}{MASK}"


def _rewrite(job: JobFolder, replacements: Mapping[str, str], mask_logs: bool) -> None:
    for path, status, is_saved in outputs.find(job, None, with_borrowed=True) if outputs.has_run(job) else ():
        if status and stat.S_ISREG(status.st_mode) and status.st_size <= _TEXT_BYTES and not is_saved:
            with suppress(OSError, UnicodeError), (file := job.code / path).open("rb") as stream:
                if b"\0" in (head := stream.read(8192)):
                    continue
                changed = text = (head + stream.read()).decode(errors="surrogateescape")
                for old, new in replacements.items():
                    changed = changed.replace(old, new)
                if mask_logs and path.endswith(_LOGS):
                    changed = mask_shapes(changed)
                if changed != text:
                    write_atomically(file, changed.encode(errors="surrogateescape"), sync=False)
                    file.chmod(stat.S_IMODE(status.st_mode))
                    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
