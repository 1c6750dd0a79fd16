"""A version of an artifact, and downloading it."""

import glob
import hashlib
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, TypedDict, cast

from filelock import FileLock

from epochal import _blobs, _home, _lineage
from epochal._artifacts.gathering import Contents, Locate
from epochal._client import assembling, lineage, reading
from epochal._client.download import Advance
from epochal._copies import places
from epochal._errors import DamagedError, NotFoundError, UsageError
from epochal._job import JobFolder
from epochal._stalls.downloads import downloading
from epochal._transport import Transport, route
from epochal.protocol import artifacts as wire
from epochal.protocol.files import ArtifactFileSpec, BlobRef
from epochal.protocol.lineage import SetVersionAlias

if TYPE_CHECKING:
    from epochal._client.replies import ItemLineage

_FOLDER = "artifacts"
_IGNORED = "/*-*-????????/\n/.gitignore\n"


class ArtifactFile(TypedDict):
    """One of the files of an `Artifact`."""

    path: str
    size: int
    sha256: str


class Artifact:
    """One version of an artifact, from `Run.use_artifact`, `Client.artifact` or `LoggedArtifact.wait`."""

    def __init__(self, transport: Transport | None, info: wire.ArtifactVersion, ref: str | None = None) -> None:
        self._transport, self._info, self._ref = transport, info, ref
        self.id: str = info.id
        """Of this version."""
        self.project: str = info.project
        """The project that it belongs to."""
        self.name: str = info.name
        """The artifact's."""
        self.version: int | None = info.version if transport else None
        """Its number, counted from 0. None for one that this process has logged offline or disabled."""
        self.type: str | None = info.type
        """Such as `dataset` or `model`."""
        self.description: str | None = info.description
        """As it was logged."""
        self.metadata: dict[str, Any] = info.metadata
        """As it was logged."""
        self.digest: str = info.digest
        """It is the same for two versions that the SDK logged from the same files."""
        self.size: int = info.size
        """The bytes in all its files."""
        self.run: str | None = info.run
        """The id of the run that made it, if one did."""
        self.created: datetime = info.created
        """When the server took it."""
        self._address = route("projects", info.project, "artifacts", info.name, "versions", f"v{info.version}")

    def __repr__(self) -> str:
        return f"<Artifact {self.name}{f':v{self.version}' * (self.version is not None)}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Artifact) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    @property
    def aliases(self) -> list[str]:
        """Those that named it when it was fetched."""
        return list(self._info.aliases)

    @property
    def files(self) -> list[ArtifactFile]:
        """Its files, by path. Each call asks the server."""
        return [{"path": file.path, "size": file.size, "sha256": file.sha256} for file in self._list()]

    def download(
        self,
        directory: str | os.PathLike[str] | None = None,
        *,
        paths: str | Sequence[str] | None = None,
        progress: Advance | None = None,
    ) -> Path:
        """Write its files, verified. Those that are there and right are skipped. Many processes may call it at once.

        Args:
            directory: Where to write them. Other files there stay. By default it is a folder of this version's own,
                under `artifacts/`.
            paths: Take only these files and folders.
            progress: It is called with the size of each piece that arrives.

        Returns:
            The directory.

        Raises:
            CheckpointError: The files cannot be written, or are damaged (`DamagedError`).
            NotFoundError: One of `paths` is not in it.
            UsageError: A link in the directory would lead a file out of it.
        """
        folder = self._own_folder() if directory is None else Path(directory)
        with downloading():
            files = self._only(self._list(), [paths] if isinstance(paths, str) else paths)
            _refuse_links(folder, files)
            if self._transport:
                _blobs.expect(self._transport, self._address, files)
            get = reading.disk_first(self._on_disk(files, folder), self._fetch)
            with _taking_turns(folder):
                assembling.write(files, get, folder, progress or (lambda _: None))
            for file in files:
                if file.executable:
                    _make_executable(folder / file.path)
        if job := JobFolder.of_this_process():
            job.note_downloaded(folder / file.path for file in files)
        if self._transport:
            _lineage.note(_lineage.of_version(self._info, "download", self._ref), self._transport.url)
        return folder

    def alias(self, name: str) -> None:
        """Point one of the artifact's aliases at this version, which then cannot be deleted.

        Args:
            name: The alias, such as `production`.

        Raises:
            AuthError: The alias is protected, and the token is not an admin's.
        """
        name = name.removeprefix("@")
        address = route("projects", self.project, "artifacts", self.name, "aliases", name)
        self._server().call("PUT", address, SetVersionAlias(version=self._info.version))
        self._info = self._info.model_copy(update={"aliases": sorted({*self.aliases, name})})

    def lineage(self) -> "ItemLineage":
        """Return the runs, code and data that it was made from, and the runs that have used it."""
        return cast("ItemLineage", lineage.fetch(self._server(), route("projects", self.project, "lineage", self.id)))

    def delete(self, *, purge: bool = False) -> None:
        """Move this version to the trash. Its number is never used again.

        Args:
            purge: Delete it for good now.

        Raises:
            ConflictError: An alias names it, or a run that has not ended needs it.
        """
        self._server().call("DELETE", self._address, params={"purge": purge})

    def _server(self) -> Transport:
        if self._transport is None:
            raise UsageError(f"The artifact {self.name!r} is not on a server yet. Run `epochal sync` first.")
        return self._transport

    def _list(self) -> list[ArtifactFileSpec]:
        return list(map(ArtifactFileSpec.model_validate, self._server().items(f"{self._address}/files")))

    def _only(self, files: list[ArtifactFileSpec], paths: Sequence[str] | None) -> list[ArtifactFileSpec]:
        if paths is None:
            return files
        wanted = {str(PurePosixPath(path)) for path in paths}
        chosen = [(file, wanted.intersection([file.path, ".", *_folders(file.path)])) for file in files]
        if unknown := wanted.difference(*(matched for _, matched in chosen)):
            raise NotFoundError(f"The artifact {self.name!r} has no file or folder {min(unknown)!r}.", 404, "not_found")
        return [file for file, matched in chosen if matched]

    def _own_folder(self) -> Path:
        """With its digest in the name, it never holds the files of another version, project or server."""
        root = Path(_FOLDER).absolute()
        with suppress(OSError):  # The file keeps data out of code snapshots. A folder of the user's gets none.
            root.mkdir()
            (root / ".gitignore").write_text(_IGNORED)
            if job := JobFolder.of_this_process():
                job.note_downloaded([root / ".gitignore"])
        return root / f"{self.name}-{'local' if self.version is None else f'v{self.version}'}-{self.digest[:8]}"

    def _on_disk(self, files: Sequence[ArtifactFileSpec], folder: Path) -> reading.OnDisk:
        """Where the version that was downloaded last has the same paths. What is read there is checked."""
        with suppress(OSError, ValueError):
            others = set(Path(_FOLDER).absolute().glob(f"{glob.escape(self.name)}-v[0-9]*-*")) - {folder}
            return reading.in_folder(max(others, key=lambda other: other.stat().st_mtime), files)
        return {}

    def _fetch(self, wanted: reading.Wanted) -> None:
        blobs = [(BlobRef(sha256=place.sha256, size=place.size), buffer) for place, buffer in wanted]
        _blobs.fetch(self._server(), None, self._address, blobs)


