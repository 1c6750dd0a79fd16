"""`wandb.Artifact`: a draft that gathers files, and then the version that it has become."""

import copy
import csv
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import IO, Any

from typing_extensions import Self

import epochal
from epochal.integrations.wandb._lacking import Lacking, ignore, ignore_arguments, refuse
from epochal.integrations.wandb._media import Html, Media
from epochal.integrations.wandb._table import Table
from epochal.integrations.wandb._values import plain


class Artifact(Lacking):
    """Files under a name. `log_artifact` makes a version of them, and `use_artifact` gives one back."""

    def __init__(
        self,
        name: str,
        type: str,
        description: str | None = None,
        metadata: dict[str, Any] | None = None,
        **lacking: Any,
    ) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_.-]+", name):
            raise epochal.UsageError(f"An artifact's name has letters, digits, _, - and ., and {name!r} has more.")
        if lacking.get("incremental"):
            refuse("wandb.Artifact(incremental=True)", "Add all its files: those that have not changed are not sent.")
        ignore_arguments("wandb.Artifact", lacking)
        self.type, self.description, self.metadata = type, description, dict(metadata or {})
        self._name = name
        self._named: set[str] = set()
        """Files that were added one by one. The SDK would leave a private one out of a folder."""
        self._staging: tempfile.TemporaryDirectory[str] | None = None
        self._logged: epochal.LoggedArtifact | None = None
        self._version: epochal.Artifact | None = None
        self._is_draft = True
        self._about = copy.deepcopy(self.metadata), description
        """As it was logged."""

    @classmethod
    def _of(cls, version: "epochal.Artifact") -> Self:
        artifact = cls(version.name, version.type or "unspecified", version.description, version.metadata)
        artifact._version, artifact._is_draft = version, False
        return artifact

    def _log(self, run: "epochal.Writer", aliases: Sequence[str], source: Path | None = None) -> None:
        if not self._is_draft:
            self._give(aliases)
            return
        if "references" in self.metadata and not source and not any(self._folder().iterdir()):
            self._place("references.json").write_text(json.dumps(plain(self.metadata["references"])))
        files = source or {"": self._folder(), **{name: self._folder() / name for name in self._named}}
        about: dict[str, Any] = {"type": self.type, "description": self.description, "metadata": plain(self.metadata)}
        self._logged = run.log_artifact(self._name, files, aliases=aliases, **about)
        self._is_draft, self._about = False, (copy.deepcopy(self.metadata), self.description)

    def _folder(self) -> Path:
        """Where the draft's files wait. It is not in /tmp, which may be small or in memory."""
        if not self._is_draft:
            raise epochal.UsageError(f"The artifact {self._name} has been logged. Make a new wandb.Artifact.")
        if self._staging is None:
            _home().mkdir(mode=0o700, parents=True, exist_ok=True)
            self._staging = tempfile.TemporaryDirectory(prefix="artifact-", dir=_home())
        return Path(self._staging.name)

    def _release(self) -> None:
        if self._staging:
            self._staging.cleanup()

    def _place(self, name: object, is_named: bool = True) -> Path:
        inner = PurePosixPath(str(name))
        if inner.is_absolute() or ".." in inner.parts or not inner.parts:
            raise epochal.UsageError(f"{str(name)!r} is not a path inside an artifact.")
        (path := self._folder() / inner).parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # It may be a link to the script's own file.
        if is_named:
            self._named.add(str(inner))
        return path

    def add_file(
        self,
        local_path: str | os.PathLike[str],
        name: str | None = None,
        is_tmp: bool | None = False,
        skip_cache: bool | None = False,
        policy: str | None = "mutable",
        overwrite: bool = False,
    ) -> None:
        """Add a copy of a file. With `policy="immutable"` it is read only when the artifact is logged."""
        if not (source := Path(local_path).absolute()).is_file():
            raise epochal.UsageError(f"Cannot add {local_path} to the artifact {self._name}: it is not a file.")
        _take(source, self._place(name or source.name), policy)

    def add_dir(
        self,
        local_path: str | os.PathLike[str],
        name: str | None = None,
        skip_cache: bool | None = False,
        policy: str | None = "mutable",
        merge: bool = False,
    ) -> None:
        """Add the files under a folder, as `add_file` does."""
        if not Path(local_path).is_dir():
            raise epochal.UsageError(f"Cannot add {local_path} to the artifact {self._name}: it is not a folder.")
        for path in list(_files_under(Path(local_path).absolute(), {_home().resolve()})):
            inner = Path(name or "", path.relative_to(Path(local_path).absolute()))
            _take(path, self._place(inner, is_named=False), policy)

    @contextmanager
    def new_file(self, name: str, mode: str = "x", encoding: str | None = None, policy: str = "") -> Iterator[IO[Any]]:
        """Open a new file in the artifact."""
        with self._place(name).open(mode, encoding=encoding) as file:
            yield file

    def add_reference(self, uri: str, name: str | None = None, **_: Any) -> None:
        """Note the address in the metadata. Nothing checks or downloads what is there."""
        ignore("Artifact.add_reference", "The address is noted in the artifact's metadata, and its files are not.")
        self.metadata.setdefault("references", {})[name or uri] = uri

    def add(self, obj: Media, name: str, overwrite: bool = False) -> None:
        """Add a table as `NAME.csv`, or HTML as `NAME.html`."""
        if isinstance(obj, Html):
            self._place(f"{name}.html").write_text(obj.html, encoding="utf-8")
        elif isinstance(obj, Table):
            if any(isinstance(cell, Media) for row in obj.data for cell in row):
                ignore("media in an artifact's table", "Their cells are empty. Log the table to the run to keep them.")
            rows = [[None if isinstance(cell, Media) else plain(cell) for cell in row] for row in obj.data]
            with self._place(f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows([obj.columns, *rows])
        else:
            ignore(f"Artifact.add of a {type(obj).__name__}", "It is left out. Write it to a file, and add that.")

    def __setitem__(self, name: str, item: Media) -> None:
        self.add(item, name)

    def remove(self, item: str | os.PathLike[str]) -> None:
        """Take a file or a folder out of the draft."""
        if not (path := self._folder() / item).exists() or ".." in path.parts or Path(item).is_absolute():
            raise FileNotFoundError(f"The artifact {self._name} has no {item}.")
        shutil.rmtree(path) if path.is_dir() else path.unlink()
        self._named = {name for name in self._named if not Path(name).is_relative_to(item)}

    def is_draft(self) -> bool:
        """Return whether it is yet to be logged."""
        return self._is_draft

    def save(self, project: str | None = None) -> None:
        """Log a draft to the current run, or give a version the aliases that were added to its list."""
        from epochal.integrations import wandb

        if project:
            refuse("Artifact.save(project=...)", "An artifact is in the project of the run that logs it.")
        if self._is_draft:
            wandb.log_artifact(self)
            return
        stored = self._stored()
        if set(stored.aliases) - set(self.aliases) or (self.metadata, self.description) != self._about:
            ignore("Artifact.save of other changes than new aliases", "A version stays as it was logged.")
        self._give([alias for alias in self.aliases if alias not in stored.aliases])

    def _give(self, aliases: Sequence[str]) -> None:
        for alias in aliases:
            if alias != "latest" and self._stored().version is not None:
                self._stored().alias(alias)

    def wait(self, timeout: float | None = None) -> Self:
        """Wait until the server has it. A run that has no server waits for nothing."""
        if self._is_draft:
            raise epochal.UsageError(f"The artifact {self._name} has not been logged. Call log_artifact first.")
        if self._version is None and self._logged:
            self._version = self._logged.wait(timeout)
        return self

    def _stored(self) -> "epochal.Artifact":
        version = self.wait()._version
        assert version is not None
        return version

    @property
    def name(self) -> str:
        """With its version, once that is known."""
        return f"{self._name}:{self.version}" if self._version else self._name

    @property
    def version(self) -> str:
        """Such as `v3`, or `latest` where no server has numbered it."""
        return "latest" if (number := self._stored().version) is None else f"v{number}"

    @property
    def qualified_name(self) -> str:
        """What `use_artifact` finds it by, from any project."""
        return f"{self.project}/{self._name}:{self.version}"

    @cached_property
    def aliases(self) -> list[str]:
        """`save` sets those that are added to it."""
        return self._stored().aliases

    id = property(lambda self: self._version and self._version.id)
    project = property(lambda self: self._stored().project)
    digest = property(lambda self: self._stored().digest)
    size = property(lambda self: self._stored().size)
    file_count = property(lambda self: len(self._stored().files))

    def files(self) -> list[SimpleNamespace]:
        """Return the `name` and the `size` of each file."""
        return [SimpleNamespace(name=file["path"], size=file["size"]) for file in self._stored().files]

    def download(self, root: str | os.PathLike[str] | None = None, *, path_prefix: str = "", **lacking: Any) -> str:
        """Write its files to `root`, by default `artifacts/NAME:VERSION`, and return that folder."""
        ignore_arguments("Artifact.download", lacking)
        chosen = [file.name for file in self.files() if file.name.startswith(str(path_prefix))]
        return str(self._stored().download(self._root(root), paths=chosen if path_prefix else None))

    def _root(self, root: str | os.PathLike[str] | None) -> Path:
        default = Path(os.environ.get("WANDB_ARTIFACT_DIR") or "artifacts", f"{self._name}:{self.version}")
        return Path(root or default).absolute()

    def file(self, root: str | os.PathLike[str] | None = None) -> str:
        """Download its only file, and return that file's path."""
        if len(files := self.files()) != 1:
            raise epochal.UsageError(f"The artifact {self.name} has {len(files)} files. Use download or get_entry.")
        return str(self.get_entry(files[0].name).download(root))

    def get_entry(self, name: str | os.PathLike[str]) -> SimpleNamespace:
        """Return one file, whose `download(root=None)` gives its path."""
        path = os.fspath(name)
        if path not in [file.name for file in self.files()]:
            raise KeyError(f"The artifact {self.name} has no file {path!r}.")

        def download(root: str | os.PathLike[str] | None = None) -> str:
            return str(self._stored().download(self._root(root), paths=[path]) / path)

        return SimpleNamespace(path=path, download=download)

    get_path = get_entry

    def __repr__(self) -> str:
        return f"<Artifact {self.name}>"


def log_path(
    run: "epochal.Writer", path: str | os.PathLike[str], name: str | None, type: str | None, aliases: Sequence[str]
) -> Artifact:
    """It is logged at once, so it needs no copy."""
    own = re.sub(r"[^A-Za-z0-9_.-]", "-", Path(path).absolute().name)
    artifact = Artifact(name or f"run-{run.id}-{own}"[:128], type or "unspecified")
    if is_reference := "://" in str(path):
        artifact.add_reference(str(path))
    artifact._log(run, aliases, None if is_reference else Path(path))
    return artifact


def _home() -> Path:
    return epochal.Settings().home.expanduser()


def _take(source: Path, place: Path, policy: str | None) -> None:
    if policy == "immutable":
        place.symlink_to(source)
    else:
        shutil.copyfile(source, place)
        place.chmod(place.stat().st_mode | source.stat().st_mode & 0o100)


def _files_under(folder: Path, barred: set[Path]) -> Iterator[Path]:
    """Links are followed, but not into `barred`: the SDK's own folder, and those that this one is in."""
    for path in folder.iterdir():
        if path.is_file():
            yield path
        elif path.is_dir() and path.resolve() not in barred | {folder.resolve()}:
            yield from _files_under(path, barred | {folder.resolve()})
