"""Finds the weights that hold NaN in a checkpoint's files, a piece at a time and without torch.

+inf counts as NaN, which it becomes at the next step. -inf does not, since masks are made of it.
"""

import io
import json
import os
import pickle
import re
import struct
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from epochal._config import valid_text
from epochal._state import layouts
from epochal.protocol import limits
from epochal.protocol.contents import unnumbered

_PIECE_BYTES = limits.MIB
_CACHED_BYTES = 512 * limits.KIB
_INDEX_BYTES = 64 * limits.MIB
_TORCH_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".tar")
_NOT_WEIGHTS = re.compile(r"(?i)optim|sched|scaler|rng|random|position-|training_args|^(callbacks|loops|opt)$")
_METRICS = re.compile(r"(?i)loss|metric|score|history|stats|(^|_)(acc|accuracy|m?iou|auc|f\d|m?ap|val|eval)($|_)")
_ZERO_SHARD = re.compile(r"(bf16_)?zero_pp_rank_.*_optim_states\.pt")
_ARCHIVE_END = struct.Struct("<56x4s4xQ26x")
"""The last three records of a ZIP64 archive. The second has the offset of the first."""

Findings = tuple[int, list[str]]
"""A count of tensors, and those with NaN. A piece of a DCP shard, whose name is not known yet, is /OFFSET/PATH."""


class _Float(NamedTuple):
    size: int
    infinity: int


_SAFETENSORS = {
    "F16": _Float(2, 0x7C00),
    "BF16": _Float(2, 0x7F80),
    "F32": _Float(4, 0x7F80 << 16),
    "F64": _Float(8, 0x7FF0 << 48),
}
_STORAGES = {"HalfStorage": "F16", "BFloat16Storage": "BF16", "FloatStorage": "F32", "DoubleStorage": "F64"}


def scan(folder: Path, paths: Iterable[str]) -> Findings:
    """Checks one host's files, for `merge`. A file of another format has no tensors."""
    count, found, pieces = 0, [], []
    for path in paths:
        with suppress(Exception):  # Scripts give these suffixes to anything.
            if path.endswith(".distcp"):
                pieces += [f"/{offset}/{path}" for offset in _nan_pieces(folder / path)]
            elif path.endswith((".safetensors", *_TORCH_SUFFIXES)):
                read = _of_safetensors if path.endswith(".safetensors") else _of_torch
                for name, has_nan in read(folder / path):
                    count += 1
                    found += [label(Path(path).name, name)] * has_nan
    return count, found[: limits.NAN_TENSORS] + pieces


def merge(findings: Iterable[Findings], folder: Path) -> Findings:
    """From all hosts' findings and rank 0's files: how many tensors were checked, and the names of those with NaN."""
    count, found = 0, []
    pieces: dict[str, set[tuple[str, int]]] = {}
    for tensors, names in findings:
        count += tensors
        for name in names:
            if name.startswith("/"):
                _, offset, path = name.split("/", 2)
                parent, base = layouts.split(path)
                pieces.setdefault(parent, set()).add((base, int(offset)))
            else:
                found.append(name)
    for parent, places in pieces.items():
        with suppress(Exception):
            index = _weights_in_index(folder / parent / layouts.DCP_INDEX)
            count += len(set(index.values()))
            found += [label("distcp", name) for name in sorted({index[place] for place in places & index.keys()})]
    return count, found[: limits.NAN_TENSORS]


def may_hold_weights(path: str) -> bool:
    parent, base = layouts.split(path)
    if base.endswith(".distcp"):
        return "optim" not in parent.lower()
    return bool(_ZERO_SHARD.fullmatch(base)) or not _NOT_WEIGHTS.search(base)


def label(file: str, tensor: str) -> str:
    return "".join(filter(str.isprintable, valid_text(f"{unnumbered(file)}:{tensor}")[-200:])).lstrip("/")


def is_checked(name: str, code: str, shape: Sequence[int] | None) -> bool:
    """Whether a tensor in a file of weights is one. A lone number, such as the last loss, is not."""
    return bool(shape) and code in _SAFETENSORS and not _NOT_WEIGHTS.search(name.partition(".")[0])


def holds_nan(memory: memoryview, code: str) -> bool:
    """A piece stays in the processor's cache between the two comparisons, so memory is read once."""
    pieces = (memory[start : start + _CACHED_BYTES] for start in range(0, len(memory), _CACHED_BYTES))
    return any(_is_nan(piece, _SAFETENSORS[code]) for piece in pieces)


def _is_nan(data: bytes | memoryview, kind: _Float) -> bool:
    """As integers, NaNs lie above the infinity of their sign. NumPy has no bfloat16, and is slow at float16."""
    signed, unsigned = (int(np.frombuffer(data, f"<{code}{kind.size}").max()) for code in "iu")
    return signed >= kind.infinity or unsigned > (kind.infinity | 1 << (8 * kind.size - 1))


def _has_nan(file: IO[bytes], size: int, kind: _Float) -> bool:
    while size and (data := file.read(min(size, _PIECE_BYTES))):
        size -= len(data)
        if _is_nan(data, kind):
            return True
    return False


