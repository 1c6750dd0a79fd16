"""Writes a WebM video with Pillow alone: a lossy WebP picture is a key frame of VP8, which only lacks the container.

Browsers play it and seek in it, which they cannot do in an animated GIF or WebP.
"""

import io
import struct
from collections.abc import Iterable
from itertools import groupby

from PIL import Image

LONGEST_SIDE = 16_383
_QUALITY = 85
_IDS = {
    "EBML": "1A45DFA3",
    "DocType": "4282",
    "DocTypeVersion": "4287",
    "DocTypeReadVersion": "4285",
    "Segment": "18538067",
    "Info": "1549A966",
    "TimestampScale": "2AD7B1",
    "Duration": "4489",
    "MuxingApp": "4D80",
    "WritingApp": "5741",
    "Tracks": "1654AE6B",
    "TrackEntry": "AE",
    "TrackNumber": "D7",
    "TrackUID": "73C5",
    "TrackType": "83",
    "CodecID": "86",
    "DefaultDuration": "23E383",
    "Video": "E0",
    "PixelWidth": "B0",
    "PixelHeight": "BA",
    "Colour": "55B0",
    "MatrixCoefficients": "55B1",
    "Range": "55B9",
    "TransferCharacteristics": "55BA",
    "Primaries": "55BB",
    "Cues": "1C53BB6B",
    "CuePoint": "BB",
    "CueTime": "B3",
    "CueTrackPositions": "B7",
    "CueTrack": "F7",
    "CueClusterPosition": "F1",
    "Cluster": "1F43B675",
    "Timestamp": "E7",
    "SimpleBlock": "A3",
}
_TRACK_ONE, _KEY_FRAME = 0x81, 0x80


def write(frames: Iterable[Image.Image], size: tuple[int, int], fps: float) -> bytes:
    """The frames are RGB, and of that width and height."""
    timed = [(round(number * 1000 / fps), _key_frame(frame)) for number, frame in enumerate(frames)]
    clusters = {}
    for _, group in groupby(timed, key=lambda frame: frame[0] // 1000):
        start = (second := list(group))[0][0]
        blocks = (struct.pack(">BhB", _TRACK_ONE, time - start, _KEY_FRAME) + data for time, data in second)
        simple = (_element("SimpleBlock", block) for block in blocks)
        clusters[start] = _element("Cluster", _element("Timestamp", _number(start)), *simple)
    duration = struct.pack(">d", len(timed) * 1000 / fps)
    info = _element("Info", TimestampScale=10**6, Duration=duration, MuxingApp=b"epochal", WritingApp=b"epochal")
    # WebP's colours are sRGB, through BT.601's matrix in the limited range. Players would guess them from the size.
    colour = _element("Colour", MatrixCoefficients=6, Range=1, TransferCharacteristics=13, Primaries=1)
    video = _element("Video", colour, PixelWidth=size[0], PixelHeight=size[1])
    track = {"TrackNumber": 1, "TrackUID": 1, "TrackType": 1, "DefaultDuration": round(1e9 / fps)}
    head = info + _element("Tracks", _element("TrackEntry", video, CodecID=b"V_VP8", **track))
    # The index comes first, so that a player can seek at once. Numbers have one width, so its length is known.
    position, cues = len(head) + len(_element("Cues", _cue(0, 0) * len(clusters))), []
    for start, cluster in clusters.items():
        cues.append(_cue(start, position))
        position += len(cluster)
    header = _element("EBML", DocType=b"webm", DocTypeVersion=4, DocTypeReadVersion=2)
    return header + _element("Segment", head, _element("Cues", *cues), *clusters.values())


def _key_frame(frame: Image.Image) -> bytes:
    frame.save(out := io.BytesIO(), "WEBP", quality=_QUALITY, method=0)
    data = out.getvalue()
    name, size = struct.unpack_from("<4sI", data, 12)
    assert name == b"VP8 ", "A picture without alpha or metadata has only this chunk."
    return data[20 : 20 + size]


def _cue(time: int, position: int) -> bytes:
    return _element("CuePoint", _element("CueTrackPositions", CueTrack=1, CueClusterPosition=position), CueTime=time)


def _element(name: str, *contents: bytes, **fields: int | bytes) -> bytes:
    """The fields come first, each as an element of its own."""
    own = [_element(field, _number(value) if isinstance(value, int) else value) for field, value in fields.items()]
    size = sum(map(len, (*own, *contents)))
    return b"".join([bytes.fromhex(_IDS[name]), _number(1 << 56 | size), *own, *contents])


def _number(value: int) -> bytes:
    return value.to_bytes(8, "big")
