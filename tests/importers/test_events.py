import random
import struct

import pytest

from epochal.importers import records, staging
from tests.support import events
from tests.support.mangling import mangled

NAME = "events.out.tfevents.1.host"


def quarters(steps):
    return [(step, step / 4) for step in steps]


@pytest.fixture(autouse=True)
def small_reads(monkeypatch):
    """Events skip protobuf once an earlier read has had one like them."""
    monkeypatch.setattr(records, "_FIRST_BYTES", 50)


@pytest.mark.parametrize(
    ("tensor", "expected"),
    [
        ({"dtype": 1, "tensor_content": struct.pack("<f", 1.5)}, 1.5),
        ({"dtype": 2, "tensor_content": struct.pack("<d", 0.1)}, 0.1),
        ({"dtype": 9, "tensor_content": struct.pack("<q", -7)}, -7),
        ({"dtype": 1, "float_val": [2.5]}, 2.5),
        ({"dtype": 2, "double_val": [0.1], "tensor_shape": {"dim": [{"size": 1}]}}, 0.1),
        ({"dtype": 3, "int_val": [-3]}, -3),
        ({"dtype": 19, "tensor_content": struct.pack("<e", 0.5)}, 0.5),
        ({"dtype": 14, "tensor_content": b"\xc0\x3f"}, 1.5),
    ],
)
def test_tensors_that_are_one_number(read, tensor, expected):
    first = events.value(1, tag="a", tensor=tensor, metadata={"plugin_data": {"plugin_name": "scalars"}})
    assert read(NAME, first + events.value(2, tag="a", tensor=tensor)) == ({"a": [(1, expected), (2, expected)]}, "")


def test_steps_of_every_size_and_a_graph_that_ends_like_a_value(read):
    steps = [1, 1, 0, 127, 128, 16_384, 2**40, 2**52, -5, 2]
    assert read(NAME, events.scalars("a", steps)) == ({"a": quarters(steps)}, "")
    payload = events.value(1, tag="a", simple_value=0.25)[12:-4]
    followed = b"".join(events.framed(payload + b"\x22\x04" + graph) for graph in (b"abcd", b"efgh"))
    assert read(NAME, followed)[0] == {"a": quarters([1, 1])}


def test_what_cannot_be_read_is_counted(read):
    one = {"dtype": 1, "float_val": [1]}
    series, notes = read(
        NAME,
        events.value(1, tag="h", tensor=one, metadata={"plugin_data": {"plugin_name": "histograms"}})
        + events.value(2, tag="h", tensor=one)
        + events.value(1, tag="v", tensor=one | {"tensor_shape": {"dim": [{"size": 3}]}})
        + events.value(1, tag="bad\n", simple_value=1)
        + events.value(2**53, tag="far", simple_value=1)
        + events.value(0, tag="zero", simple_value=0),
    )
    assert series == {"zero": [(0, 0)]}
    for part in ("histograms that cannot be read: 2", "not one number: 1", "control character", "2^53"):
        assert part in notes


def test_skipping_protobuf_changes_nothing_even_for_fuzzed_events(read, monkeypatch):
    payloads = [events.value(step, tag="a", simple_value=step)[12:-4] for step in (1, 300, 2**53 - 1, 2**53, 2**60)]
    fuzzed = [each for payload in payloads for damaged in mangled(payload, 300) for each in (payload, damaged)]
    data = b"".join(map(events.framed, fuzzed)) + events.framed(payloads[0][:-4] + b"\x01\0\x80\x7f")
    quick = read(NAME, data)
    monkeypatch.setattr("epochal.importers.events._LONGEST_SIMPLE", 0)
    assert len(quick[0]["a"]) > 900 and repr(quick) == repr(read(NAME, data))


def test_purges_drop_only_earlier_points_at_or_past_their_step(read, monkeypatch):
    monkeypatch.setattr(staging, "BLOCK_POINTS", 7)
    rng = random.Random(0)
    data, expected = b"", []
    for _ in range(200):
        step = rng.randrange(100)
        if rng.random() < 0.05:
            data, expected = data + events.purge(step), [kept for kept in expected if kept < step]
        else:
            data, expected = data + events.scalars("a", [step]), [*expected, step]
    assert read(NAME, data)[0] == {"a": quarters(expected)}


def test_a_file_cut_or_damaged_at_any_byte_loses_only_that_record(read):
    data = events.scalars("a", [1, 2, 3])
    size = len(data) // 3
    for at in range(size + 1, 2 * size):
        series, notes = read(NAME, data[:at])
        assert series == {"a": quarters([1])}
        assert "ends mid-record" in notes and f"byte {size} " in notes
        for damaged in (data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :], data[:at] + data[at + 1 :]):
            series, notes = read(NAME, damaged)
            assert series == {"a": quarters([1, 3])}
            assert f"damaged from byte {size} " in notes
    assert read(NAME, data + bytes(200_000) + data)[0] == {"a": quarters([1, 2, 3] * 2)}


def test_fuzzed_files_give_only_true_points_and_fuzzed_payloads_never_crash(read):
    for data in mangled(events.scalars("a", range(20)), 200):
        points = read(NAME, data)[0]["a"]
        assert len(points) >= 14 and set(points) <= set(quarters(range(20)))
    tensor = {"dtype": 1, "tensor_content": b"1234"}
    payload = events.value(1, tag="a", tensor=tensor, metadata={"plugin_data": {"plugin_name": "scalars"}})[12:-4]
    series, notes = read(NAME, b"".join(map(events.framed, mangled(payload, 2000))) + events.scalars("end", [1]))
    assert series["end"] == quarters([1]) and "not events" in notes
