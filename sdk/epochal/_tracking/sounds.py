"""Encodes what scripts pass as audio. A bad value raises ValueError with the reason."""

import io
import math
import wave
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from epochal._tracking import media_values as values
from epochal.protocol import limits

_LOWEST_RATE, _HIGHEST_RATE = 3000, 768_000
"""Chromium plays no others."""
_FULL_SCALE = 2**15


def split(sounds: Any) -> list[Any]:
    """The sounds of a list or a batch, or the only one. One or two rows are channels, and more are a batch."""
    if values.dimensions(sounds) == 3 or (values.dimensions(sounds) == 2 and 2 < sounds.shape[0] <= sounds.shape[1]):
        values.check_count(sounds)
        found = list(sounds)
    else:
        is_samples = values.is_list(sounds) and sounds and isinstance(sounds[0], Real)
        found = [sounds] if is_samples else values.items_of(sounds)
    values.check_limit(sum(map(_count_samples, found)), limits.AUDIO_SAMPLES, "samples")
    return found


def _count_samples(sound: Any) -> int:
    return len(sound) if values.is_list(sound) else math.prod(sound.shape) if values.is_array(sound) else 0


def encode(sound: Any, sample_rate: object) -> tuple[str, bytes | Path]:
    if values.is_file(sound):
        content, start = values.opened(sound)
        return f"audio{_suffix(start)}", content
    if not (values.is_array(sound) or values.is_list(sound)):
        raise ValueError(f"it is a {type(sound).__name__}, not an array of samples or a path")
    if not isinstance(sample_rate, Real) or not _LOWEST_RATE <= float(sample_rate) <= _HIGHEST_RATE:
        raise ValueError(f"samples need a sample_rate from {_LOWEST_RATE:,} to {_HIGHEST_RATE:,}, not {sample_rate!r}")
    samples = values.to_numpy(sound)
    if not samples.size or not (samples.ndim == 1 or (samples.ndim == 2 and min(samples.shape) <= 2)):
        raise ValueError(f"its shape {samples.shape} is not (T,), (T, C) or (C, T) with 1 or 2 channels")
    samples = samples.T if samples.ndim == 2 and samples.shape[0] < samples.shape[1] else samples
    with wave.open(out := io.BytesIO(), "wb") as file:
        file.setnchannels(samples.size // len(samples))
        file.setsampwidth(2)
        file.setframerate(round(float(sample_rate)))
        file.writeframes(_to_int16(samples).tobytes())
    return "audio.wav", out.getvalue()


def _to_int16(samples: NDArray[Any]) -> NDArray[np.int16]:
    if samples.dtype.kind in "bf":
        finite = np.where(np.isfinite(samples), samples, np.float32(0))
        finite = finite.astype(np.promote_types(finite.dtype, np.float32), copy=False)
        finite /= max(1, finite.max(), -finite.min())
        finite *= _FULL_SCALE - 1
        return np.asarray(np.rint(finite, out=finite), np.int16)
    bits = 8 * samples.dtype.itemsize
    if bits <= 16:  # Unsigned samples have their silence in the middle of the range.
        silence = 2 ** (bits - 1) if samples.dtype.kind == "u" else 0
        return ((samples.astype(np.int32) - silence) << (16 - bits)).astype(np.int16)
    # Wider integers hold samples of 16, 24 or 32 bits, and only their size tells which.
    used = max(int(samples.max()), -int(samples.min()) - 1).bit_length() + 1
    return np.asarray(samples >> max(0, math.ceil(used / 8) * 8 - 16), np.int16)


def _suffix(start: bytes) -> str:
    if start.startswith(b"RIFF") and start[8:12] == b"WAVE":
        return ".wav"
    if start[:4] in (b"OggS", b"fLaC"):
        return ".ogg" if start.startswith(b"OggS") else ".flac"
    if start[4:8] == b"ftyp":
        return ".m4a"
    if start.startswith(b"ID3") or int.from_bytes(start[:2], "big") >= 0xFFE0:
        return ".mp3"
    raise ValueError("it is not a WAV, MP3, Ogg, FLAC or M4A file. Store it with log_file")
