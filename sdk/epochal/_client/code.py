"""Code snapshots: what git would not ignore, less the files that hold keys, as a gzipped tar file."""

import gzip
import os
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from pathspec import GitIgnoreSpec

from epochal import _blobs, _git
from epochal._errors import UsageError
from epochal._files import format_size
from epochal._threads import Pool
from epochal._transport import Transport, route
from epochal.protocol import limits
from epochal.protocol.files import Declared

_NEVER = GitIgnoreSpec.from_lines([*_git.SECRET_FILES, ".git", ".ssh/", ".aws/", ".epochal/", "__pycache__/"])


def upload(transport: Transport, project: str, folder: Path) -> str:
    """Returns the snapshot's id."""
    with tempfile.TemporaryDirectory() as scratch, closing(Pool("upload", _blobs.PARALLEL)) as pool:
        archive = Path(scratch, "code.tar.gz")
        try:
            _pack(folder, list_files(folder), archive)
        except OSError as error:
            raise UsageError(f"Cannot take a snapshot of {folder}: {error}.") from None
        spec = _blobs.describe(archive, archive.name)
        declared = Declared.model_validate(transport.call("POST", route("projects", project, "code"), spec))
        _blobs.upload(transport, pool, project, archive.parent, [spec], declared.missing)
    return declared.id


def list_files(folder: Path) -> list[str]:
    if not folder.is_dir():
        raise UsageError(f"code: {folder} is not a folder.")
    names = sorted({name for name in _unignored(folder) if not _NEVER.match_file(name)})
    sizes = {name: (folder / name).lstat().st_size for name in names}
    if (total := sum(sizes.values())) > limits.CODE_BYTES:
        largest = ", ".join(f"{n} ({format_size(sizes[n])})" for n in sorted(sizes, key=lambda n: -sizes[n])[:5])
        raise UsageError(
            f"A code snapshot is at most 256 MiB, and {folder} has {format_size(total)}."
            f" Add the largest files to .gitignore: {largest}."
        )
    return names


def _unignored(folder: Path) -> Iterator[str]:
    listed = _git.git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    if not listed:  # No checkout, or a folder that the checkout ignores as a whole.
        yield from _walk(folder, folder, [])
        return
    for name in map(os.fsdecode, filter(None, listed.split(b"\0"))):
        path = folder / name
        if path.is_symlink() or path.is_file():
            yield name
        elif (path / ".git").exists():
            yield from (f"{name.rstrip('/')}/{inner}" for inner in _unignored(path))


def _walk(root: Path, folder: Path, rules: list[tuple[Path, GitIgnoreSpec]]) -> Iterator[str]:
    if (folder / "pyvenv.cfg").exists() and folder != root:
        return
    if (folder / ".gitignore").is_file():
        lines = (folder / ".gitignore").read_text("utf-8-sig", errors="replace").splitlines()
        rules = [(folder, GitIgnoreSpec.from_lines(lines)), *rules]
    for path in folder.iterdir():
        suffix = "/" if path.is_dir() and not path.is_symlink() else ""
        verdicts = (spec.check_file(path.relative_to(base).as_posix() + suffix).include for base, spec in rules)
        if next((verdict for verdict in verdicts if verdict is not None), False) or _NEVER.match_file(
            path.name + suffix
        ):
            continue
        if suffix:
            yield from _walk(root, path, rules)
        elif path.is_symlink() or path.is_file():
            yield path.relative_to(root).as_posix()


def _pack(folder: Path, names: list[str], archive: Path) -> None:
    """Without times or owners, so that the same code makes the same blobs."""

    def anonymous(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        entry.mtime = entry.uid = entry.gid = 0
        entry.uname = entry.gname = ""
        return entry

    with (
        gzip.GzipFile(archive, "wb", compresslevel=3, mtime=0) as stream,
        tarfile.open(fileobj=stream, mode="w") as tar,
    ):
        for name in names:
            tar.add(folder / name, name, recursive=False, filter=anonymous)
