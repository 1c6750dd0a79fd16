"""Where each tensor goes in a safetensors file, and where the file is cut into blobs.

The safetensors library would copy every tensor once more to write a file, and chooses the order itself. The format is
a u64 length, a JSON header and the tensors' bytes, so it is laid out and read here.
"""

import json
import math
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

from epochal.protocol import limits
from epochal.protocol.files import check_path

INDEX = "epochal.json"

_CODES = {
    "bool": "BOOL", "uint8": "U8", "int8": "I8", "uint16": "U16", "int16": "I16", "uint32": "U32", "int32": "I32",
    "uint64": "U64", "int64": "I64", "float16": "F16", "bfloat16": "BF16", "float32": "F32", "float64": "F64",
    "float8_e4m3fn": "F8_E4M3", "float8_e5m2": "F8_E5M2", "complex64": "C64",
}  # fmt: skip
DTYPES = {code: name for name, code in _CODES.items()}


def file_name(part: str) -> str:
    return check_path(f"{quote(part, safe='')}.safetensors")


def itemsize(code: str) -> int:
    return 1 if code == "BOOL" else int(code.partition("_")[0].lstrip("BCFIU")) // 8


def dtype_code(tensor: Any) -> str | None:
    return _CODES.get(str(tensor.dtype).removeprefix("torch."))


class Spec(NamedTuple):
    code: str
    itemsize: int
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return self.itemsize * math.prod(self.shape)


class Layout(NamedTuple):
    header: bytes
    places: dict[str, tuple[int, bool]]
    """Each tensor's offset in the file, and whether a blob starts there."""
    size: int
    tiny: int


def plan(tensors: Mapping[str, Spec]) -> Layout:
    """A tensor gets blobs of its own, so that an unchanged one is stored once. Tiny ones share, to save requests."""
    sizes = {name: tensor.nbytes for name, tensor in tensors.items()}
    total = sum(sizes.values())
    tiny = max(4 * limits.KIB, min(limits.MIB, total // 256))
    # The widest types come first, which keeps every tensor aligned.
    names = sorted(tensors, key=lambda name: (-tensors[name].itemsize, sizes[name] < tiny))
    entries: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    places, cut, offset = {}, 0, 0
    for name in names:
        if sizes[name] >= tiny or offset - cut >= tiny:
            cut = offset
        places[name] = offset, cut == offset and total > 4 * tiny
        span = [offset, offset := offset + sizes[name]]
        entries[name] = {"dtype": tensors[name].code, "shape": list(tensors[name].shape), "data_offsets": span}
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    header = struct.pack("<Q", len(text)) + text
    return Layout(
        header, {name: (len(header) + at, cut) for name, (at, cut) in places.items()}, len(header) + offset, tiny
    )
