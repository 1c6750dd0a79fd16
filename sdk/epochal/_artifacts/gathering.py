"""Finds the files that an artifact is to hold, and hashes them."""

import os
import stat
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import NamedTuple

from epochal import _blobs, _config, _git, _globs, _home
from epochal._copies import Place
from epochal._errors import UsageError, checking_arguments
from epochal._notices import warn
from epochal._threads import Pool
from epochal.protocol import artifacts as wire
from epochal.protocol import limits
from epochal.protocol.files import ArtifactFileSpec, check_path
from epochal.protocol.secrets import mask_config

_is_private, _is_secret = _globs.matcher(_globs.PRIVATE), _globs.matcher(_git.SECRET_FILES)
_NAMED = 3
Locate = Callable[[Place], _blobs.FileRange]
"""Says where a blob is on this machine."""


@dataclass(frozen=True)
class Contents:
    files: list[ArtifactFileSpec]
    """In the order of their paths."""
    sources: dict[str, str]
    """By path, the file on this machine that each was read from."""

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def digest(self) -> str:
        return wire.digest((file.path, file.executable, (b.sha256 for b in file.blobs)) for file in self.files)

    def request(self, details: wire.ArtifactDetails, key: str) -> wire.DeclareArtifact:
        saved = datetime.now(timezone.utc)
        return wire.DeclareArtifact(
            **dict(details), key=key, file_count=len(self.files), digest=self.digest, saved=saved
        )

    @property
    def paths(self) -> Iterator[Path]:
        return map(Path, self.sources.values())

    def at_source(self, place: Place) -> _blobs.FileRange:
        return _blobs.FileRange(Path(self.sources[place.path]), place.offset, place.size)


def details(name: object, type: object, description: object, metadata: object, aliases: object) -> wire.ArtifactDetails:
    """`latest` is left out of the aliases, since every new version is that."""
    aliases = [aliases] if isinstance(aliases, str) else aliases or []
    if isinstance(aliases, list | tuple | set):
        aliases = [alias for alias in aliases if alias != "latest"]
    fields = {"name": name, "type": type, "description": description, "aliases": aliases}
    if not isinstance(metadata, Mapping | None):
        raise UsageError("metadata: give a dict.")
    with checking_arguments():
        return wire.ArtifactDetails.model_validate(fields | {"metadata": mask_config(_config.to_json(metadata))})


def gather(given: object, pool: Pool) -> Contents:
    """`given` is a file, a folder, or a mapping of paths in the artifact to either. Raises UsageError."""
    try:
        found = _Walk().all(given)
        described: dict[str, ArtifactFileSpec] = {}

        def describe(paths: list[str]) -> None:
            for path in paths:
                file = _blobs.describe(Path(found[path].file), path)
                described[path] = ArtifactFileSpec(**vars(file), executable=found[path].executable)

        pool.run_all(partial(describe, paths) for paths in _blobs.batches(found, lambda path: found[path].size))
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename}: {error.strerror}.") from None
    except ValueError as error:
        raise UsageError(f"{str(error).rstrip('.')}.") from None
    return Contents([described[path] for path in sorted(found)], {path: found[path].file for path in found})


class _Source(NamedTuple):
    file: str
    size: int
    executable: bool


def _source(file: str, status: os.stat_result) -> _Source:
    return _Source(file, status.st_size, bool(status.st_mode & stat.S_IXUSR))


class _Walk:
    """Links are followed, since what they point to is not on the machine that downloads."""

    def __init__(self) -> None:
        self._left_out: dict[str, list[str]] = {}
        self._own = {os.path.realpath(_home.home() / name) for name in ("", "spool")}

    def all(self, given: object) -> dict[str, _Source]:
        """By path in the artifact."""
        found: dict[str, _Source] = {}
        total = 0
        for inside, source in given.items() if isinstance(given, Mapping) else [("", given)]:
            for path, one in self._entry(inside, source):
                if found.setdefault(path, one).file != one.file:
                    raise ValueError(f"The path {path!r} is given twice")
                if len(found) > limits.ARTIFACT_FILES:
                    remedy = "Pack them into shards, such as tar or Parquet files"
                    raise ValueError(f"A version of an artifact has at most {limits.ARTIFACT_FILES:,} files. {remedy}")
                if (total := total + one.size) > limits.ARTIFACT_BYTES:
                    raise ValueError("A version of an artifact is at most 1 TiB")
        for folder in {path.rpartition("/")[0] for path in found}:
            while folder:
                if folder in found:
                    raise ValueError(f"{folder!r} would be both a file and a folder")
                folder = folder.rpartition("/")[0]
        for why, paths in self._left_out.items():
            more = f" and {len(paths) - _NAMED:,} more" * (len(paths) > _NAMED)
            warn(f"The artifact leaves out {', '.join(map(ascii, sorted(paths)[:_NAMED]))}{more}: {why}.")
        if not found:
            raise ValueError("There are no files in it")
        return found

    def _entry(self, inside: object, source: object) -> Iterator[tuple[str, _Source]]:
        if not isinstance(source, str | os.PathLike) or not isinstance(inside, str | os.PathLike) or source == "":
            raise ValueError("Give a file, a folder, or a dict of paths in the artifact to files and folders")
        path, status = Path(source).absolute(), Path(source).stat()
        name = Path(inside).as_posix()
        name = "" if name == "." else check_path(name)
        if stat.S_ISDIR(status.st_mode):
            yield from self._folder(str(path), name and f"{name}/", {(status.st_dev, status.st_ino)})
        elif stat.S_ISREG(status.st_mode):
            yield name or check_path(path.name), _source(str(path), status)
        else:
            raise ValueError(f"{path} is neither a file nor a folder")

    def _folder(self, folder: str, prefix: str, around: set[tuple[int, int]]) -> Iterator[tuple[str, _Source]]:
        with os.scandir(folder) as listing:
            entries = list(listing)
        for entry in entries:
            path = prefix + entry.name
            if entry.is_symlink() and not Path(entry).exists():
                self._leave(path, "these links point to nothing")
                continue
            suffix = "/" * entry.is_dir()
            names = [entry.name, *([Path(os.path.realpath(entry)).name] if entry.is_symlink() else [])]
            if any(_is_private(name + suffix) for name in names):
                if any(_is_secret(name) for name in names):
                    self._leave(path, "such files hold keys. To log one all the same, name it in a dict of paths")
                continue
            try:
                check_path(path)
            except ValueError:
                self._leave(path, "these names cannot be stored")
                continue
            status = entry.stat()
            if stat.S_ISREG(status.st_mode):
                yield path, _source(entry.path, status)
            elif not suffix:
                self._leave(path, "these are neither files nor folders")
            elif (identity := (status.st_dev, status.st_ino)) in around:
                self._leave(path, "these links point to a folder around them")
            elif os.path.realpath(entry) not in self._own:
                yield from self._folder(entry.path, f"{path}/", around | {identity})

    def _leave(self, path: str, why: str) -> None:
        self._left_out.setdefault(why, []).append(path)
