"""The files of one run folder. Whatever a record names, nothing outside that folder is opened."""

import os
from collections.abc import Iterator
from pathlib import Path

from epochal.importers.staging import quoted


class Folder:
    def __init__(self, log: Path) -> None:
        self._root = Path(os.path.realpath(log.parent))

    def file(self, name: object) -> Path:
        """A file under `files/`, by a record's name for it. Raises ValueError."""
        if not isinstance(name, str):
            raise ValueError("it names no file")
        return self._inside(self._root / "files" / name.replace("\\", "/"), name)

    def _inside(self, path: Path, name: str) -> Path:
        path = Path(os.path.realpath(path))
        if not path.is_relative_to(self._root / "files"):
            raise ValueError(f"{quoted(name)} leads out of the run's folder")
        if not os.path.isfile(path):  # noqa: PTH113
            raise ValueError(f"{quoted(name)} is not in the run's folder")
        return path

    def listing(self) -> Iterator[tuple[str, Path | None]]:
        """Each name under `files/`, with None for a link that leads elsewhere."""
        base = self._root / "files"
        if base.is_symlink():
            yield "files", None
            return
        for top, folders, names in os.walk(base):
            folders.sort()
            for path in (Path(top, name) for name in sorted([*names, *folders])):
                name = path.relative_to(base).as_posix()
                if path.is_symlink() or path.name not in folders:
                    try:
                        yield name, self._inside(path, name)
                    except ValueError:
                        yield name, None
