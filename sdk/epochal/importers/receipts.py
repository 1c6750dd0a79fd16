"""Remembers what an import did, so that the next need not read a source that has not changed.

A receipt is a JSON file in `imports/` of the client's folder. It is only a cache: one that is missing, damaged or from
another release costs the time to compare the source with the server, and nothing else.
"""

import hashlib
import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from epochal import ApiError, _home
from epochal._files import write_atomically
from epochal._transport import Transport
from epochal.importers import comparing, sending
from epochal.importers.report import Sent
from epochal.protocol import RELEASE
from epochal.protocol.runs import Run

_READERS = 2
"""Raise it when the readers take more from a log, so that what was imported before is read again."""


class Receipt(BaseModel):
    version: Literal[1] = 1
    fingerprint: str
    runs: list[tuple[Sent, str]] = []
    """Each with the state in which the import left it."""
    notes: list[str] = []
    files_current: bool = False
    """Whether the files that the run has are known to equal the source's."""

    def add(self, sent: Sent, run: Run) -> None:
        self.runs.append((sent, _state(run)))


def fingerprint(*facts: object) -> str:
    return hashlib.sha256(json.dumps([RELEASE, _READERS, facts], sort_keys=True).encode()).hexdigest()


def load(transport: Transport, project: str, origin: str, fingerprint: str) -> Receipt | None:
    """The last import's, with nothing counted as new, if neither the source nor its runs have changed since."""
    try:
        receipt = Receipt.model_validate_json(_path(transport, project, origin).read_bytes())
    except (OSError, ValueError):
        return None
    if receipt.fingerprint != fingerprint:
        return None
    for index, (sent, state) in enumerate(receipt.runs):
        try:
            run = sending.find(transport, sent.id)
        except ApiError:
            return None
        if run is None or _state(run) != state:
            return None
        receipt.runs[index] = replace(sent, name=run.name, new=0, new_files=0, new_histograms=0, replaced=False), state
    return receipt


def save(transport: Transport, project: str, origin: str, receipt: Receipt) -> None:
    path = _path(transport, project, origin)
    with suppress(OSError, ValueError):
        _home.home().mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, receipt.model_dump_json().encode(), sync=False)


def _state(run: Run) -> str:
    return fingerprint(run.project, run.status, run.created.timestamp(), comparing.progress(run))


def _path(transport: Transport, project: str, origin: str) -> Path:
    name = hashlib.sha256(json.dumps([transport.url, project, origin]).encode()).hexdigest()[:32]
    return _home.home() / "imports" / f"{name}.json"
