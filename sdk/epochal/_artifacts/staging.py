"""An artifact that waits in a spool, under `artifacts/KEY/`.

`files/` has packs, which hold the blobs that the server lacked, and `index.json` says where each blob lies in them.
`manifest.json` has the request, and `files.jsonl` the files. `declared` appears last. A pack never changes, so
artifacts that wait together share theirs by hard links.
"""

import glob
import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from epochal import _blobs
from epochal._artifacts.gathering import Contents
from epochal._blobs.contents import read
from epochal._copies import Place
from epochal._errors import SpoolError
from epochal._files import sync_file, write_atomically
from epochal._spool import spool
from epochal._spool.staging import Staged, Staging
from epochal._threads import Pool
from epochal.protocol import artifacts as wire
from epochal.protocol.files import ArtifactFileSpec

Index = dict[str, tuple[str, int]]
"""By SHA-256, a blob's pack and its offset there."""
_BLOBS_A_PACK = 4096


def borrow(staged: Staged, home: Path, wanted: Iterable[str]) -> Index:
    """Link to the packs of other artifacts under `home` that have these blobs."""
    index: Index = {}
    left = set(wanted)
    staged.files.mkdir(parents=True, exist_ok=True)
    # Unlike `Path.glob`, this does not mind that another process removes a folder meanwhile.
    for name in sorted(glob.glob("spool/*/*/artifacts/*/index.json", root_dir=home), reverse=True)[:20]:  # noqa: PTH207
        other, linked = Staged((home / name).parent), set()
        with suppress(OSError, ValueError):
            for sha256, (pack, offset) in _index(other).items() if left else ():
                if sha256 in left:
                    if pack not in linked and not (staged.files / pack).exists():
                        os.link(other.files / pack, staged.files / pack)
                    linked.add(pack)
                    index[sha256] = pack, offset
                    left.remove(sha256)
    return index


def pack(staged: Staged, contents: Contents, blobs: Iterable[Place], pool: Pool) -> Index:
    """Copy these blobs, durably. Raises ValueError if a file is no longer what was hashed."""
    index: Index = {}

    def write(name: str, some: list[Place]) -> None:
        with (staged.files / name).open("wb") as out:
            for place in some:
                index[place.sha256], hashed = (name, out.tell()), hashlib.sha256()
                for data in read(contents.at_source(place)):
                    hashed.update(data)
                    out.write(data)
                if hashed.hexdigest() != place.sha256:
                    raise ValueError(f"{contents.sources[place.path]} changed while it was being logged")
            out.flush()
            os.fsync(out.fileno())

    packs = _blobs.batches(blobs, lambda place: place.size, most=_BLOBS_A_PACK)
    pool.run_all(partial(write, f"{staged.key}-{number}", some) for number, some in enumerate(packs))
    return index


def seal(staged: Staged, request: wire.DeclareArtifact, contents: Contents, index: Index) -> None:
    manifest = {"request": request.model_dump(mode="json"), "sources": contents.sources}
    with (staged.folder / "files.jsonl").open("w", encoding="utf-8") as out:
        out.writelines(f"{file.model_dump_json()}\n" for file in contents.files)
    sync_file(staged.folder / "files.jsonl")
    write_atomically(staged.folder / "index.json", json.dumps(index).encode())
    write_atomically(staged.folder / "manifest.json", json.dumps(manifest).encode())
    write_atomically(staged.folder / "declared", b"")


def _index(staged: Staged) -> Index:
    index: Index = json.loads((staged.folder / "index.json").read_bytes())
    return index


def is_waiting(home: Path, run: str, attempt: int | None, name: str) -> bool:
    """Whether a spool of this attempt under `home` has yet to deliver an artifact of that name."""
    for folder in spool.folders(home, run):
        with suppress(OSError, ValueError, SpoolError):  # It may be delivered, and removed, at any moment.
            for staged in Staging(folder / "artifacts").declared():
                with suppress(FileNotFoundError), (staged.folder / "manifest.json").open("rb") as manifest:
                    if json.load(manifest)["request"]["name"] == name and spool.read_meta(folder).attempt == attempt:
                        return True
    return False


class Waiting:
    """One that is sealed. Reading it raises OSError or ValueError if it is damaged."""

    def __init__(self, staged: Staged) -> None:
        manifest = json.loads((staged.folder / "manifest.json").read_bytes())
        self.request = wire.DeclareArtifact.model_validate(manifest["request"])
        with (staged.folder / "files.jsonl").open("rb") as lines:
            self.contents = Contents(list(map(ArtifactFileSpec.model_validate_json, lines)), manifest["sources"])
        if self.contents.digest != self.request.digest:
            raise ValueError("Its list of files is not the one that was written.")
        self._folder, self._index = staged.files, _index(staged)

    def locate(self, place: Place) -> _blobs.FileRange:
        """A blob that was not copied may still be where it was read. Whoever takes it checks that."""
        if place.sha256 not in self._index:
            return self.contents.at_source(place)
        name, offset = self._index[place.sha256]
        return _blobs.FileRange(self._folder / name, offset, place.size)
