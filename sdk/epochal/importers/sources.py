"""Finds the logs under a path, and says which files make one run and what it is called."""

import glob
import json
import os
import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

Kind = Literal["events", "delimited", "lines", "document", "parquet", "wandb"]

_TRAINER_STATE = "trainer_state.json"
_SUFFIXES: dict[str, Kind] = {
    ".csv": "delimited",
    ".tsv": "delimited",
    ".jsonl": "lines",
    ".ndjson": "lines",
    ".parquet": "parquet",
    ".wandb": "wandb",
}
_NAMED_BY_FOLDER = ("metrics", "progress", "history", "log")
_HEAD_BYTES = 1 << 18
_NOT_LOGS = ("node_modules", "site-packages", "__pycache__")
_WANDB_FOLDERS = ("files", "logs", "tmp")
_WANDB_RUN = re.compile(r"(offline-)?run-\d{8}_\d{6}-.+")


@dataclass(frozen=True)
class Source:
    kind: Kind
    files: list[Path]
    origin: Path
    """What identifies it from one import to the next, whichever folder above it was named."""
    name: str


@dataclass
class Found:
    sources: list[Source]
    skipped: list[tuple[Path, str]]
    others: Counter[str]
    """Files of other kinds, by suffix."""


def _kind(path: Path) -> Kind | None:
    if "tfevents" in path.name and not path.name.endswith(".profile-empty"):
        return "events"
    if path.suffix.lower() in (".txt", ".log", ".json") and _is_json_lines(path):
        return "lines"
    return "document" if path.name == _TRAINER_STATE else _SUFFIXES.get(path.suffix.lower())


def _is_json_lines(path: Path) -> bool:
    """A `.json` file of one line is a document."""
    with suppress(OSError, ValueError, RecursionError), path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        lines = [line for line in head.decode(json.detect_encoding(head), "replace").splitlines() if line.strip()]
        first = next((line for line in lines[:5] if line.startswith("{")), "")
        return len(lines) > (path.suffix.lower() == ".json") and isinstance(json.loads(first), dict)
    return False


def find(root: Path) -> Found:
    root = root.resolve() if root.is_dir() else root.parent.resolve() / root.name
    found = Found([], [], Counter())
    groups: dict[tuple[Path, Kind], list[Path]] = defaultdict(list)
    firsts: dict[str, Path] = {}
    for path in _walk(root, found) if root.is_dir() else [root]:
        kind = _kind(path)
        if kind is None and path == root:
            kind = "document" if path.suffix.lower() == ".json" else "delimited"
        if kind is None:
            found.others[path.suffix.lower()] += 1
        elif kind == "wandb":  # Each resume has a folder of its own, and a file of the same name.
            groups[firsts.setdefault(path.name, path), kind].append(path)
        else:
            groups[_origin(path, kind), kind].append(path)
    for first in firsts.values():
        if root in (first, first.parent) and _WANDB_RUN.fullmatch(first.parent.name):
            beside = (path for path in first.parent.parent.glob(f"*run-*/{glob.escape(first.name)}"))
            groups[first, "wandb"] = sorted({first, *(path for path in beside if not path.parent.is_symlink())})
    if not root.is_dir() and _kind(root) == "events":
        # One file is only part of its run, and alone would replace what its folder gave.
        groups[root.parent, "events"] = [p for p in root.parent.iterdir() if _kind(p) == "events" and p.is_file()]

    for (origin, kind), files in sorted(groups.items()):
        files.sort(key=_oldest_first)
        if kind == "document" and len(files) > 1:
            newest = max(reversed(files), key=_global_step)
            why = f"Its history is part of {newest.relative_to(origin.parent)}."
            found.skipped += [(path, why) for path in files if path != newest]
            files = [newest]
        short = kind != "events" and (origin.name == _TRAINER_STATE or origin.stem in _NAMED_BY_FOLDER)
        name = _name(origin if kind == "events" else origin.parent if short else origin.with_suffix(""), root)
        found.sources.append(Source(kind, files, origin, name))
    uses = Counter(source.name for source in found.sources)
    found.sources = [replace(s, name=_name(s.origin, root)) if uses[s.name] > 1 else s for s in found.sources]
    return found


def _walk(root: Path, found: Found) -> list[Path]:
    def refused(error: OSError) -> None:
        found.skipped.append((Path(error.filename), f"It cannot be listed: {error.strerror}."))

    paths: list[Path] = []
    seen = {root}
    for top, folders, names in os.walk(root, onerror=refused, followlinks=True):
        inside = sorted(name for name in folders if not name.startswith(".") and name not in _NOT_LOGS)
        if any(name.endswith(".wandb") for name in names) and ("files" in inside or _WANDB_RUN.match(Path(top).name)):
            inside = [name for name in inside if name not in _WANDB_FOLDERS]
        if Path(top).name == "wandb" and any(map(_WANDB_RUN.fullmatch, inside)):
            inside = [name for name in inside if name not in _WANDB_FOLDERS]
        if any(map(_WANDB_RUN.fullmatch, inside)):
            names = [name for name in names if not re.fullmatch(r"debug.*\.log", name)]
        folders.clear()
        for name in inside:
            path = Path(top, name)
            target = Path(os.path.realpath(path))
            # A link such as `latest` leads to a folder that is found under its own name, or back up.
            if path.is_symlink() and (target.is_relative_to(root) or root.is_relative_to(target)):
                continue
            if target not in seen:
                seen.add(target)
                folders.append(name)
        paths += [path for name in names if not name.startswith(".") and os.path.isfile(path := Path(top, name))]  # noqa: PTH113
    return paths


def _origin(path: Path, kind: Kind) -> Path:
    if kind == "events":
        return path.parent
    if path.name == _TRAINER_STATE and re.fullmatch(r"checkpoint-\d+", path.parent.name):
        return path.parent.parent / path.name
    return path


def _oldest_first(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]


def _global_step(path: Path) -> int:
    try:
        return int(json.loads(path.read_bytes())["global_step"])
    except (OSError, ValueError, LookupError, TypeError, OverflowError, RecursionError):
        return -1


def _name(path: Path, root: Path) -> str:
    return path.relative_to(root).as_posix() if root in path.parents else path.name or "imported"
