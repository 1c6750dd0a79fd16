"""After a rollback, moves a script's own files that have diverged out of its way, so that it does not load them."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from epochal.internal import scan_for_nan
from epochal.protocol import limits
from epochal.protocol.contents import holds_tensors, unnumbered
from epochal.protocol.files import RunFile
from epochal.protocol.runs import Diverged

FOLDER = "diverged"
_OF_ONE_SAVE = re.compile(r"(?i).*(checkpoint|ckpt|step|epoch|iter)\D?\d+|last|latest|final")


def set_aside(root: Path, stored: Sequence[RunFile], diverged: Diverged) -> list[str]:
    """They stay among the outputs, with a suffix that no script looks for. Returns their earlier paths.

    A file with finite weights that was written after the first bad step goes only if an older one can take its place.
    """
    models = [f for f in stored if not f.link and holds_tensors(f.own_path) and (f.attempt or 0) <= diverged.attempt]
    bad = {file.own_path for file in models if _is_nan(root, file.own_path)}
    late = {file.own_path for file in models if file.modified.timestamp() >= diverged.time}
    earlier = {unnumbered(path) for path in {file.own_path for file in models} - late - bad}
    bad |= {path for path in late if unnumbered(path) in earlier}
    # Half a checkpoint's folder would fail the script.
    folders = {path.parent for path in map(PurePosixPath, bad) if _OF_ONE_SAVE.fullmatch(path.parent.name)}
    bad |= {file.own_path for file in stored if not folders.isdisjoint(PurePosixPath(file.own_path).parents)}
    gone = {root.resolve() / path for path in bad | set(map(str, folders))}
    bad |= {file.own_path for file in stored if file.link and Path(os.path.realpath(root / file.own_path)) in gone}
    for path in bad:
        target = root / FOLDER / f"attempt-{diverged.attempt}" / f"{path}.diverged"
        target.parent.mkdir(parents=True, exist_ok=True)
        (root / path).replace(target)
    for inner in [inner for folder in folders for inner, _, _ in os.walk(root / folder, topdown=False)]:
        with suppress(OSError):
            Path(inner).rmdir()
    return sorted(bad)


def _is_nan(root: Path, path: str) -> bool:
    """A few tensors may hold NaN by design."""
    count, found = scan_for_nan(root, [path])
    return 2 * len(found) > min(count, limits.NAN_TENSORS)
