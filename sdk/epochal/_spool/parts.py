"""The parts of a checkpoint that ranks on other hosts have staged.

Such a rank has a spool with no log. Each of its staged checkpoints holds sparse files, and `part.json`, which lists
their blobs. In rank 0's staged checkpoint, `elsewhere/RANK` has the same list for as long as those bytes are absent.
"""

import math
import time
from collections.abc import Collection, Iterable
from contextlib import closing, suppress
from pathlib import Path

from pydantic import TypeAdapter

from epochal import _blobs, _home
from epochal._copies import Place
from epochal._errors import ApiError, EpochalError, NotFoundError, SpoolError
from epochal._files import write_atomically
from epochal._spool import spool as spools
from epochal._spool.spool import Spool
from epochal._spool.staging import Staged
from epochal._threads import Pool
from epochal._transport import Transport, route
from epochal.protocol.checkpoints import DeclaredCheckpoint

WAIT_SECONDS = 30
"""Once the ranks have gone, this is how long one host's delivery waits for a sign of another's."""
POLL_SECONDS = 0.5
_PLACES = TypeAdapter(list[Place])


def write_range(path: Path, offset: int, pieces: Iterable[bytes | bytearray | memoryview]) -> None:
    with path.open("r+b") as file:
        file.seek(offset)
        file.writelines(pieces)


def read_blob(folder: Path, place: Place) -> bytes:
    with (folder / place.path).open("rb") as file:
        file.seek(place.offset)
        if len(data := file.read(place.size)) != place.size:
            raise OSError(f"{file.name} has been cut short")
        return data


def ranges(folder: Path, places: Iterable[Place], wanted: Collection[str]) -> dict[str, _blobs.FileRange]:
    return {p.sha256: _blobs.FileRange(folder / p.path, p.offset, p.size) for p in places if p.sha256 in wanted}


def seal(staged: Staged, places: list[Place]) -> None:
    write_atomically(staged.folder / "part.json", _PLACES.dump_json(places), sync=False)


def note_elsewhere(staged: Staged, rank: int, places: list[Place]) -> None:
    (staged.folder / "elsewhere").mkdir(exist_ok=True)
    write_atomically(staged.folder / "elsewhere" / str(rank), _PLACES.dump_json(places), sync=False)


def note_here(staged: Staged, rank: int) -> None:
    (staged.folder / "elsewhere" / str(rank)).unlink(missing_ok=True)


def absent(staged: Staged) -> set[Place]:
    """The blobs that rank 0's staged files lack."""
    with suppress(OSError):
        return {place for path in (staged.folder / "elsewhere").iterdir() for place in _read(path)}
    return set()


def ranges_in(homes: Iterable[Path], staged: Staged, wanted: Collection[str]) -> dict[str, _blobs.FileRange]:
    """What other ranks have left of it in homes that this host sees. Reading needs no lock on their spools."""
    found: dict[str, _blobs.FileRange] = {}
    for folder in (folder for home in set(homes) for folder in spools.folders(home, staged.folder.parents[2].name)):
        part = spools.staging_of(folder).get(staged.key)
        found |= ranges(part.files, _read(part.folder / "part.json"), wanted)
    return found


def _read(path: Path) -> list[Place]:
    try:
        return _PLACES.validate_json(path.read_bytes())
    except (OSError, ValueError):
        return []


def deliver(spool: Spool, transport: Transport, timeout: float) -> None:
    """Upload what a rank has left. Rank 0's spool may be sent at the same time, so it gets `timeout` to declare it."""
    deadline, meta = time.monotonic() + timeout, spool.meta
    for staged in spool.staging.all() if meta.url else ():
        while (places := _read(staged.folder / "part.json")) and not _send(spool, staged, places, transport):
            if time.monotonic() >= deadline:
                raise SpoolError(
                    f"Rank {meta.rank}'s part of a checkpoint of run {meta.run} waits for the spool of rank 0."
                    " Run epochal sync on both hosts at the same time."
                )
            time.sleep(POLL_SECONDS)
        staged.remove()


def _send(spool: Spool, staged: Staged, places: list[Place], transport: Transport) -> bool:
    """False if its checkpoint may be yet to be declared."""
    meta, run = spool.meta, None
    try:
        run = transport.call("GET", route("runs", meta.run))
        reply = transport.call("GET", route("runs", meta.run, "declarations", staged.key))
    except NotFoundError:
        if run is None:
            return meta.attempt is not None  # The run has been deleted.
        return bool(run["attempt"] > (meta.attempt or math.inf) or run["status"] in ("finished", "failed", "cancelled"))
    missing = set(DeclaredCheckpoint.model_validate(reply).missing)
    try:
        with closing(Pool("upload", _blobs.PARALLEL)) as pool:
            _blobs.send(transport, pool, run["project"], ranges(staged.files, places, missing), lambda _: None)
    except (ApiError, FileNotFoundError) as error:  # Rank 0 reports the loss of a part that is damaged.
        if isinstance(error, ApiError) and error.code not in ("invalid", "undeclared"):
            raise
    return True


def left_in(home: Path) -> list[Path]:
    found = []
    for folder in spools.folders(home):
        with suppress(SpoolError):
            found += [folder] * bool(spools.read_meta(folder).rank)
    return found


def deliver_left(folders: Iterable[Path], transport: Transport) -> None:
    """Send and delete those of these spools that are for this server. What fails stays for the next try."""
    for folder in folders:
        with suppress(EpochalError, OSError, RuntimeError):  # No thread can start while the interpreter exits.
            url = spools.read_meta(folder).url or transport.url
            if _home.server_key(url) == _home.server_key(transport.url) and (spool := Spool.take_over(folder)):
                try:
                    deliver(spool, transport, WAIT_SECONDS)
                except BaseException:
                    spool.close()
                    raise
                spool.remove()
