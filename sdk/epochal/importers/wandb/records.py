"""The records of a `.wandb` file: after a header, a LevelDB log of protocol buffers.

The file is cut into blocks of 32 KiB. A fragment is a CRC-32 of its type and data, a u16 length, its type and its data.
"""

import os
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

from google.protobuf.message import DecodeError

from epochal.importers.staging import UnreadableError

os.environ["WANDB_ERROR_REPORTING"] = "false"  # Or importing the package may set up its own reporting.
from wandb.proto.wandb_internal_pb2 import Record

_MAGIC = b":W&B\xe1\xbe"
_BLOCK_BYTES = 32 * 1024
_FRAGMENT = struct.Struct("<IHB")
_WHOLE, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4


def read(file: IO[bytes], note: Callable[[str], None]) -> Iterator[Any]:
    """Every record that is whole, also those after damage."""
    for data in _payloads(file, note):
        try:
            yield Record.FromString(data)
        except DecodeError:
            note("has a record that W&B's package cannot read.")


def _payloads(file: IO[bytes], note: Callable[[str], None]) -> Iterator[bytes]:
    block, start, at = file.read(_BLOCK_BYTES), 0, len(_MAGIC) + 1
    if not _MAGIC.startswith(block[: len(_MAGIC)]):
        raise UnreadableError("It does not start as a W&B log does.")
    if version := int.from_bytes(block[len(_MAGIC) : at], "little"):
        raise UnreadableError(f"It has format {version}, and this release reads format 0. Upgrade epochal.")
    parts: list[bytes] = []
    is_cut = False
    while block:
        while at < min(len(block), _BLOCK_BYTES - _FRAGMENT.size + 1):
            checksum, size, kind = _FRAGMENT.unpack(block[at : at + _FRAGMENT.size].ljust(_FRAGMENT.size, b"\0"))
            end = at + _FRAGMENT.size + size
            if is_cut := len(block) < end <= _BLOCK_BYTES:
                break
            if zlib.crc32(block[at + _FRAGMENT.size - 1 : end]) != checksum or not _WHOLE <= kind <= _LAST:
                if any(block[at:]):
                    note(f"is damaged from byte {start + at:,} to byte {start + len(block):,}. The rest was read.")
                parts = []
                break
            if kind in (_WHOLE, _FIRST):
                parts = [block[at + _FRAGMENT.size : end]]
            elif parts:
                parts.append(block[at + _FRAGMENT.size : end])
            if parts and kind in (_WHOLE, _LAST):
                yield b"".join(parts)
                parts = []
            at = end
        if len(block) < _BLOCK_BYTES:  # What is appended meanwhile is left for the next import.
            break
        block, start, at = file.read(_BLOCK_BYTES), start + len(block), 0
    if is_cut or parts:
        note("ends mid-record, as a live or killed run's does. All before that was read.")
