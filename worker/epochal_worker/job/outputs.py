"""A job's outputs on its host: the files that it has made or changed in its folder.

`preparing` stands in the job's folder until its code and its earlier outputs are in place. `unpacked.json` then has the
format's version, the stamp of each file of the code, and of each that is borrowed from another node's outputs.
"""

import json
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from epochal import EpochalError
from epochal.internal import (
    PRIVATE_GLOBS,
    JobFolder,
    Stamp,
    Transport,
    code_changed_since,
    download_run_files,
    glob_matcher,
    list_run_files,
    stamp_of,
    write_atomically,
)
from epochal.protocol.contents import holds_tensors, unnumbered
from epochal.protocol.files import RunFile
from epochal.protocol.runs import StartedRun
from epochal_worker.job import diverged, inputs

VERSION = 1
PREPARING = "preparing"
_CACHES = (
    ".cache/", ".locks/", ".pytest_cache/", ".mypy_cache/", ".ruff_cache/", ".triton/", ".nv/", "torchinductor_*/",
    "**/models--*/blobs/", "**/models--*/snapshots/", "**/models--*/refs/", "**/models--*/.no_exist/",
    "datasets--*/", "node_modules/", "site-packages/", "*.egg-info/", ".epochal-*", ".nfs[0-9a-f]*",
)  # fmt: skip
_CACHE_MARKS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
_is_private, _is_cache = glob_matcher(PRIVATE_GLOBS), glob_matcher(_CACHES)


class Found(NamedTuple):
    path: str
    status: os.stat_result | None
    """None for a folder that cannot be read."""
    is_saved: bool = False
    """It is in a checkpoint too."""


def put_back(transport: Transport, run: StartedRun, job: JobFolder, tick: Callable[[], None]) -> list[str]:
    """Call it once the code is unpacked. Returns the paths of those that are set aside, since they have diverged."""
    # Some file systems count in seconds, which would hide a change that comes at once.
    earlier = time.time() - 2
    stamps = {}
    for path, status, _ in _walk(job.code, ""):
        if status:
            os.utime(job.code / path, (earlier, earlier), follow_symlinks=False)
            stamps[path] = stamp_of((job.code / path).lstat())
    node, stored = job.node() or 0, []
    if run.attempt > 1:
        try:
            stored = for_node(list_run_files(transport, run.id, logged=False), node)
            stored = _unless_replaced(transport, run, job, stored, tick)
            download_run_files(transport, run.id, stored, job.code, lambda _: tick(), for_job=True)
        except EpochalError as error:
            if getattr(error, "code", None) != "damaged":
                raise
            raise EpochalError(f"{error} To go on without its outputs: epochal files {run.id} --delete") from None
    moved = diverged.set_aside(job.code, stored, run.diverged) if run.diverged else []
    stored = [file for file in stored if os.path.lexists(job.code / file.own_path)] if moved else stored
    borrowed = {file.own_path: stamp_of((job.code / file.own_path).lstat()) for file in stored if file.node != node}
    record = {"version": VERSION, "files": stamps, "borrowed": borrowed}
    write_atomically(job.path / "unpacked.json", json.dumps(record).encode())
    (job.path / PREPARING).unlink()
    return moved


def for_node(stored: Iterable[RunFile], node: int) -> list[RunFile]:
    """Those of all nodes. For one path it is the node's own, unless that is a copy of a model that has moved on.

    A node that was lost has stored nothing of its last attempt, and its ranks must not resume from an older step.
    """

    def lateness(file: RunFile) -> tuple[bool, bool, int, int]:
        return file.outdated, file.node != node, -(file.attempt or 0) if holds_tensors(file.path) else 0, file.node

    by_path = {file.own_path: file for file in sorted(stored, key=lateness, reverse=True)}
    chosen: dict[str, RunFile] = {}
    folders: set[str] = set()
    for path, file in sorted(by_path.items(), key=lambda item: (item[1].node != node, item[0])):
        parents = {str(parent) for parent in PurePosixPath(path).parents}
        if path not in folders and chosen.keys().isdisjoint(parents):  # One node's file may be another's folder.
            chosen[path] = file
            folders |= parents
    return list(chosen.values())


