"""Stages the values of one run folder that are no numbers: histograms, media, tables and text."""

import json
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from epochal._spool.staging import LoggedFile
from epochal._tracking import tables
from epochal.importers import media
from epochal.importers.staging import Stage, StagedRun, Unpack, quoted
from epochal.importers.wandb.folder import Folder
from epochal.protocol import limits
from epochal.protocol.files import MediaKind

_KINDS: dict[str, MediaKind] = {
    "image-file": "image",
    "images/separated": "image",
    "video-file": "video",
    "videos": "video",
    "audio-file": "audio",
    "audio": "audio",
    "table-file": "table",
    "incremental-table-file": "table",
    "html-file": "text",
    "html": "text",
}
_PLACEHOLDERS = frozenset({"Image", "Audio", "Video", "Html", "Object3D", "Molecule"})
_OVERLAYS = ("masks", "boxes", "all_masks", "all_boxes")


class Values:
    def __init__(self, stage: Stage, run: StagedRun, folder: Folder) -> None:
        self._stage, self._run, self._folder = stage, run, folder
        self._texts: dict[str, str] = {}

    def add_text(self, name: str, step: int, text: str) -> None:
        if self._texts.get(name) == text:
            self._stage.skip("texts that repeat the one before", name=name)
        else:
            self._texts[name] = text
            self._stage.add_item(self._run, "text", name, step, text.encode(errors="replace"), media.as_text)

    def add(self, name: str, step: int, time: float | None, value: dict[str, Any]) -> None:
        """`value` has a `_type`."""
        kind = _KINDS.get(theirs := str(value["_type"]), "file")
        if theirs == "histogram":
            return self._add_histogram(name, step, time, value)
        if kind == "file" and "path" not in value:
            return self._stage.skip(f"values of the type {quoted(theirs)}", name=name)
        if any(value.get(key) for key in _OVERLAYS):
            self._stage.skip("masks and boxes of images", name=name)
        unpack: Unpack = partial(self._unpack, kind, name)
        return self._stage.add_item(self._run, kind, name, step, json.dumps(value, sort_keys=True).encode(), unpack)

    def _add_histogram(self, name: str, step: int, time: float | None, value: dict[str, Any]) -> None:
        try:
            counts = np.array(value["values"], float, ndmin=1)
            if packed := value.get("packedBins"):
                edges = float(packed["min"]) + float(packed["size"]) * np.arange(len(counts) + 1)
            else:
                edges = np.array(value["bins"], float)
        except (LookupError, OverflowError, TypeError, ValueError):
            return self._stage.skip("histograms that cannot be read", name=name)
        return self._stage.add_histogram(self._run, name, step, time, edges, counts)

    def _unpack(self, kind: MediaKind, name: str, data: bytes) -> Iterable[LoggedFile]:
        value = json.loads(data)
        try:
            parts = _parts(value)
            paths = [self._folder.file(part.get("path")) for part in parts]
            if kind == "file":
                return [LoggedFile(paths[0].name, paths[0])]
            if kind not in ("text", "table"):
                return media.as_files(kind, paths, [part.get("caption") for part in parts])
            if sum(path.stat().st_size for path in paths) > limits.MEDIA_BYTES:
                raise ValueError(f"it has over {limits.MEDIA_BYTES:,} bytes")
            content = b"\n".join(path.read_bytes() for path in paths)
            return media.as_text(content) if kind == "text" else self._table(name, value, json.loads(content))
        except (AttributeError, LookupError, RecursionError, TypeError):
            raise ValueError("it is not as W&B writes it") from None

    def _table(self, name: str, value: dict[str, Any], table: dict[str, Any]) -> list[LoggedFile]:
        rows = table["data"]
        if any(isinstance(cell, str) and cell in _PLACEHOLDERS for row in rows for cell in row):
            self._stage.skip("the media in tables' cells, which W&B keeps outside the run's folder", name=name)
        if value["_type"] == "table-file" and value.get("nrows", 0) > len(rows):
            self._stage.skip("the last rows of long tables, which W&B keeps outside the run's folder", name=name)
        return tables.encode(rows, table["columns"])


def _parts(value: dict[str, Any]) -> list[dict[str, Any]]:
    if "filenames" not in value:
        return value.get("videos") or value.get("audio") or value.get("html") or [value]
    captions = value.get("captions")
    captions = captions if isinstance(captions, list) else []
    return [{"path": path, "caption": next(iter(captions[n:]), None)} for n, path in enumerate(value["filenames"])]
