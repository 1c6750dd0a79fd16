"""Encodes what scripts pass as videos. A bad one raises ValueError with the reason."""

from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from epochal._tracking import images, webm
from epochal._tracking import media_values as values
from epochal.protocol import limits

_SMALL_SIDE = 256
"""Smaller frames are enlarged towards this, because VP8 keeps one colour for every four pixels."""


def split(videos: Any) -> list[Any]:
    """The videos of a list or a batch, or the only one. A list of frames is one video."""
    if values.dimensions(videos) == 5:
        values.check_count(videos)
        found = list(videos)
    else:
        found = [videos] if values.is_list(videos) and videos and _is_frame(videos[0]) else values.items_of(videos)
    found = [_time_first(video) for video in found]
    pixels = 0
    for frames in found:
        if values.is_list(frames) or values.dimensions(frames):
            values.check_limit(len(frames), limits.VIDEO_FRAMES, "frames")
            pixels += len(frames) and len(frames) * images.count_pixels(frames[0])
    values.check_limit(pixels, limits.VIDEO_PIXELS, "pixels in all its frames")
    return found


def _is_frame(value: Any) -> bool:
    if values.dimensions(value) == 3:
        return value.shape[0] in images.CHANNELS or value.shape[2] in images.CHANNELS
    return values.dimensions(value) == 2 or isinstance(value, Image.Image)


def _time_first(video: Any) -> Any:
    """Video models take (C, T, H, W), which is meant only where no other order fits."""
    if values.dimensions(video) == 4 and video.shape[0] in images.CHANNELS and not _is_frame(video[0]):
        return video.swapaxes(0, 1)
    return video


def encode(video: Any, fps: object) -> tuple[str, bytes | Path]:
    if values.is_file(video):
        content, start = values.opened(video)
        return f"video{_suffix(start)}", content
    if isinstance(fps, bool) or not isinstance(fps, Real) or not 0.01 <= float(fps) <= 1000:
        raise ValueError(f"fps is {fps!r}, not a number from 0.01 to 1,000")
    frames = _frames(video)
    height, width = frames[0].shape[:2]
    values.check_limit(max(height, width), webm.LONGEST_SIDE, "pixels on a side")
    scale = max(1, _SMALL_SIDE // max(height, width))
    size = (width * scale, height * scale)
    pictures = (Image.fromarray(frame).convert("RGB") for frame in images.to_pixels(frames))
    return "video.webm", webm.write(
        (each.resize(size, Image.Resampling.NEAREST) for each in pictures), size, float(fps)
    )


def _frames(video: Any) -> list[NDArray[Any]]:
    if values.is_array(video):
        if values.dimensions(video) not in (3, 4) or (len(video.shape) == 3 and video.shape[2] in (3, 4)):
            raise ValueError(f"its shape {tuple(video.shape)} is not (T, H, W), (T, H, W, C) or (T, C, H, W)")
        video = values.on_host(video)
    elif not values.is_list(video):
        raise ValueError(f"it is a {type(video).__name__}, not an array, a list of frames or a path")
    frames = [images.channels_last(np.asarray(f.convert("RGB")) if isinstance(f, Image.Image) else f) for f in video]
    if not frames:
        raise ValueError("it has no frames")
    for number, frame in enumerate(frames):
        if frame.shape[:2] != frames[0].shape[:2]:
            raise ValueError(f"frame {number} has the size {frame.shape[:2]}, and the first {frames[0].shape[:2]}")
    return frames


def _suffix(start: bytes) -> str:
    if start[4:8] == b"ftyp":
        return ".mp4"
    if start.startswith(b"\x1a\x45\xdf\xa3"):
        return ".webm"
    if start.startswith(b"GIF8"):
        return ".gif"
    if start.startswith(b"RIFF") and start[8:12] == b"WEBP":
        return ".webp"
    raise ValueError("it is not an MP4, WebM, GIF or WebP file. Store it with log_file")
