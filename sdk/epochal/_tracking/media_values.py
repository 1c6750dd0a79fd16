"""What images, videos and sounds share as scripts pass them: arrays, files, lists, and the limits on these."""

import os
from collections import deque
from collections.abc import Iterator, Sized
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from epochal._state import modules
from epochal.protocol import limits


@contextmanager
def explained() -> Iterator[None]:
    """Whatever a bad value raises, such as a sparse tensor or a figure that cannot be drawn, becomes a ValueError."""
    try:
        yield
    except (OSError, ValueError):
        raise
    except Exception as error:
        raise ValueError(f"it cannot be encoded: {error!r}") from None


def is_file(value: object) -> bool:
    return isinstance(value, str | os.PathLike | bytes)


def is_list(value: object) -> bool:
    return isinstance(value, list | tuple | deque)


def is_array(value: object) -> bool:
    return hasattr(value, "shape") and hasattr(value, "__array__")


def dimensions(value: Any) -> int:
    return len(value.shape) if is_array(value) else 0


def on_host(array: Any) -> Any:
    """One copy from the GPU, instead of one for each item. A tensor stays a tensor."""
    return array.detach().cpu() if modules.is_tensor(array) else np.asarray(array)


def to_numpy(value: Any) -> NDArray[Any]:
    value = on_host(value)
    if modules.is_tensor(value):  # NumPy lacks the narrow floats.
        value = (value.float() if value.is_floating_point() and value.element_size() < 4 else value).numpy()
    if value.dtype.kind not in "buif":
        raise ValueError(f"it holds {value.dtype}, not real numbers")
    return np.asarray(value)


def items_of(value: Any) -> list[Any]:
    if not is_list(value):
        return [value]
    check_count(value)
    return list(value)


def check_count(items: Sized) -> None:
    if not len(items):
        raise ValueError("it is empty")
    check_limit(len(items), limits.MEDIA_LIST, "items")


def check_bytes(*files: Any) -> None:
    for file in files:
        if not isinstance(file, bytes) and not Path(file).is_file():
            raise ValueError(f"{str(file)[:200]!r} is not a file")
    size = sum(len(file) if isinstance(file, bytes) else Path(file).stat().st_size for file in files)
    check_limit(size, limits.MEDIA_BYTES, "bytes", "Store it with log_file")


def check_limit(count: int, most: int, unit: str, remedy: str = "Log less at once") -> None:
    if count > most:
        raise ValueError(f"it has {count:,} {unit}, and the limit is {most:,}. {remedy}")


def opened(file: Any) -> tuple[bytes | Path, bytes]:
    """A file as the spool takes it, and its first bytes. They tell its format, since a suffix may be wrong."""
    if isinstance(file, bytes):
        return file, file[:16]
    with Path(file).open("rb") as stream:
        return Path(file), stream.read(16)
