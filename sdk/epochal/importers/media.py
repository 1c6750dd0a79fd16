"""Gives an imported run the media and the files that it lacks.

Media belong to the import's attempts, as points do, and their keys say what they hold. Saved files are a side writer's,
so a run keeps them when it is imported anew, and one that has changed comes at the next step of its name.
"""

import hashlib
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path, PurePosixPath

from pydantic import ValidationError

from epochal import _blobs, _masking
from epochal._files import format_size
from epochal._spool.staging import LoggedFile, describe_media
from epochal._threads import Pool
from epochal._tracking import images, media_lists, sounds, videos
from epochal._transport import Transport, route
from epochal.importers.report import Advance
from epochal.importers.staging import Item, Stage, StagedRun
from epochal.protocol.base import check_metric_name, describe_errors
from epochal.protocol.files import IMAGE_TYPES, CommitMedia, Declared, DeclareMedia, Media, MediaKind, check_path
from epochal.protocol.runs import Run

_KEY_PREFIX = "import-"
_NAMED = 5


def as_text(data: bytes) -> list[LoggedFile]:
    return [LoggedFile("text.txt", _masking.mask(data.decode(errors="replace")).encode())]


def as_files(kind: MediaKind, files: list[bytes] | list[Path], captions: list[str | None]) -> Iterator[LoggedFile]:
    """Encoded images, videos or sounds, checked as those that a script logs."""
    if kind == "image":
        return media_lists.files(files, captions, images.split, images.encode)
    split, encode = (videos.split, videos.encode) if kind == "video" else (sounds.split, sounds.encode)
    return media_lists.files(files, captions, split, lambda file: encode(file, None))


def listed(transport: Transport, run_id: str) -> list[Media]:
    return [Media.model_validate(item) for item in transport.items(route("runs", run_id, "media"))]


def _upload(transport: Transport, run_id: str, project: str, request: DeclareMedia, paths: list[Path]) -> None:
    """`paths` are where the request's files are. No name from a source reaches this disk."""
    declared = Declared.model_validate(transport.call("POST", route("runs", run_id, "media"), request))
    if declared.missing:
        pairs = zip((request.file, *request.further_files), paths, strict=True)
        local = [file.model_copy(update={"path": str(path)}) for file, path in pairs]
        with closing(Pool("import", min(_blobs.PARALLEL, len(declared.missing)))) as pool:
            _blobs.upload(transport, pool, project, Path(), local, declared.missing)
    transport.call("POST", route("runs", run_id, "media", declared.id, "commit"), CommitMedia(attempt=request.attempt))


class Items:
    """A staged run's media, beside those that the server holds."""

    def __init__(self, transport: Transport, stage: Stage, staged: StagedRun) -> None:
        self._transport, self._stage = transport, stage
        seen = Counter[str]()
        self._items: dict[str, Item] = {}
        for item in staged.items:
            seen[item.digest] += 1
            self._items[f"{item.digest}_{seen[item.digest]}"] = item
        self._held: dict[str, int] = {}
        """The attempt that sent each."""
        self._unreadable: set[str] = set()

    @property
    def count(self) -> int:
        return len(self._items) - len(self._unreadable)

    def compare(self, run: Run) -> bool:
        """Whether the source still has all that the run has."""
        found = (one for one in listed(self._transport, run.id) if one.attempt > 0 and one.id.startswith(_KEY_PREFIX))
        self._held = {one.id.rpartition("-")[2]: one.attempt for one in found}
        return self._held.keys() <= self._items.keys()

    def forget(self) -> None:
        self._held = {}

    def has_news(self) -> bool:
        for key in self._missing():
            with self._unpacked(key, 1) as unpacked:
                if unpacked:
                    return True
        return False

    def _missing(self) -> list[str]:
        return [key for key in self._items if key not in self._held and key not in self._unreadable]

    def send(self, run: Run, advance: Advance) -> int:
        """Returns how many were new. A later attempt's item supersedes those at its step, so they go again with it."""
        missing = self._missing()
        places = {self._items[key][:2] for key in missing}
        for key, item in self._items.items():
            if item[:2] in places and self._held.get(key) != run.attempt:
                with self._unpacked(key, run.attempt) as unpacked:
                    if unpacked:
                        _upload(self._transport, run.id, run.project, *unpacked)
            advance(1)
        return len(set(missing) - self._unreadable)

    @contextmanager
    def _unpacked(self, key: str, attempt: int) -> Iterator[tuple[DeclareMedia, list[Path]] | None]:
        item, request = self._items[key], None
        with tempfile.TemporaryDirectory() as folder:
            try:
                if key not in self._unreadable:
                    files = item.unpack(self._stage.fetch(item.extent))
                    own = f"{_KEY_PREFIX}{attempt}-{key}"
                    fields = {"name": item.name, "kind": item.kind, "step": item.step, "attempt": attempt}
                    request = describe_media(Path(folder), files, key=own, **fields)
            except (OSError, ValueError) as error:
                why = describe_errors(error.errors()) if isinstance(error, ValidationError) else str(error)
                self._unreadable.add(key)
                self._stage.skip(
                    f"{item.kind} items that cannot be read", f"at step {item.step}: {why[:300]}", name=item.name
                )
            specs = (request.file, *request.further_files) if request else ()
            yield (request, [Path(folder, one.path) for one in specs]) if request else None


class SavedFiles:
    def __init__(self, transport: Transport, run_id: str, project: str) -> None:
        self._transport, self._run_id, self._project = transport, run_id, project
        found = listed(transport, run_id)
        self.held = {one.name: one for one in found if one.id.startswith(_KEY_PREFIX) and one.attempt < 0}
        """By name. The highest step comes last."""
        self.logged_since = {one.name for one in found if not one.id.startswith(_KEY_PREFIX)}

    def put(self, name: str, path: Path) -> bool:
        """Returns whether the file was new."""
        local, held = _blobs.describe(path, "file"), self.held.get(name)
        if held and held.file.sha256 == local.sha256:
            return False
        step = held.step + 1 if held else 0
        key = _KEY_PREFIX + hashlib.sha256(f"{name} {step} {local.sha256}".encode()).hexdigest()[:32]
        kind: MediaKind = "image" if PurePosixPath(name).suffix in IMAGE_TYPES else "file"
        request = DeclareMedia(key=key, name=name, kind=kind, step=step, file=local.model_copy(update={"path": name}))
        _upload(self._transport, self._run_id, self._project, request, [path])
        return True


def check_file_name(name: str) -> None:
    check_metric_name(check_path(name))


def too_large(sizes: dict[str, int], most: int) -> str:
    names = sorted(sizes, key=lambda name: -sizes[name])
    shown = ", ".join(f"{name} ({format_size(sizes[name])})" for name in names[:_NAMED])
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return (
        f"Skipped files over {format_size(most)}, {format_size(sum(sizes.values()))} in all: {shown}{more}."
        " Import again with a larger --max-file-size to add them."
    )
