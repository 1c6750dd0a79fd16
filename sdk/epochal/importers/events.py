"""Reads the scalars and hyperparameters of a folder's TensorBoard event files."""

import re
import struct
from typing import IO, Any

from google.protobuf.message import DecodeError

from epochal.importers import records
from epochal.importers.event_messages import Event, HParams
from epochal.importers.staging import EARLIEST_DATE, Stage
from epochal.protocol import limits

# An event with one simple value and nothing else: its time, its step as a varint, and its summary up to the value.
_SIMPLE = re.compile(rb"\x09.{8}\x10([\x80-\xff]{0,7}[\x00-\x7f])(\x2a.*).{4}", re.DOTALL)
_TIME_AND_VALUE = struct.Struct("<xdf")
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
_KINDS = {"image": "images", "histogram": "histograms", "audio": "audio clips"}
_PLUGIN_KINDS = {b"images": "images", b"histograms": "histograms", b"audio": "audio clips", b"text": "texts"}


def _text(raw: bytes) -> str:
    return raw.decode(errors="replace")


class EventReader:
    """Takes the files of one run, the oldest first."""

    def __init__(self, stage: Stage) -> None:
        self._stage, self._run = stage, stage.run()
        self._plugins: dict[bytes, bytes] = {}  # A tag's plugin may be named only on its first value.

    def read(self, file: IO[bytes], name: str) -> None:
        """Nearly all events differ from an earlier one only in their numbers. Those skip protobuf, which is slower."""
        add, run = self._stage.add, self._run
        tags: dict[bytes, str] = {}
        varint, step = b"", 0
        for payload in records.payloads(file, lambda text: self._stage.note(f"{name} {text}")):
            simple = _SIMPLE.fullmatch(payload)
            if simple and (tag := tags.get(simple[2])):
                if simple[1] != varint:
                    varint, step = simple[1], 0
                    for byte in reversed(varint):
                        step = step << 7 | byte & 0x7F
                time, number = _TIME_AND_VALUE.unpack(payload[:9] + payload[-4:])
                add(run, tag, step, time or None, number)
                continue
            try:
                event = Event.FromString(payload)
                self._take(event)
            except DecodeError:
                self._stage.skip("records that are not events", f"in {name}")
                continue
            if simple and len(tags) < limits.SERIES_PER_RUN and event.summary.value:
                raw = event.summary.value[0].tag
                plain = Event(summary={"value": [{"tag": raw, "simple_value": 0}]})
                if len(raw) <= limits.METRIC_NAME_CHARS and plain.SerializeToString()[:-4] == simple[2]:
                    tags[simple[2]] = _text(raw)

    def _take(self, event: Any) -> None:
        if not (values := event.summary.value):
            if event.session_log.status == _SESSION_START:
                self._stage.purge(self._run, event.step)
            elif event.HasField("graph_def"):
                self._stage.skip("graphs")
            elif event.HasField("file_version") and event.wall_time >= EARLIEST_DATE:
                self._run.opened = min(self._run.opened, event.wall_time)
        for value in values:
            number = value.simple_value if value.HasField("simple_value") else self._other(value)
            if number is not None:
                name = _text(value.tag or value.node_name)
                self._stage.add(self._run, name, event.step, event.wall_time or None, number)

    def _other(self, value: Any) -> float | None:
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
        elif plugin:
            self._stage.skip(_PLUGIN_KINDS.get(plugin) or f"values of the plugin {_text(plugin[:60])!r}")
        else:
            self._stage.skip(next((kind for field, kind in _KINDS.items() if value.HasField(field)), "other values"))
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
