"""Stores an ended attempt's outputs on its run, a part at a time, so that memory does not grow with them."""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import Any

from epochal import ApiError, AuthError, EpochalError, UnreachableError
from epochal.internal import (
    PARALLEL_TRANSFERS,
    JobFolder,
    Pool,
    describe_file,
    format_size,
    route,
    upload_blobs,
)
from epochal.protocol import limits
from epochal.protocol.files import CommitOutputs, Declared, DeclareOutputs, OutputSpec, check_path
from epochal.protocol.runs import StartedRun
from epochal_worker.job import outputs
from epochal_worker.job.host import Host, give_up_if
from epochal_worker.job.outputs import Found


def store(host: Host, run: StartedRun, job: JobFolder, may_resume: bool) -> str | None:
    """Returns why some of them are only here, if so."""
    if not outputs.has_run(job):
        return None
    globs = run.job.outputs if run.job else None
    count = size = 0
    try:
        for found in outputs.find(job, globs, may_resume):
            count, size = count + 1, size + (found.status.st_size if found.status and not found.is_saved else 0)
        bound = limits.OUTPUT_BYTES if globs is None else limits.CHECKPOINT_BYTES
        if count > limits.OUTPUT_FILES or size > bound:
            return (
                f"They are {count:,} files of {format_size(size)}, and the most is {limits.OUTPUT_FILES:,} files of"
                f" {format_size(bound)}. --outputs says what to keep, up to {format_size(limits.CHECKPOINT_BYTES)}."
            )
        if not count and run.attempt == 1:
            return None
        refused: list[str] = []
        with closing(Pool("outputs", PARALLEL_TRANSFERS)) as pool:
            described = _parts(host, job, outputs.find(job, globs, may_resume), refused)
            parts = [host.persist(partial(_send, host, run, job, pool, part)) for part in described]
        request = CommitOutputs(attempt=run.attempt, node=job.node() or 0, parts=parts)
        host.persist(lambda: host.transport.call("PUT", route("runs", run.id, "outputs"), request, timeout=600))
    except (UnreachableError, AuthError):
        raise
    except (EpochalError, OSError, ValueError) as error:
        return f"{str(error).rstrip('.')}." if count or not isinstance(error, ApiError) else None
    if not refused:
        return None
    return f"{len(refused)} could not be read, or have names that cannot be stored, such as {refused[0]!a}."


def _parts(host: Host, job: JobFolder, found: Iterable[Found], refused: list[str]) -> Iterator[list[OutputSpec]]:
    part: list[OutputSpec] = []
    for path, status, _ in found:
        give_up_if(host.hurrying)
        try:
            part.append(_describe(job.code, check_path(path), status or (job.code / path).lstat()))
        except (OSError, ValueError):
            refused.append(path)
        if len(part) == limits.OUTPUTS_A_PART or sum(file.size for file in part) >= limits.GIB:
            yield part
            part = []
    yield from [part] * bool(part)


def _describe(root: Path, name: str, status: os.stat_result) -> OutputSpec:
    path = root / name
    fields: dict[str, Any] = {
        "modified": datetime.fromtimestamp(min(max(status.st_mtime, 0), limits.TIME_MAGNITUDE), timezone.utc)
    }
    if not stat.S_ISLNK(status.st_mode):
        return OutputSpec(**dict(describe_file(path, name)), executable=bool(status.st_mode & 0o100), **fields)
    link = path.readlink()
    for folder in (root, root.resolve()):  # The next attempt has another folder.
        if link.is_relative_to(folder):
            link = Path(os.path.relpath(link, (folder / name).parent))
    return OutputSpec(path=name, size=0, sha256=hashlib.sha256().hexdigest(), blobs=[], link=str(link), **fields)


def _send(host: Host, run: StartedRun, job: JobFolder, pool: Pool, part: list[OutputSpec]) -> str:
    request = DeclareOutputs(attempt=run.attempt, node=job.node() or 0, files=part)
    declared = Declared.model_validate(host.transport.call("POST", route("runs", run.id, "outputs"), request))
    upload_blobs(
        host.transport, pool, run.project, job.code, part, declared.missing, lambda _: give_up_if(host.hurrying)
    )
    return declared.id