def _of_safetensors(path: Path) -> Iterator[tuple[str, bool]]:
    with path.open("rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
        for name, entry in json.loads(file.read(min(length, _INDEX_BYTES))).items():
            if is_checked(name, entry.get("dtype"), entry.get("shape")):
                start, end = entry["data_offsets"]
                file.seek(8 + length + start)
                yield name, _has_nan(file, end - start, _SAFETENSORS[entry["dtype"]])


def _of_torch(path: Path) -> Iterator[tuple[str, bool]]:
    return _of_archive(path, _partitions if _ZERO_SHARD.fullmatch(path.name) else _without_extras)


def _of_archive(source: Path | IO[bytes], choose: Callable[[Any], Any]) -> Iterator[tuple[str, bool]]:
    with zipfile.ZipFile(source) as archive:
        index = next(entry for entry in archive.infolist() if entry.filename.endswith("/data.pkl"))
        if index.file_size > _INDEX_BYTES:
            return
        with archive.open(index) as file:
            content = _InertUnpickler(file).load()
        for name, storage in _storages(choose(content), (), set()):
            entry = archive.getinfo(f"{index.filename.removesuffix('.pkl')}/{storage.key}")
            if entry.file_size:
                with archive.open(entry) as file:
                    yield name, _has_nan(file, entry.file_size, storage.kind)


def _partitions(content: Any) -> Any:
    """A rank's share of the weights under ZeRO 3. The other stages have them whole in another file."""
    return {"fp32_flat_groups": content["optimizer_state_dict"].get("fp32_flat_groups")}


def _nan_pieces(path: Path) -> Iterator[int]:
    """DCP writes one archive of `torch.save` after another, and only its index, on another host, has their names."""
    with path.open("rb") as file:
        end = file.seek(0, os.SEEK_END)
        while end:
            file.seek(end - _ARCHIVE_END.size)
            signature, length = _ARCHIVE_END.unpack(file.read(_ARCHIVE_END.size))
            if signature != b"PK\x06\x07":
                return
            start = end - _ARCHIVE_END.size - length
            if any(has_nan for _, has_nan in _of_archive(io.BufferedReader(_Window(file, start, end)), lambda x: x)):
                yield start
            end = start


class _Window(io.RawIOBase):
    def __init__(self, file: IO[bytes], start: int, end: int) -> None:
        self._file, self._start, self._size, self._place = file, start, end - start, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._place = offset + (0, self._place, self._size)[whence]
        return self._place

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._start + self._place)
        data = self._file.read(max(0, min(len(buffer), self._size - self._place)))
        buffer[: len(data)] = data
        self._place += len(data)
        return len(data)


def _weights_in_index(path: Path) -> dict[tuple[str, int], str]:
    """The tensor to which each piece belongs, by its file and offset."""
    with path.open("rb") as file:
        places = _InertUnpickler(file).load()[None]["storage_data"]
    found = {}
    for piece, place in places.items():
        name, corner = piece[None]["fqn"], piece[None].get("offset")
        first, *rest = name.split(".")
        is_extra = _METRICS.search(first) or any(map(_NOT_WEIGHTS.search, [first, *rest[:1]]))
        if corner and corner[""] != ((),) and not is_extra:
            found[place[None]["relative_path"], place[None]["offset"]] = name
    return found


class _Storage(NamedTuple):
    kind: _Float
    key: str


class _Inert(dict[Any, Any]):
    """Stands for any class or function, and only holds what it is given."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__({"": arguments})

    def __setstate__(self, state: Any) -> None:
        self[None] = state

    def extend(self, items: Iterable[Any]) -> None:
        for item in items:
            self[len(self)] = item

    __hash__ = object.__hash__  # type: ignore[assignment]


class _InertUnpickler(pickle.Unpickler):
    """Imports and runs nothing."""

    def find_class(self, module: str, name: str) -> type:
        return type(name, (_Inert,), {})

    def persistent_load(self, reference: Any) -> _Storage | None:
        code = _STORAGES.get(reference[1].__name__)
        return _Storage(_SAFETENSORS[code], reference[2]) if code else None


def _without_extras(content: Any) -> Any:
    """Beside a model, scripts save their metrics, of which some may rightly be NaN."""
    if not isinstance(content, dict):
        return content
    bare = {key for key, item in content.items() if type(item).__name__ == "_rebuild_tensor_v2"}
    nested = {key: item for key, item in content.items() if key not in bare and not _METRICS.search(str(key))}
    if any(_storages(nested, (), set())):
        return nested
    return {key: content[key] for key in bare if "." in str(key) or not _METRICS.search(str(key))}


def _storages(value: Any, path: tuple[str, ...], seen: set[object]) -> Iterator[tuple[str, _Storage]]:
    identity = value if isinstance(value, _Storage) else id(value)
    if not isinstance(value, dict | list | tuple) or identity in seen:
        return
    seen.add(identity)
    if isinstance(value, _Storage):
        yield ".".join(path), value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        name = (key,) if isinstance(key, str) and key else ()
        # A lone number, such as the last loss, is no weight.
        is_number = type(item).__name__ == "_rebuild_tensor_v2" and item[""][2] == ()
        if not is_number and (path or not _NOT_WEIGHTS.search("".join(name))):
            yield from _storages(item, path + name, seen)
