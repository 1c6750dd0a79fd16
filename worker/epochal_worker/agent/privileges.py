"""What the kernel lets the worker's jobs see of it, and what they inherit from it."""

import ctypes
import os
import re
import sys
from pathlib import Path

from epochal_worker.job.preparing import shareable_environment

_PR_SET_DUMPABLE = 4
_CAPABILITIES_VERSION = 0x20080522
_TO_CHANGE_USER = {"CAP_CHOWN": 0, "CAP_SETGID": 6, "CAP_SETUID": 7}

_libc = ctypes.CDLL(None, use_errno=True)


def hide_process() -> None:
    """Only root can then trace it, or read its memory, variables and descriptors. A program that it starts is open."""
    if sys.platform == "linux":
        _check(_libc.prctl(_PR_SET_DUMPABLE, *map(ctypes.c_ulong, (0, 0, 0, 0))))


def forget_credentials(token: str | None) -> None:
    """No child inherits them. Unsetting alone would leave them where /proc and `ps` look."""
    _libc.getenv.restype = ctypes.c_void_p
    for name in os.environ.keys() - shareable_environment(token).keys():
        if address := _libc.getenv(os.fsencode(name)):
            ctypes.memset(address, 0, len(ctypes.string_at(address)))
        del os.environ[name]


def bequeath_no_capabilities() -> None:
    """Ambient ones would outlast a change of user. It holds for this thread and those that it starts."""
    if sys.platform == "linux":
        header, sets = (ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION, 0), (ctypes.c_uint32 * 6)()
        _check(_libc.capget(header, sets))
        if sets[2] or sets[5]:
            sets[2] = sets[5] = 0  # The inheritable set, which bounds the ambient one.
            _check(_libc.capset(header, sets))


def missing_to_change_user() -> list[str]:
    return [name for name, bit in _TO_CHANGE_USER.items() if not capabilities() >> bit & 1]


def capabilities() -> int:
    found = re.search(r"^CapEff:\s*(\w+)", Path("/proc/self/status").read_text(), re.MULTILINE)
    return int(found[1], 16) if found else 0


def _check(result: int) -> None:
    if result:
        raise OSError(number := ctypes.get_errno(), f"The worker cannot shield itself from jobs: {os.strerror(number)}")
