"""Decodes image files of any size and colour mode into one array."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from epochal_worker.training.datasets.source import DatasetError, check_fits

_FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
SUFFIXES = {suffix for suffix, name in Image.registered_extensions().items() if name in _FORMATS}
_NAMED = 5


def decode(files: Sequence[Path], size: int) -> np.ndarray:
    """Bytes by image, row, column and channel. There are three channels, or one if every image is grey."""
    # A byte for each value here, and four more once it is a float.
    check_fits(len(files) * size * size * 3 * 5, "Lower image_size, or use fewer images.")
    print(f"Decoding {len(files):,} images.", flush=True)
    pixels = np.empty((len(files), size, size, 3), np.uint8)

    def fill(index: int) -> str | None:
        try:
            pixels[index] = _square(files[index], size)
        except UnidentifiedImageError:
            return f"{files[index]} (not an image)"
        except Exception as error:  # Pillow's decoders raise many kinds.
            return f"{files[index]} ({error})"
        return None

    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        damaged = [problem for problem in pool.map(fill, range(len(files))) if problem]
    if damaged:
        named = ", ".join(damaged[:_NAMED]) + (", ..." if len(damaged) > _NAMED else "")
        raise DatasetError(f"{len(damaged):,} of its images cannot be read: {named}. Replace or delete them.")
    is_grey = all((image == image[..., :1]).all() for image in pixels)
    return pixels[..., :1] if is_grey else pixels


def _square(path: Path, size: int) -> np.ndarray:
    """Upright, scaled until its shorter side is `size`, and cut to the centre."""
    with Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]) as opened:
        opened.draft(None, (2 * size, 2 * size))  # A large JPEG decodes many times faster at a fraction of its size.
        image = _eight_bits(ImageOps.exif_transpose(opened))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(ImageOps.fit(image.convert("RGB"), (size, size), Image.Resampling.BILINEAR))


def _eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deeper values at 255, which leaves a white or a black picture."""
    if not image.mode.startswith(("I", "F")):
        return image
    values, white = np.asarray(image), 1 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"its values are not between 0 and {white}")
    return Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
