"""The histograms, images, sounds and texts of event files: in torch's and TF1's own fields, or as TF2's tensors."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from epochal._spool.staging import LoggedFile
from epochal.importers import media
from epochal.importers.event_messages import Tensor
from epochal.importers.staging import Stage, StagedRun
from epochal.integrations._buckets import as_edges
from epochal.protocol.files import MediaKind

_FLOATS = {1: ("<f4", "float_val"), 2: ("<f8", "double_val")}


def take(stage: Stage, run: StagedRun, name: str, plugin: bytes | None, event: Any, value: Any) -> bool:
    """Returns whether the value is of such a kind."""
    strings = list(value.tensor.string_val)
    if value.HasField("histogram") or plugin == b"histograms":
        try:
            stage.add_histogram(run, name, event.step, event.wall_time or None, *_binned(value))
        except ValueError as error:
            stage.skip("histograms that cannot be read", f"at step {event.step}: {error}", name=name)
    elif value.HasField("image") or plugin == b"images":
        files = [value.image.data] if value.HasField("image") else strings[2:]  # TF2 starts with the width and height.
        is_video = bool(files) and files[0].startswith(b"GIF8")  # As `add_video` writes it.
        _add(stage, run, "video" if is_video else "image", name, event.step, files)
    elif value.HasField("audio") or plugin == b"audio":
        _add(stage, run, "audio", name, event.step, [value.audio.data] if value.HasField("audio") else strings[::2])
    elif plugin == b"text":
        shape = [dim.size for dim in value.tensor.shape.dim]
        width = max(1, shape[-1]) if len(shape) > 1 else 1
        text = b"\n".join(b"\t".join(strings[start : start + width]) for start in range(0, len(strings), width))
        stage.add_item(run, "text", name.removesuffix("/text_summary"), event.step, text, media.as_text)
    else:
        return False
    return True


def _binned(value: Any) -> tuple[Any, Any]:
    if value.HasField("histogram"):
        found = value.histogram
        return as_edges(found.min, found.max, list(found.limits), list(found.counts))
    tensor = value.tensor
    if tensor.dtype not in _FLOATS or [dim.size for dim in tensor.shape.dim][1:] != [3]:
        raise ValueError("it is not a row of two edges and a count for each bucket")
    dtype, field = _FLOATS[tensor.dtype]
    numbers = np.frombuffer(tensor.content, dtype) if tensor.content else np.array(getattr(tensor, field), dtype)
    lefts, rights, counts = numbers.reshape(-1, 3).T
    return as_edges(lefts.min(initial=np.inf), rights.max(initial=-np.inf), rights, counts)


def _add(stage: Stage, run: StagedRun, kind: MediaKind, name: str, step: int, files: list[bytes]) -> None:
    if files:  # TF2 writes an empty batch as an empty list.
        stage.add_item(run, kind, name, step, Tensor(string_val=files).SerializeToString(), partial(_unpack, kind))


def _unpack(kind: MediaKind, data: bytes) -> Iterable[LoggedFile]:
    files = list(Tensor.FromString(data).string_val)
    return media.as_files(kind, files, [None] * len(files))
