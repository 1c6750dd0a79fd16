"""The code that a run ran: a job's snapshot, or a script's commit and diff."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from epochal import _snapshot
from epochal._client.download import Advance, fetch
from epochal._errors import NotFoundError, UsageError
from epochal._transport import Transport, route
from epochal.protocol.jobs import CodeVersion

COMMIT_FILE, DIFF_FILE = "commit.txt", "changes.patch"
_FOLDER = "folder"


def version(transport: Transport, run_id: str, attempt: int | None = None) -> CodeVersion:
    reply = transport.call("GET", route("runs", run_id, "source"), params={"attempt": attempt})
    return CodeVersion.model_validate(reply)


@contextmanager
def unpacked(
    transport: Transport,
    run_id: str,
    attempt: int | None,
    code: CodeVersion,
    within: Path | None = None,
    advance: Advance = lambda _: None,
) -> Iterator[Path]:
    """A temporary folder with the snapshot's files."""
    with tempfile.TemporaryDirectory(dir=within) as scratch:
        archive, folder = Path(scratch, "code.tar.gz"), Path(scratch, "code")
        folder.mkdir()
        if code.archive:
            address = route("runs", run_id, "code") + f"?attempt={attempt}" * bool(attempt)
            fetch(transport, address, code.archive, archive, advance)
            _snapshot.unpack(archive, folder)
        yield folder


def contents(folder: Path) -> dict[str, str]:
    """What is at each path: a file's SHA-256, where a link points, or a folder. No link is followed."""
    paths = (Path(parent, name) for parent, folders, files in os.walk(folder) for name in (*folders, *files))
    return {path.relative_to(folder).as_posix(): _content(path) for path in paths}


def file_contents(folder: Path) -> dict[str, str]:
    return {path: content for path, content in contents(folder).items() if content != _FOLDER}


def _content(path: Path) -> str:
    if path.is_symlink():
        return f"-> {path.readlink()}"
    if not path.is_file():
        return _FOLDER if path.is_dir() else "special"
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while data := file.read(2**20):
            digest.update(data)
    return digest.hexdigest()


def changed_since(transport: Transport, run_id: str, attempt: int | None, scratch: Path, advance: Advance) -> set[str]:
    """The paths at which the job's present code has something that the code of that attempt had not."""
    earlier, present = version(transport, run_id, attempt), version(transport, run_id)
    if earlier.archive == present.archive:
        return set()
    with (
        unpacked(transport, run_id, attempt, earlier, scratch, advance) as old,
        unpacked(transport, run_id, None, present, scratch, advance) as new,
    ):
        return {path for path, _ in contents(new).items() - contents(old).items()}


def download(transport: Transport, run_id: str, attempt: int | None, folder: Path) -> CodeVersion:
    code = version(transport, run_id, attempt)
    if not code.archive and not (code.git and code.git.get("commit")):
        raise NotFoundError(
            f"Run {run_id} has no code on record. A job has a snapshot if it is a command, and a script has a commit"
            " if it ran in a git checkout."
        )
    with unpacked(transport, run_id, attempt, code) as staged:
        if not code.archive:
            _write_checkout(code.git or {}, staged)
        _add(staged, folder)
    return code


def _write_checkout(git: dict[str, Any], folder: Path) -> None:
    lines = [f"{key} {git[key]}\n" for key in ("commit", "branch", "remote") if git.get(key)]
    (folder / COMMIT_FILE).write_bytes("".join(lines).encode())
    if git.get("diff"):
        (folder / DIFF_FILE).write_bytes(git["diff"].encode())


def _add(staged: Path, folder: Path) -> None:
    """Nothing is written unless all can be. What is there already, and the same, is left alone."""
    wanted = contents(staged)
    if hidden := next((path for path in wanted if ".git" in PurePosixPath(path.lower()).parts), None):
        raise UsageError(f"The code snapshot holds {hidden!r}, by which git could run a program. Nothing was written.")
    there = {path for path in wanted if os.path.lexists(folder / path)}
    if taken := sorted(path for path in there if _content(folder / path) != wanted[path]):
        raise UsageError(
            f"{folder} has other content at {', '.join(taken[:5])}{' and more' * (len(taken) > 5)}."
            " Nothing was written. Choose another folder."
        )
    folder.mkdir(parents=True, exist_ok=True)
    for path in sorted(wanted.keys() - there):
        if os.path.lexists(folder / path):  # Two paths that differ in case only, on a disk that ignores it.
            raise UsageError(f"The code has two files that are both {folder / path} on this disk.")
        if wanted[path] == _FOLDER:
            (folder / path).mkdir()
        else:
            shutil.copy(staged / path, folder / path, follow_symlinks=False)
