"""Turns values into the cells of `protocol.logged_tables`."""

import enum
import hashlib
import math
import numbers
import sys
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from epochal import _config, _masking
from epochal._spool.staging import LoggedFile
from epochal._state import modules
from epochal._tracking import images
from epochal._tracking.clips import Clip, Video
from epochal.protocol import limits, logged_tables
from epochal.protocol.base import spell

_EXACT = 2**53


class Cells:
    """Those of one table, whose values it counts and whose files it keeps."""

    def __init__(self) -> None:
        self.files: dict[str, LoggedFile] = {}
        self._mask = _masking.masker()
        self._values = self._file_bytes = 0

    def text(self, text: str) -> str:
        return self._mask(_config.valid_text(text))

    def column(self, name: str, first: int, values: list[Any]) -> list[Any]:
        """`first` is the number of the first value's row."""
        self._count(len(values))
        if self._are_cells(values):
            return values
        cells: list[Any] = []
        try:
            for value in values:
                cells.append(self._cell(value, 0))
        except ValueError as error:
            raise ValueError(f"in row {first + len(cells)} of column {name[:100]!r}, {error}") from None
        return cells

    def _are_cells(self, values: list[Any]) -> bool:
        """Most columns need no change, which is far cheaper to tell for many values at once."""
        kinds = set(map(type, values))
        if type(None) in kinds:
            kinds.remove(type(None))
            values = [value for value in values if value is not None]
        if kinds == {str}:
            if sum(map(len, values)) > 64 * limits.MIB:
                return False
            joined = "\n".join(values)
            return self.text(joined) == joined
        if kinds == {int}:
            return bool(min(values) > -_EXACT and max(values) < _EXACT)
        return math.isfinite(sum(values)) if kinds == {float} else kinds <= {bool}

    def _count(self, values: int) -> None:
        self._values += values
        if self._values > limits.TABLE_VALUES:
            raise ValueError(f"a table has at most {limits.TABLE_VALUES:,} values, with those in its cells' lists")

    def _cell(self, value: Any, depth: int) -> Any:
        if depth > limits.TABLE_DEPTH:
            raise ValueError(f"a cell is at most {limits.TABLE_DEPTH} levels deep, and cannot contain itself")
        if value is None or type(value) is bool:
            return value
        if isinstance(value, enum.Enum):
            return self._cell(value.value, depth)
        if isinstance(value, float | np.floating):
            return float(value) if math.isfinite(value) else {"type": "float", "value": spell(float(value))}
        if isinstance(value, int):
            if abs(value) >= 10**logged_tables.INTEGER_DIGITS:
                raise ValueError(f"an integer has at most {logged_tables.INTEGER_DIGITS} digits")
            return int(value) if abs(value) < _EXACT else {"type": "integer", "value": str(int(value))}
        if isinstance(value, str):
            if len(value) > limits.TABLE_ROW_BYTES:
                raise ValueError(f"a table's row is at most 1 MiB, and this text has {len(value):,} characters")
            return self.text(value)
        if isinstance(value, list | tuple | set | frozenset | range):
            self._count(len(value))
            items = sorted(value, key=repr) if isinstance(value, set | frozenset) else list(value)
            return items if self._are_cells(items) else [self._cell(item, depth + 1) for item in items]
        if images.is_image(value) or hasattr(value, "savefig"):
            return self._file("image", value, *images.encode(value))
        if isinstance(value, Clip):
            return self._file("video" if isinstance(value, Video) else "audio", value, *value._file())
        if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
            return None
        if isinstance(value, datetime):
            return {"type": "time", "value": datetime.isoformat(value)}
        if isinstance(value, date):
            return {"type": "date", "value": value.isoformat()}
        if (fields := _config.fields_of(value)) is not None:
            self._count(len(fields))
            cells = {self.text(str(key)): self._cell(item, depth + 1) for key, item in fields.items()}
            return {"type": "object", "value": cells}
        return self._cell(_simpler(value), depth)

    def _file(self, kind: str, marked: object, name: str, data: bytes) -> dict[str, str]:
        path = f"media/{hashlib.sha256(data).hexdigest()[:32]}{PurePosixPath(name).suffix}"
        if path not in self.files:
            self.files[path] = LoggedFile(path, data)
            self._file_bytes += len(data)
            if len(self.files) >= limits.MEDIA_FILES or self._file_bytes > limits.MEDIA_BYTES:
                most = f"{limits.MEDIA_FILES - 1:,} different images, videos and sounds"
                raise ValueError(f"a table has at most {most}, of 1 GiB in all")
        cell = {"type": kind, "value": path}
        caption = getattr(marked, "caption", None)
        return cell if caption is None else cell | {"caption": self.text(str(caption))}


def _simpler(value: Any) -> Any:
    """One step nearer to Python's own types."""
    if isinstance(value, np.datetime64):
        is_day = np.datetime_data(value.dtype)[0] in ("Y", "M", "W", "D")
        moment = value.astype("datetime64[D]" if is_day else "datetime64[us]").item()
        return str(value) if isinstance(moment, int) else moment  # Python's dates end with the year 9999.
    if isinstance(value, np.timedelta64):
        return None if np.isnat(value) else float(value / np.timedelta64(1, "s"))
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="backslashreplace")
    if isinstance(value, np.ndarray) or modules.is_tensor(value):
        if (size := math.prod(value.shape)) > limits.TABLE_ROW_BYTES // 2:
            raise ValueError(f"an array of {size:,} values does not fit in a row. Mark an image with epochal.Image")
        if isinstance(value, np.ndarray) and value.dtype.kind in "mM":
            return list(value) if value.ndim else value[()]
    if isinstance(value, Decimal) and value.is_finite() and value == value.to_integral_value():
        return int(value)
    if hasattr(type(value), "tolist") and not isinstance(value, np.complexfloating):
        return value.tolist()
    return float(value) if isinstance(value, numbers.Real | Decimal) else str(value)
