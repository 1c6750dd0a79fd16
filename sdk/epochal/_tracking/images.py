"""Encodes what scripts pass as images. A bad one raises ValueError with the reason."""

import io
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from epochal._state import modules
from epochal._tracking.media_values import (
    check_bytes,
    check_count,
    check_limit,
    dimensions,
    explained,
    is_array,
    is_file,
    items_of,
    on_host,
    to_numpy,
)
from epochal.protocol import limits

_SUFFIXES = {"PNG": ".png", "JPEG": ".jpg", "MPO": ".jpg", "GIF": ".gif", "WEBP": ".webp"}
CHANNELS = (1, 3, 4)


class Image:
    """Marks a table's cell as an image, or gives a caption to one image of a list.

    It is encoded at once, so the array or figure can then be changed. A bad one is reported when it is logged.

    Args:
        data: One image, as `Writer.log_image` takes it.
        caption: One line that is shown with it.
    """

    def __init__(self, data: Any, caption: str | None = None) -> None:
        self.caption: str | None = data.caption if caption is None and isinstance(data, Image) else caption
        """Its caption, if it has one."""
        self._encoded: tuple[str, bytes] | str
        try:
            self._encoded = encode(data)
        except (OSError, ValueError) as error:
            self._encoded = str(error)


def is_image(value: object) -> bool:
    """Whether it is an image by its type alone: an `Image`, or one of PIL's."""
    pil = sys.modules.get("PIL.Image")
    return isinstance(value, Image) or (pil is not None and isinstance(value, pil.Image))


def encode(image: Any) -> tuple[str, bytes]:
    """The name and the bytes of a file that browsers show."""
    if isinstance(image, Image):
        if isinstance(image._encoded, str):
            raise ValueError(image._encoded)
        return image._encoded
    with explained():
        return _encode(image)


def _encode(image: Any) -> tuple[str, bytes]:
    from PIL import Image, UnidentifiedImageError

    if is_file(image):
        check_bytes(image)
        data = image if isinstance(image, bytes) else Path(image).read_bytes()
        try:
            image = Image.open(io.BytesIO(data))
        except UnidentifiedImageError:
            raise ValueError("it is not a raster image of a known format. Store it with log_file") from None
        if image.format in _SUFFIXES:
            return f"image{_SUFFIXES[image.format]}", data
    if figure_of(image) is not None:
        return draw(image)
    check_pixels([image])
    if isinstance(image, Image.Image) and image.mode == "F":
        image = np.asarray(image)
    if not isinstance(image, Image.Image):
        image = Image.fromarray(next(to_pixels([channels_last(image)])))
    if image.mode not in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"):
        image = image.convert("RGBA" if image.mode in ("PA", "RGBa") else "RGB")
    image.save(out := io.BytesIO(), "PNG", compress_level=3)
    return "image.png", out.getvalue()


def split(images: Any) -> list[Any]:
    """The images of a list or a batch, or the only one. A batch is scaled as a whole, so that its images compare."""
    if dimensions(images) == 4:
        check_count(images)
        check_pixels(images)
        return list(to_pixels([channels_last(image) for image in on_host(images)]))
    found = items_of(images)
    check_pixels(found)
    return found


def figure_of(value: Any) -> Any:
    """What can `savefig`: a figure, `pyplot`, a seaborn grid, or the figure of some Axes. None for anything else."""
    if isinstance(value, np.ndarray) and value.dtype == object and value.size:  # pandas returns arrays of Axes.
        value = value.flat[0]
    for _ in range(3):  # Axes may be in a subfigure.
        if hasattr(value, "savefig"):
            return value
        value = getattr(value, "figure", None)
    return None


def draw(value: Any, **options: Any) -> tuple[str, bytes]:
    if (figure := figure_of(value)) is None:
        raise ValueError(f"it is a {type(value).__name__}, not a Matplotlib figure, its Axes or pyplot")
    if hasattr(figure, "get_fignums"):
        if not figure.get_fignums():
            raise ValueError("pyplot has no open figure. Log it before show or close")
        figure = figure.gcf()
    check_pixels([figure])
    figure.savefig(out := io.BytesIO(), format="png", **options)
    return "image.png", out.getvalue()


def count_pixels(image: Any) -> int:
    """From its shape alone. What is encoded already counts as none."""
    if shape := tuple(getattr(image, "shape", ())):
        return math.prod(shape) // (min(shape[0], shape[2], 4) or 1 if len(shape) == 3 else 1)
    if hasattr(image, "get_size_inches"):
        return int(math.prod(image.get_size_inches()) * image.dpi**2)
    return math.prod(image.size) if is_image(image) and not isinstance(image, Image) else 0


def check_pixels(images: Iterable[Any]) -> None:
    check_limit(sum(map(count_pixels, images)), limits.IMAGE_PIXELS, "pixels")


def channels_last(image: Any) -> NDArray[Any]:
    """As (H, W), or (H, W, C) with 3 or 4 channels."""
    if not is_array(image):
        raise ValueError(f"it is a {type(image).__name__}, not an array of numbers, a PIL image, a figure or a path")
    array = to_numpy(image)
    if array.ndim == 3:
        # Where both orders fit, a tensor has torch's.
        is_first = array.shape[0] in CHANNELS if modules.is_tensor(image) else array.shape[2] not in CHANNELS
        array = array.transpose(1, 2, 0) if is_first else array
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in CHANNELS)):
        raise ValueError(
            f"its shape {tuple(image.shape)} is not (H, W), (H, W, C) or (C, H, W) with 1, 3 or 4 channels"
        )
    return array[:, :, 0] if array.shape[2:] == (1,) else array


def to_pixels(images: Sequence[NDArray[Any]]) -> Iterator[NDArray[np.uint8]]:
    """All floats share one range: from 0 to 1, or their own if that is wider."""
    low, high = 0.0, 1.0
    for image in images:
        if image.dtype.kind == "f":
            finite = image[np.isfinite(image)]
            low, high = min(low, float(finite.min(initial=0))), max(high, float(finite.max(initial=1)))
    low, high = low / 2, high / 2  # Halved, so that no range overflows.
    for image in images:
        if image.dtype.kind in "bf":
            halved = np.nan_to_num(image.astype(np.float64) / 2, copy=False, nan=low, posinf=high, neginf=low)
            yield np.rint((halved - low) / (high - low) * 255).astype(np.uint8)
        else:
            yield image if image.dtype == np.uint8 else np.clip(image.astype(np.float64), 0, 255).astype(np.uint8)
