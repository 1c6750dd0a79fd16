import numpy as np
import pytest

from epochal_server.scalars import codec
from epochal_server.scalars.points import COLUMNS, Points
from tests.support.mangling import mangled

POINTS = Points(np.random.default_rng(0).integers(-(2**63), 2**63, (COLUMNS, 50)))


def test_a_chunk_keeps_every_bit():
    assert np.array_equal(codec.decode(codec.encode(POINTS)).table, POINTS.table)


def test_a_damaged_chunk_is_refused():
    data = codec.encode(POINTS)
    for wrong in (data[:3], data[:-1], b"\x02" + data[1:], data[:99] + bytes([data[99] ^ 1]) + data[100:]):
        with pytest.raises(ValueError, match="the chunk"):
            codec.decode(wrong)


def test_a_mangled_chunk_is_refused_or_unchanged():
    smooth = Points(np.arange(COLUMNS * 500).reshape(COLUMNS, 500))
    refusals = 0
    for points in (POINTS, smooth):
        for data in mangled(codec.encode(points), 2000):
            try:
                decoded = codec.decode(data)
            except ValueError:
                refusals += 1
            else:
                assert np.array_equal(decoded.table, points.table)
    assert refusals > 3000
