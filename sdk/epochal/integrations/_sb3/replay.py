"""A replay buffer as files of a few MiB each. Checkpoints share those in which no row has changed."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import epochal

_USUAL_BYTES = 2**30
_FILE_BYTES = 4 * 2**20
_MOST_FILES = 4000


def _arrays(buffer: Any) -> Iterator[tuple[str, Any]]:
    for name, value in vars(buffer).items():
        for key, array in value.items() if isinstance(value, dict) else [("", value)]:
            if isinstance(array, np.ndarray) and not array.dtype.hasobject:
                yield f"{name}.{key}", array


def is_saved(buffer: Any, wanted: bool | None) -> bool:
    """A buffer that keeps `info` dicts could only be pickled."""
    if buffer is None or getattr(buffer, "copy_info_dict", False):
        return False
    return sum(array.nbytes for _, array in _arrays(buffer)) <= _USUAL_BYTES if wanted is None else wanted


def _layout(buffer: Any) -> dict[str, list[int]]:
    return {name: list(array.shape) for name, array in _arrays(buffer)}


def write(buffer: Any, folder: Path) -> dict[str, Any]:
    """Returns what `read` needs beside the files."""
    folder.mkdir()
    arrays = dict(_arrays(buffer))
    rings = {name: array for name, array in arrays.items() if array.shape[:1] == (buffer.buffer_size,)}
    row_bytes = sum(array[0].nbytes for array in rings.values())
    rows = max(_FILE_BYTES // row_bytes, buffer.buffer_size // _MOST_FILES + 1)
    # With `optimize_memory_usage`, the row past the last holds its next observation.
    used = buffer.buffer_size if buffer.full else buffer.pos + 1
    for start in range(0, used, rows):
        np.savez(folder / f"{start}.npz", **{name: one[start : min(start + rows, used)] for name, one in rings.items()})
    others = {name: array.tolist() for name, array in arrays.items() if name not in rings}
    return {"pos": int(buffer.pos), "full": bool(buffer.full), "layout": _layout(buffer), "others": others}


def fits(buffer: Any, facts: dict[str, Any] | None) -> bool:
    return facts is not None and facts["layout"] == _layout(buffer)


def read(buffer: Any, folder: Path, facts: dict[str, Any]) -> None:
    arrays = dict(_arrays(buffer))
    if not (paths := list(folder.glob("*.npz"))):
        raise epochal.CheckpointError("The checkpoint lacks the files of its replay buffer.")
    for path in paths:
        with np.load(path) as stored:
            for name, rows in stored.items():
                arrays[name][int(path.stem) :][: len(rows)] = rows
    for name, values in facts["others"].items():
        arrays[name][...] = values
    buffer.pos, buffer.full = facts["pos"], facts["full"]
    _cut_episodes(buffer)


def _cut_episodes(buffer: Any) -> None:
    """The environments start new episodes, which must not seem to go on from the stored ones."""
    last = buffer.pos - 1
    if hasattr(buffer, "truncate_last_trajectory"):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            buffer.truncate_last_trajectory()
    elif buffer.optimize_memory_usage:
        buffer.dones[last] = True
    else:
        buffer.timeouts[last] = np.where(buffer.dones[last], buffer.timeouts[last], True)
