from dataclasses import replace

import numpy as np
import pytest

from epochal.protocol import batch

GROUP = batch.Group(
    ("a", "δ"),
    records=np.array([1, 2]),
    steps=np.array([-5, batch.NO_STEP]),
    times=np.array([10, 20]),
    values=np.array([[np.nan, -0.0], [np.inf, 5e-324]]),
)


def test_a_batch_keeps_every_bit():
    (decoded,) = batch.decode(batch.encode([GROUP]))
    batch.check([decoded])
    assert decoded.names == GROUP.names
    for column in ("records", "steps", "times", "values"):
        assert getattr(decoded, column).tobytes() == getattr(GROUP, column).tobytes()


def test_a_batch_of_any_other_length_is_refused():
    data = batch.encode([GROUP])
    for wrong in [*(data[:end] for end in range(len(data))), data + b"\0"]:
        with pytest.raises(ValueError):
            batch.decode(wrong)


def test_a_newer_format_is_refused_by_name():
    with pytest.raises(ValueError, match="format 2"):
        batch.decode(b"EPB\x02" + batch.encode([GROUP])[4:])


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"names": ("a", "a")}, "twice"),
        ({"names": ("a", "b\n")}, "control character"),
        ({"steps": np.array([0, 2**53])}, "step"),
        ({"steps": np.array([batch.NO_STEP, -(2**53)])}, "step"),
        ({"times": np.array([0, -(2**63)])}, "time"),
        ({"records": np.array([-1, 0])}, "record number"),
    ],
)
def test_limits(change, complaint):
    with pytest.raises(ValueError, match=complaint):
        batch.check([replace(GROUP, **change)])