class LocalArtifact(Artifact):
    """One that no server has: its blobs are in the spool, or where the script has them."""

    def __init__(
        self, details: wire.ArtifactDetails, contents: Contents, locate: Locate, project: str, run: str
    ) -> None:
        sizes = {"digest": contents.digest, "size": contents.size, "file_count": len(contents.files)}
        fields = details.model_dump() | sizes | {"id": sizes["digest"], "version": 0, "latest": True, "user": ""}
        fields |= {"project": project, "run": run, "created": datetime.now(timezone.utc)}
        super().__init__(None, wire.ArtifactVersion.model_validate(fields))
        self._contents, self._locate = contents, locate

    def _list(self) -> list[ArtifactFileSpec]:
        return self._contents.files

    def _on_disk(self, files: Sequence[ArtifactFileSpec], folder: Path) -> reading.OnDisk:
        return {place.sha256: ((at := self._locate(place)).path, at.offset) for place in places(files)}

    def _fetch(self, wanted: reading.Wanted) -> None:
        raise DamagedError(f"{wanted[0][0].path} of the artifact {self.name!r} has changed since it was logged.")


def parse(ref: object) -> wire.Reference:
    try:
        return wire.parse_reference(str(ref))
    except ValueError as error:
        raise UsageError(f"{error}.") from None


def find(transport: Transport, project: str, ref: str) -> Artifact:
    named, name, selector = parse(ref)
    reply = transport.call("GET", route("projects", named or project, "artifacts", name, "versions", selector))
    return Artifact(transport, wire.ArtifactVersion.model_validate(reply), ref)


def _folders(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def _make_executable(path: Path) -> None:
    """For whoever may read it. Some file systems have no such bit, and a file that was there may be another user's."""
    with suppress(OSError):
        if not (mode := path.stat().st_mode) & stat.S_IXUSR:
            path.chmod(mode | (mode & 0o444) >> 2)


def _refuse_links(folder: Path, files: Sequence[ArtifactFileSpec]) -> None:
    """A link in a file's own place is replaced, but one in a folder's place would be followed."""
    for inner in sorted({inner for file in files for inner in _folders(file.path)}):
        if (folder / inner).is_symlink():
            raise UsageError(
                f"{folder / inner} is a link, so files would land outside {folder}. Choose another folder."
            )


@contextmanager
def _taking_turns(folder: Path) -> Iterator[None]:
    """One process of a host downloads, and those that waited only check. It saves work, and nothing depends on it."""
    name = hashlib.sha256(os.fsencode(os.path.realpath(folder))).hexdigest()[:4]
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):
            _home.home().mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = FileLock(_home.home() / "locks" / f"download-{name}")
            try:
                stack.enter_context(lock.acquire(timeout=0))
            except TimeoutError:
                with lock:
                    pass
        yield
