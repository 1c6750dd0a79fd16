"""W&B's media types. Each takes a copy when it is made, because its row may be written much later."""

import io
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import epochal
from epochal.integrations.wandb._lacking import Lacking, ignore, ignore_arguments

_DEFAULT_FPS = 4


class Media(Lacking):
    """What `log` takes besides numbers and text."""

    kind = ""
    """Its `_type` in W&B's summary."""
    caption: str | None = None

    @staticmethod
    def named(kind: str) -> "Media":
        """One that holds no content."""
        empty = Media()
        empty.kind = kind
        return empty

    def frozen(self) -> "Media":
        """What later changes to this one do not reach."""
        return self

    def write(self, run: "epochal.Writer", name: str, step: int | None) -> None:
        raise NotImplementedError

    def cell(self) -> Any:
        """What stands for it in a table."""
        ignore(f"wandb.{type(self).__name__} in a table", "Its cells are empty.")
        return None


def _array(data: Any) -> NDArray[Any]:
    if hasattr(data, "detach"):
        data = data.detach().cpu()
        data = data.float() if data.is_floating_point() and data.element_size() < 4 else data
    return np.asarray(data.numpy() if hasattr(data, "numpy") else data)


def _file(data: Any) -> bytes | None:
    if isinstance(data, str | os.PathLike):
        return Path(data).read_bytes()
    if isinstance(data, io.BytesIO):
        return data.getvalue()
    return data if isinstance(data, bytes) else None


def _as_pixels(array: NDArray[Any]) -> NDArray[Any]:
    """W&B takes floats up to 255 as they are, which the SDK would stretch over their range."""
    is_bytes = array.dtype.kind == "f" and array.size and array.min() >= 0 and 1.5 < array.max() <= 255
    return array.astype(np.uint8) if is_bytes else array.copy()


class Image(Media):
    """An array, a tensor, a PIL image, a Matplotlib figure or a file. Masks and boxes are not drawn."""

    kind = "image-file"

    def __init__(self, data_or_path: Any, mode: str | None = None, caption: Any = None, **lacking: Any) -> None:
        for storage in ("file_type", "normalize"):  # The picture is the same whatever these say.
            lacking.pop(storage, None)
        ignore_arguments("wandb.Image", lacking)
        self.caption = None if caption is None else str(caption)
        is_ours = isinstance(data_or_path, Image)
        self.caption = self.caption or (data_or_path.caption if is_ours else None)
        pictures = data_or_path._images if is_ours else _pictures(data_or_path, mode)
        self._images: list[epochal.Image] = [epochal.Image(one, self.caption) for one in pictures]

    def write(self, run: "epochal.Writer", name: str, step: int | None) -> None:
        run.log_image(name, self._images, step)

    def cell(self) -> Any:
        return self._images[0] if self._images else None


def _pictures(data: Any, mode: str | None) -> list[Any]:
    if isinstance(data, io.BytesIO):
        return [data.getvalue()]
    if not hasattr(data, "shape") or str(getattr(data, "dtype", "")) == "object":
        return [data]
    array = _as_pixels(_array(data))
    if hasattr(data, "detach") and array.ndim >= 3 and array.shape[-3] in (1, 3, 4):
        array = np.moveaxis(array, -3, -1)
    if mode not in (None, "L", "RGB", "RGBA"):
        ignore(f"wandb.Image(mode={mode!r})")
    return list(array) if array.ndim == 4 else [array]


class Video(Media):
    """A file, or an array (TCHW, or NTCHW for several side by side). An array becomes WebM, whatever `format` says."""

    kind = "video-file"

    def __init__(
        self,
        data_or_path: Any,
        caption: str | None = None,
        fps: float | None = None,
        format: str | None = None,
        **lacking: Any,
    ) -> None:
        ignore_arguments("wandb.Video", lacking)
        self.caption, self._rate = caption, fps or _DEFAULT_FPS
        self._content: Any = _file(data_or_path)
        if self._content is None:
            self._content = _tiled(_as_pixels(_array(data_or_path)))

    def write(self, run: "epochal.Writer", name: str, step: int | None) -> None:
        run.log_video(name, self._content, step, fps=self._rate, caption=self.caption)

    def cell(self) -> "epochal.Video":
        return epochal.Video(self._content, self.caption, fps=self._rate)


