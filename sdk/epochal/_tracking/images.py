"""Encodes what scripts pass as images. A bad one raises ValueError with the reason."""

import io
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from epochal._state import modules

_SUFFIXES = {"PNG": ".png", "JPEG": ".jpg", "MPO": ".jpg", "GIF": ".gif", "WEBP": ".webp"}
_CHANNELS = (1, 3, 4)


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
    try:
        return _encode(image)
    except (OSError, ValueError):
        raise
    except Exception as error:  # Such as from a sparse tensor, or a figure that cannot be drawn.
        raise ValueError(f"it cannot be encoded: {error!r}") from None


def _encode(image: Any) -> tuple[str, bytes]:
    from PIL import Image, UnidentifiedImageError

    if isinstance(image, str | os.PathLike | bytes):
        data = image if isinstance(image, bytes) else Path(image).read_bytes()
        try:
            image = Image.open(io.BytesIO(data))
        except (UnidentifiedImageError, Image.DecompressionBombError):
            raise ValueError("it is not a raster image of a known format. Store it with log_file") from None
        if image.format in _SUFFIXES:
            return f"image{_SUFFIXES[image.format]}", data
    out = io.BytesIO()
    if hasattr(image, "savefig"):
        image.savefig(out, format="png")
    else:
        if isinstance(image, Image.Image) and image.mode == "F":
            image = np.asarray(image)
        picture = image if isinstance(image, Image.Image) else Image.fromarray(_pixels(image))
        if picture.mode not in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"):
            picture = picture.convert("RGBA" if picture.mode in ("PA", "RGBa") else "RGB")
        picture.save(out, "PNG", compress_level=3)
    return "image.png", out.getvalue()


def _pixels(image: Any) -> Any:
    if modules.is_tensor(image):
        image = image.detach().cpu()
        image = (image.float() if image.is_floating_point() else image).numpy()
        if image.ndim == 3 and image.shape[0] in _CHANNELS:  # Where both orders fit, a tensor has torch's.
            image = image.transpose(1, 2, 0)
    if not isinstance(image, np.ndarray) or image.dtype.kind not in "buif":
        raise ValueError(f"it is a {type(image).__name__}, not an array of numbers, a PIL image, a figure or a path")
    if image.ndim == 3 and image.shape[2] not in _CHANNELS:
        image = image.transpose(1, 2, 0)
    if not image.size or not (image.ndim == 2 or (image.ndim == 3 and image.shape[2] in _CHANNELS)):
        raise ValueError("its shape is not (H, W), (H, W, C) or (C, H, W) with 1, 3 or 4 channels")
    if image.dtype.kind in "bf":
        image = image.astype(np.float64) / 2  # Halved, so that no range overflows.
        finite = image[np.isfinite(image)]
        low, high = float(finite.min(initial=0)), float(finite.max(initial=0.5))
        image = np.rint((np.nan_to_num(image, nan=low, posinf=high, neginf=low) - low) / (high - low) * 255)
    pixels = image if image.dtype == np.uint8 else np.clip(image.astype(np.float64), 0, 255).astype(np.uint8)
    return pixels[:, :, 0] if pixels.shape[2:] == (1,) else pixels
