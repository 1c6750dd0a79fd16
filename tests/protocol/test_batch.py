import json
import random
import struct
from dataclasses import replace

import numpy as np
import pytest

from epochal.protocol import batch
from tests.support.mangling import mangled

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


def odd_headers(count):
    rng = random.Random(0)
    names = [["a"], ["a", "b"], [], "a", [1], [None], [["a"]], [{}], [""], ["\ud800"], {"a": 1}, None]
    rows = [1, 2, 0, -1, True, 1.0, "1", None, 2**61, 2**64, [1]]
    for _ in range(count):
        entries = [
            [rng.choice(names), rng.choice(rows), 1][: rng.choice([2, 2, 2, 1, 3])] for _ in range(rng.randint(1, 2))
        ]
        header = json.dumps(rng.choice([entries, entries, entries[0], {"a": entries}])).encode()
        yield b"EPB\x01" + struct.pack("<I", len(header)) + header + bytes(rng.choice([32, 40, 64]))


def test_any_bytes_are_refused_or_give_groups_that_can_be_stored():
    inputs = [*mangled(batch.encode([GROUP, replace(GROUP, names=("b", "c"))]), 5000), *odd_headers(5000)]
    accepted = 0
    for data in inputs:
        try:
            groups = batch.decode(data)
            batch.check(groups)
        except ValueError:
            continue
        accepted += 1
        for group, again in zip(groups, batch.decode(batch.encode(groups)), strict=True):
            assert group.values.shape == (len(group.steps), len(group.names))
            assert (again.names, again.values.tobytes()) == (group.names, group.values.tobytes())
    assert 0 < accepted < len(inputs) / 2
