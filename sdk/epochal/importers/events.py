"""Reads the scalars and hyperparameters of a folder's TensorBoard event files."""

import struct
from typing import IO, Any

from google.protobuf.message import DecodeError

from epochal.importers import records
from epochal.importers.event_messages import Event, HParams
from epochal.importers.staging import Stage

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
        for payload in records.payloads(file, lambda text: self._stage.note(f"{name} {text}")):
            try:
                self._take(Event.FromString(payload))
            except DecodeError:
                self._stage.skip("records that are not events", f"in {name}")

    def _take(self, event: Any) -> None:
        if not (values := event.summary.value):
            if event.session_log.status == _SESSION_START:
                self._stage.purge(self._run, event.step)
            elif event.HasField("graph_def"):
                self._stage.skip("graphs")
        for value in values[:]:  # A list is quicker to go through than protobuf's container.
            number = value.simple_value if value.HasField("simple_value") else self._other(value)
            if number is not None:
                name = (value.tag or value.node_name).decode("utf-8", "replace")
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
