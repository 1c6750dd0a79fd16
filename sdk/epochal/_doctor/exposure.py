"""Where a job could find its worker's token, outside the worker's own process."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from epochal import _home
from epochal._doctor.findings import Finding
from epochal._settings import Settings

_DISTINCT_CHARS = 12


def holds(text: str, token: str | None) -> bool:
    """A short token could be part of any text by chance."""
    return bool(token and (token in text if len(token) >= _DISTINCT_CHARS else token == text.strip()))


def token_files() -> list[Path]:
    """Those that this user's clients read. A pipe is empty once it has been read."""
    named = (Settings().token_file, _home.home() / "credentials.json")
    return [path.resolve() for path in named if path and os.path.isfile(path)]  # noqa: PTH113 (It never raises.)


def in_parents(token: str | None, uid: int) -> Iterator[str]:
    """Where that user can read it in the processes that started this one."""
    for parent in psutil.Process().parents():
        with suppress(psutil.Error):
            which = f"{parent.name()} (process {parent.pid})"
            if any(holds(word, token) for word in parent.cmdline()):
                yield f"the command line of {which}"
            elif parent.uids().effective == uid and any(holds(text, token) for text in parent.environ().values()):
                yield f"the variables of {which}"


def check(token: str | None) -> Finding:
    """For a worker that is started as this process was, and runs jobs as its own user."""
    remedy = "Where people share this host, have them run as another user."
    if sys.platform != "linux":
        return Finding("jobs", "skipped", "Only on Linux can a worker keep its token from its jobs.")
    if os.geteuid() == 0:
        return Finding("jobs", "warning", "Without --run-as, jobs are root and can read any token here.", remedy)
    if places := [*map(str, token_files()), *in_parents(token, os.geteuid())]:
        return Finding("jobs", "warning", f"Without --run-as, jobs can read a token in {', '.join(places)}.", remedy)
    return Finding("jobs", "ok", "Jobs here share their worker's user, but no file or process shows them its token.")
