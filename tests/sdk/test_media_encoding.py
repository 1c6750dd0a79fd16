"""The shapes and ranges that scripts pass. That browsers play the results is tested in tests/web."""

import io
import struct
import wave
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

import epochal
from epochal._tracking import images, media_lists, sounds, videos, webm

# Two frames, whose left halves are red and then blue.
THWC = np.zeros((2, 8, 16, 3), np.uint8)
THWC[0, :, :8, 0] = THWC[1, :, :8, 2] = 255
TCHW = torch.tensor(THWC).permute(0, 3, 1, 2)
STEREO = np.array([[0, 32767], [-32767, 0], [16384, 0]], np.int16)


def encode(kind, value, caption=None, **options):
    return [file.content for file in media_lists.files(value, caption, kind.split, partial(kind.encode, **options))]


def frames_of(video):
    """Puts each key frame back into a WebP file."""
    found, at = [], video.index(b"V_VP8")
    while (at := video.find(b"\xa3\x01\0\0\0", at) + 9) > 8:
        data = video[at + 4 : (at := at + int.from_bytes(video[at - 7 : at], "big"))]
        data += b"\0" * (len(data) % 2)
        webp = struct.pack("<4sI4s4sI", b"RIFF", len(data) + 12, b"WEBP", b"VP8 ", len(data)) + data
        found.append(np.asarray(Image.open(io.BytesIO(webp)).convert("RGB"), int))
    return np.array(found)


def test_every_order_and_range_of_frames_gives_the_same_video():
    [expected] = encode(videos, THWC, fps=5)
    assert np.abs(frames_of(expected)[:, 8::16, 8::16] - THWC).max() < 8
    floats = TCHW / 255
    same = [TCHW, TCHW.numpy(), torch.tensor(THWC), floats.bfloat16(), floats * 2 - 1, THWC.astype(float)]
    same += [list(THWC), tuple(floats.requires_grad_()), [Image.fromarray(frame) for frame in THWC], TCHW[None]]
    same += [TCHW.transpose(0, 1), np.concatenate([THWC, THWC[..., :1]], 3), THWC.astype(np.int64)]
    assert [encode(videos, video, fps=5) for video in same] == [[expected]] * len(same)
    for several in (torch.stack([TCHW] * 3), np.stack([THWC] * 3), [THWC, list(THWC), expected]):
        assert encode(videos, several, fps=5) == [expected] * 3


def test_a_video_or_a_batch_has_one_range():
    fading = np.array([4.0, 2.0, 0.0])[:, None, None] * np.ones((3, 5, 5))
    [video] = encode(videos, fading, fps=1)
    assert frames_of(video)[:, 0, 0, 0].tolist() == pytest.approx([255, 128, 0], abs=3)
    assert [Image.open(io.BytesIO(png)).getpixel((0, 0)) for png in encode(images, fading[:, None])] == [255, 128, 0]


def test_every_order_and_range_of_samples_gives_the_same_sound():
    def heard(value):
        for data in encode(sounds, value, sample_rate=np.int64(8000)):
            with wave.open(io.BytesIO(data)) as file:
                assert file.getframerate() == 8000
                yield np.frombuffer(file.readframes(99), "<i2").reshape(-1, file.getnchannels()).tolist()

    floats, left = STEREO / 32767, STEREO[:, :1].tolist()
    same = [STEREO, STEREO.T, floats, torch.tensor(floats.T), floats * 3, STEREO.astype(np.int32) << 16]
    same += [STEREO.astype(np.int64), (STEREO.astype(int) + 2**15).astype(np.uint16), STEREO.T[None]]
    assert [list(heard(sound)) for sound in same] == [[STEREO.tolist()]] * len(same)
    assert [list(heard(mono)) for mono in (STEREO[:, 0], STEREO.T[:1], floats[:, 0].tolist())] == [[left]] * 3
    assert list(heard(np.stack([STEREO[:, 0]] * 3))) == list(heard([STEREO[:, 0]] * 3)) == [left] * 3
    assert list(heard(np.array([np.nan, np.inf, 1], np.float16))) == [[[0], [0], [32767]]]
    assert list(heard(np.array([0, 128], np.uint8))) == [[[-32768], [0]]]


def test_an_image_is_taken_as_it_was_when_marked():
    image = epochal.Image(array := np.zeros((2, 2), np.uint8))
    array += 9
    assert Image.open(io.BytesIO(encode(images, image)[0])).getpixel((0, 0)) == 0


def test_a_figure_is_found_from_pyplot_axes_or_a_grid():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    figure, axes = pyplot.subplots(1, 2, figsize=(1, 1))
    for each in axes:
        each.axis("off")
    drawn = {images.draw(value) for value in (figure, pyplot, axes, axes[0])}
    assert drawn == {images.encode(axes[1])} and pyplot.get_fignums() == [figure.number]
    figure.set_dpi(20_000)
    with pytest.raises(ValueError, match="400,000,000 pixels"):
        images.draw(pyplot)
    pyplot.close(figure)
    with pytest.raises(ValueError, match="no open figure"):
        images.draw(pyplot)


def huge(*shape):
    return np.broadcast_to(np.uint8(0), shape)


def test_what_is_bad_or_too_large_is_refused_before_any_encoding(monkeypatch, tmp_path):
    monkeypatch.setattr(webm, "write", lambda *_: pytest.fail("It encoded a video."))
    monkeypatch.setattr(Image.Image, "save", lambda *_, **__: pytest.fail("It encoded an image."))
    with (large := tmp_path / "large.mp4").open("wb") as file:
        file.truncate(2**30 + 1)
    options = {images: {}, videos: {"fps": 1}, sounds: {"sample_rate": 8000}}
    for kind, value, given, why in [
        (images, [THWC[0]] * 257, {}, "257 items"),
        (images, huge(257, 3, 8, 8), {}, "257 items"),
        (images, [THWC[0], huge(10**4, 10**4)], {}, "100,000,128 pixels"),
        (images, huge(200, 3, 1000, 1000), {}, "200,000,000 pixels"),
        (images, [], {}, "empty"),
        (images, list(THWC), {"caption": ["one"]}, "2 items and 1 captions"),
        (images, [epochal.Image(None), THWC[0]], {}, "item 0: it is a NoneType"),
        (videos, huge(10_001, 8, 8, 3), {}, "10,001 frames"),
        (videos, [THWC, huge(200, 3, 1000, 1000)], {}, "200,000,256 pixels"),
        (videos, huge(1, 8, 20_000, 3), {}, "on a side"),
        (videos, [THWC, large], {}, "1,073,741,825 bytes"),
        (videos, [THWC[0], THWC[0, :5]], {}, "frame 1"),
        (videos, THWC[0], {}, "shape"),
        (videos, THWC[:0], {}, "no frames"),
        (videos, THWC, {"fps": float("nan")}, "fps"),
        (videos, b"<svg/>", {}, "not an MP4"),
        (videos, tmp_path, {}, "not a file"),
        (sounds, huge(2, 10**8 + 1), {}, "200,000,002 samples"),
        (sounds, STEREO, {"sample_rate": None}, "sample_rate"),
        (sounds, np.zeros(4, complex), {}, "complex"),
        (sounds, np.zeros(0), {}, "shape"),
        (sounds, b"<html>", {}, "not a WAV"),
    ]:
        with pytest.raises(ValueError, match=why):
            encode(kind, value, **options[kind] | given)
