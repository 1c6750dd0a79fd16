"""Reads the scalars and hyperparameters of a folder's TensorBoard event files, and hands on their other values."""

import struct
from typing import IO, Any

import numpy as np
from google.protobuf.message import DecodeError

from epochal.importers import event_media, records
from epochal.importers.event_messages import Event, HParams
from epochal.importers.staging import EARLIEST_DATE, Stage
from epochal.protocol import limits
from epochal.protocol.batch import Floats

_HEAD_BYTES = 18
_LONGEST_SIMPLE = 1024
_SESSION_START = 1
_BFLOAT16 = 14
# For each of TensorFlow's data types, its code in `struct` and the list that holds it when it is not raw.
_TYPES = {
    1: ("<f", "float_val"),
    2: ("<d", "double_val"),
    3: ("<i", "int_val"),
    4: ("<B", "int_val"),
    5: ("<h", "int_val"),
    6: ("<b", "int_val"),
    9: ("<q", "int64_val"),
    10: ("<?", "bool_val"),
    _BFLOAT16: ("<f", "half_val"),
    17: ("<H", "int_val"),
    19: ("<e", "half_val"),
    22: ("<I", "uint32_val"),
    23: ("<Q", "uint64_val"),
}


def _text(raw: bytes) -> str:
    return raw.decode(errors="replace")


def _as_simple(some: records.Records) -> tuple[list[bytes], Floats]:
    """Reads each event as if it were 0x09, its time, 0x10, its step as a varint, a summary, and a float32 to end it.

    Gives the summaries, which are empty where that cannot be so, and a row as in `POINT` for each.
    """
    lengths = some.ends - some.starts
    points = np.zeros((len(lengths), 4))
    fits = (lengths >= _HEAD_BYTES) & (lengths <= _LONGEST_SIMPLE)
    if not fits.any():
        return [b""] * len(lengths), points
    head = some.gather(np.where(fits, some.starts, 0), _HEAD_BYTES)
    varint, places = head[:, 10:], np.arange(8)
    last = (varint < 0x80).argmax(axis=1)
    steps = ((varint & 0x7F).astype(np.int64) << 7 * places).sum(axis=1, where=places <= last[:, None])
    fits &= (head[:, 0] == 0x09) & (head[:, 9] == 0x10) & (varint < 0x80).any(axis=1) & (steps < limits.STEP_MAGNITUDE)
    times = head[:, 1:9].copy().view("<f8")[:, 0]
    with np.errstate(invalid="ignore"):  # A NaN may be a signalling one.
        points[:, 1], points[:, 2] = steps, np.where(times == 0, np.nan, times)
        points[:, 3] = some.gather(some.ends - 4, 4).view("<f4")[:, 0]
    bounds = zip((some.starts + 11 + last).tolist(), np.where(fits, some.ends - 4, 0).tolist(), strict=True)
    return [some.data[start:end] for start, end in bounds], points


class EventReader:
    """Takes the files of one run, the oldest first."""

    def __init__(self, stage: Stage) -> None:
        self._stage, self._run = stage, stage.run()
        self._plugins: dict[bytes, bytes] = {}  # A tag's plugin may be named only on its first value.
        self._series: dict[bytes, int] = {}  # By the bytes of a summary that is one simple value, up to that value.

    def read(self, file: IO[bytes], name: str) -> None:
        """Nearly all events differ from an earlier one only in their numbers. Those skip protobuf, which is slower."""
        for some in records.read(file, lambda text: self._stage.note(f"{name} {text}")):
            summaries, points = _as_simple(some)
            points[:, 0] = [self._series.get(summary, -1) for summary in summaries]
            starts, ends, done = some.starts.tolist(), some.ends.tolist(), 0
            for index in np.flatnonzero(points[:, 0] < 0).tolist():
                if done < index:
                    self._stage.extend(self._run, points[done:index])
                done = index + 1
                try:
                    event = Event.FromString(some.data[starts[index] : ends[index]])
                    self._take(event)
                except DecodeError:
                    self._stage.skip("records that are not events", f"in {name}")
                    continue
                if summaries[index] and event.summary.value and event.summary.value[0].HasField("simple_value"):
                    self._learn(summaries[index], event.summary.value[0].tag)
            self._stage.extend(self._run, points[done:])

    def _learn(self, summary: bytes, tag: bytes) -> None:
        if summary not in self._series and (series := self._run.series.get(_text(tag))) is not None:
            plain = Event(summary={"value": [{"tag": tag, "simple_value": 0}]})
            if plain.SerializeToString()[:-4] == summary:
                self._series[summary] = series

    def _take(self, event: Any) -> None:
        if not (values := event.summary.value):
            if event.session_log.status == _SESSION_START:
                self._stage.purge(self._run, event.step)
            elif event.HasField("graph_def"):
                self._stage.skip("graphs")
            elif event.HasField("file_version") and event.wall_time >= EARLIEST_DATE:
                self._run.opened = min(self._run.opened, event.wall_time)
        for value in values:
            number = value.simple_value if value.HasField("simple_value") else self._other(event, value)
            if number is not None:
                name = _text(value.tag or value.node_name)
                self._stage.add(self._run, name, event.step, event.wall_time or None, number)

    def _other(self, event: Any, value: Any) -> float | None:
        data = value.metadata.plugin_data
        if data.plugin_name:
            self._plugins[value.tag] = data.plugin_name
        plugin = self._plugins.get(value.tag)
        if plugin == b"hparams":
            for entry in HParams.FromString(data.content).session_start_info.hparams:
                self._run.config[_text(entry.key)] = _hyperparameter(entry.value)
        elif plugin in (b"scalars", None) and value.HasField("tensor"):
            if (number := _scalar(value.tensor)) is not None:
                return number
            self._stage.skip("tensors that are not one number")
        elif not event_media.take(self._stage, self._run, _text(value.tag or value.node_name), plugin, event, value):
            self._stage.skip(f"values of the plugin {_text(plugin[:60])!r}" if plugin else "other values")
        return None


def _scalar(tensor: Any) -> float | None:
    if tensor.dtype not in _TYPES or any(dim.size != 1 for dim in tensor.shape.dim):
        return None
    code, field = _TYPES[tensor.dtype]
    if not (raw := tensor.content):
        listed = getattr(tensor, field)
        if len(listed) > 1:
            return None
        number = listed[0] if listed else 0  # TensorFlow leaves out zeros.
        if field != "half_val":
            return float(number)
        raw = struct.pack("<H", number & 0xFFFF)
    if tensor.dtype == _BFLOAT16:
        raw = b"\0\0" + raw
    return float(struct.unpack(code, raw)[0]) if len(raw) == struct.calcsize(code) else None


def _hyperparameter(value: Any) -> float | str | None:
    if value.HasField("number"):
        number: float = value.number
        return int(number) if number.is_integer() and abs(number) < 2**53 else number
    if value.HasField("flag"):
        return bool(value.flag)
    return _text(value.text) if value.HasField("text") else None
