"""Downloading a run's files: a job's outputs, and the media that it logged."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import cast
from urllib.parse import urlencode

from epochal import _blobs
from epochal._client.download import Advance, fetch
from epochal._errors import EpochalError
from epochal._notices import warn
from epochal._retrying import retrying
from epochal._stalls.downloads import downloading
from epochal._threads import Pool
from epochal._transport import Transport, route
from epochal.protocol import files as wire
from epochal.protocol.files import HashedFileInfo, RunFile, check_path

_AT_ONCE = 200


def listed(transport: Transport, run_id: str, logged: bool = True) -> Iterator[RunFile]:
    return map(RunFile.model_validate, transport.items(route("runs", run_id, "files"), {"logged": logged}))


@downloading()
def download(
    transport: Transport, run_id: str, files: Iterable[RunFile], folder: Path, advance: Advance, for_job: bool = False
) -> None:
    """Nothing is written outside `folder`. Only a job gets back the links that lead out of it."""
    folder.mkdir(parents=True, exist_ok=True)
    root, rest, links = folder.resolve(), iter(files), []

    def path_of(file: RunFile) -> str:
        return file.own_path if for_job else file.path

    def get(file: RunFile) -> None:
        target = _place(root, path_of(file))
        address = route("runs", run_id, "files", *file.path.split("/"))
        fetch(transport, address, HashedFileInfo(path=file.path, size=file.size, sha256=file.sha256), target, advance)
        if file.executable:
            target.chmod(target.stat().st_mode | 0o100)
        os.utime(target, (file.modified.timestamp(),) * 2)  # Scripts find their newest checkpoint by it.

    with closing(Pool("download", _blobs.PARALLEL)) as pool:
        while some := list(islice(rest, _AT_ONCE)):
            for file in some if for_job else ():
                _make_way(root, file.own_path)
            links += [(path_of(file), file.link) for file in some if file.link]
            pool.run_all(partial(get, file) for file in some if not file.link)
    made = []
    for path, link in links:
        made.append(target := _place(root, path))
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        target.symlink_to(link)
    for target in () if for_job else [path for path in made if not Path(os.path.realpath(path)).is_relative_to(root)]:
        warn(f"Left out {target.relative_to(root)}, a link that leads out of the folder, to {target.readlink()}.")
        target.unlink()


def _make_way(root: Path, path: str) -> None:
    """The job had put a file or a link in the place of a folder of its code, or a folder in the place of a file."""
    for parent in reversed(PurePosixPath(check_path(path)).parents[:-1]):
        if (root / parent).is_symlink() or (root / parent).is_file():
            (root / parent).unlink()
    if (root / path).is_symlink():
        (root / path).unlink()
    elif (root / path).is_dir():
        shutil.rmtree(root / path)


def _place(root: Path, path: str) -> Path:
    target = root / check_path(path)
    if not Path(os.path.realpath(target.parent)).is_relative_to(root):
        raise EpochalError(f"Cannot write {path}: a link on its way leads out of {root}.")
    return target


class Media:
    """A text, an image, a video, a sound, a table or a file that a run logged. Get them from `RunHandle.media`."""

    def __init__(self, transport: Transport, info: wire.Media, index: int = 0) -> None:
        self._transport = transport
        self._info = info
        further = info.further_files[index - 1] if index else None
        self._file = further or info.file
        self.name: str = info.name
        """The name that it was logged under."""
        self.step: int = info.step
        """The step that it was logged at."""
        self.index: int = index
        """Its place in the list that it was logged in, or 0."""
        self.caption: str | None = (further or info).caption
        """Its caption, if it has one."""
        self.kind: wire.MediaKind = cast(wire.MediaKind, info.kind)
        """`text`, `image`, `video`, `audio`, `table` or `file`."""
        self._address = route("runs", info.run, "media", info.id, "content")
        self._address += f"?{urlencode({'path': further.path})}" if further else ""

    def __repr__(self) -> str:
        return f"<Media {self.kind} {self.name!r} at step {self.step}>"

    def read(self) -> bytes:
        """Return all its bytes. A text is UTF-8."""

        def once() -> bytes:
            with self._transport.stream("GET", self._address) as reply:
                return reply.read()

        return retrying(once, self._transport.patience)

    def download(self, directory: str | os.PathLike[str]) -> Path:
        """Write it to disk, verified.

        Args:
            directory: Where to write it.

        Returns:
            The file's path.

        Raises:
            DamagedError: It fails its checksum.
        """
        target = Path(directory, check_path(self._file.path))
        fetch(self._transport, self._address, self._file, target)
        return target