def _unless_replaced(
    transport: Transport, run: StartedRun, job: JobFolder, stored: Iterable[RunFile], tick: Callable[[], None]
) -> list[RunFile]:
    """A file that the job changed comes back as it left it, unless a resume has put new code or a new input there."""

    @cache
    def replaced(attempt: int | None) -> set[str]:
        of_code = code_changed_since(transport, run.id, attempt, job.path, lambda _: tick())
        return of_code | inputs.given_since(transport, run, attempt)

    def is_replaced(file: RunFile) -> bool:
        parents = [str(parent) for parent in PurePosixPath(file.own_path).parents[:-1]]
        in_its_way = [path for path in parents if (job.code / path).is_symlink() or (job.code / path).is_file()]
        in_its_way += [file.own_path] * os.path.lexists(job.code / file.own_path)
        return bool(in_its_way) and not replaced(file.attempt).isdisjoint(in_its_way)

    return [file for file in stored if not is_replaced(file)]


def has_run(job: JobFolder) -> bool:
    """Otherwise its folder says nothing about the run's outputs."""
    return job.code.is_dir() and not (job.path / PREPARING).exists()


def find(
    job: JobFolder, globs: Sequence[str] | None, may_resume: bool = False, with_borrowed: bool = False
) -> Iterator[Found]:
    unpacked = {}
    with suppress(FileNotFoundError):  # Release 0.1.0 wrote none, so there the code counts too.
        record = json.loads((job.path / "unpacked.json").read_bytes())
        if record["version"] != VERSION:
            raise EpochalError(f"{job.path} is from a newer Epochal.")
        unpacked = record["files"] | ({} if with_borrowed else record.get("borrowed", {}))
    is_wanted, root = glob_matcher(globs), job.code.resolve()
    names_cache = any(_is_cache(f"{glob.rstrip('/')}/") for glob in globs or ())
    checkpointed, downloaded = job.checkpointed(), job.downloaded()
    needed = _still_needed(job, checkpointed, may_resume)
    for path, status, _ in _walk(job.code, "", names_cache):
        if status is None:
            yield from [Found(path, None)] * (globs != [])
        elif downloaded.get(f"{root}/{path}") == stamp_of(status):
            continue
        elif is_wanted(path) and list(stamp_of(status)) != unpacked.get(path):
            is_saved = checkpointed.get(f"{root}/{path}") == stamp_of(status)
            if not is_saved or f"{root}/{path}" in needed:
                yield Found(path, status, is_saved)


def _still_needed(job: JobFolder, checkpointed: Mapping[str, Stamp], may_resume: bool) -> set[str]:
    """The saved files that a link points to, and the newest, if the script would look for them in its folder."""
    links = (path for path, status, _ in _walk(job.code, "") if status and stat.S_ISLNK(status.st_mode))
    targets = tuple(f"{os.path.realpath(job.code / path)}/" for path in links) if checkpointed else ()
    needed = {path for path in checkpointed if f"{path}/".startswith(targets)}
    if may_resume and not job.restores.exists():
        oldest_first = sorted(checkpointed, key=lambda path: checkpointed[path][1])
        needed.update({unnumbered(path): path for path in oldest_first}.values())
    return needed


def _walk(root: Path, folder: str, with_caches: bool = False) -> Iterator[Found]:
    try:
        with os.scandir(root / folder) as entries:
            for entry in entries:
                status = entry.stat(follow_symlinks=False)
                path = folder + entry.name + "/" * stat.S_ISDIR(status.st_mode)
                if _is_private(path) or (not with_caches and _is_cache(path)):
                    continue
                if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                    yield Found(path, status)
                elif path.endswith("/") and not any(os.path.lexists(root / path / mark) for mark in _CACHE_MARKS):
                    yield from _walk(root, path, with_caches)
    except OSError:
        yield Found(folder, None)