def _tiled(videos: NDArray[Any]) -> NDArray[Any]:
    if videos.ndim != 5 or not videos.size or videos.shape[2] not in (1, 3, 4):
        return videos
    count, frames, channels, height, width = videos.shape
    rows = int(count**0.5)
    columns = -(-count // rows)
    grid = np.zeros((frames, rows * height, columns * width, channels), videos.dtype)
    for number, video in enumerate(videos):
        top, left = number // columns * height, number % columns * width
        grid[:, top : top + height, left : left + width] = np.moveaxis(video, 1, -1)
    return grid


class Audio(Media):
    """A file, or samples with their rate."""

    kind = "audio-file"

    def __init__(self, data_or_path: Any, sample_rate: float | None = None, caption: str | None = None) -> None:
        self.caption, self._rate = caption, sample_rate
        self._content: Any = _file(data_or_path)
        if self._content is None:
            if sample_rate is None:
                raise epochal.UsageError("wandb.Audio needs the sample_rate of its samples.")
            self._content = _array(data_or_path).copy()

    def write(self, run: "epochal.Writer", name: str, step: int | None) -> None:
        run.log_audio(name, self._content, step, sample_rate=self._rate, caption=self.caption)

    def cell(self) -> "epochal.Audio":
        return epochal.Audio(self._content, self.caption, sample_rate=self._rate)


class Html(Media):
    """It is recorded and shown as its source, so that it can run no script."""

    kind = "html-file"

    def __init__(self, data: Any, inject: bool = True, data_is_not_path: bool = False) -> None:
        if hasattr(data, "read"):
            if hasattr(data, "seek"):
                data.seek(0)
            data = data.read()
        elif not data_is_not_path and str(data).endswith(".html") and os.path.isfile(data):  # noqa: PTH113
            data = Path(data).read_bytes()
        self.html: str = data.decode(errors="replace") if isinstance(data, bytes) else str(data)

    def write(self, run: "epochal.Writer", name: str, step: int | None) -> None:
        run.log_text(name, self.html, step)

    def cell(self) -> str:
        return self.html


class Histogram(Media):
    """Values, or the counts and edges that `np.histogram` gives. Values may be NaN or infinite."""

    kind = "histogram"

    def __init__(self, sequence: Any = None, np_histogram: Any = None, num_bins: int = 64) -> None:
        self._values: NDArray[Any] | None = None
        if np_histogram is None:
            values = _array(sequence)
            values = values if values.dtype.kind in "iuf" else values.astype(float)
            try:
                np_histogram = np.histogram(values, num_bins)
            except (ValueError, IndexError):  # NumPy finds no range in them, and the SDK does.
                self._values, np_histogram = values.copy(), ([], [0])
        if len(np_histogram) != 2 or len(np_histogram[0]) + 1 != len(np_histogram[1]):
            raise epochal.UsageError("np_histogram is the counts and the edges, which are one more than the counts.")
        self.histogram: list[float] = _array(np_histogram[0]).tolist()
        self.bins: list[float] = _array(np_histogram[1]).tolist()

    def write(self, run: "epochal.Writer", name: str, step: int | None) -> None:
        if self._values is None:
            run.log_histogram(name, self.histogram, step, edges=self.bins)
        else:
            run.log_histogram(name, self._values, step)


class MediaList(Media):
    """Those of one kind and rate are shown as a grid. Any others go under `NAME/0`, `NAME/1` and so on."""

    kind = "list"

    def __init__(self, items: list[Any]) -> None:
        self._items = items

    def write(self, run: "epochal.Writer", name: str, step: int | None) -> None:
        items = self._items
        kinds = {(type(item), getattr(item, "_rate", None)) for item in items}
        kind, rate = kinds.pop() if len(kinds) == 1 else (None, None)
        captions = [item.caption for item in items]
        if kind is Image:
            run.log_image(name, [image for item in items for image in item._images], step)
        elif kind is Video:
            run.log_video(name, [item._content for item in items], step, fps=rate or _DEFAULT_FPS, caption=captions)
        elif kind is Audio:
            run.log_audio(name, [item._content for item in items], step, sample_rate=rate, caption=captions)
        else:
            for number, item in enumerate(items):
                item.write(run, f"{name}/{number}", step)


class Unrecorded(Media):
    """A subclass stands for the type of its name, which Epochal cannot show, so that the rest of its call is logged."""

    kind = "unrecorded"

    def __init__(self, *_: Any, **__: Any) -> None:
        ignore(f"wandb.{type(self).__name__}", "Its values are not recorded.")

    def write(self, run: "epochal.Writer", name: str, step: int | None) -> None:
        pass

    def cell(self) -> None:
        return None
