"""What `save` takes without torch, and how `restore` puts it back."""

import collections
import dataclasses
import enum
import json
import math
import random
from pathlib import Path

import numpy as np
import pytest

import epochal
from epochal._state import snapshot


@dataclasses.dataclass
class Progress:
    epoch: int
    seen: np.ndarray


class Phase(enum.IntEnum):
    WARM = 1
    MAIN = 2


def test_plain_values_come_back_with_their_types(round_trip):
    saved = {
        "numbers": [None, True, 2**70, 0.1, math.inf, 1j, np.float32(0.5), "δ\ud800", b"\0"],
        "containers": {1: (2, {3}), (4, 5): frozenset({6}), "tuple": collections.Counter("aab")},
        "recent": collections.deque([1, 2], 5),
        "a/b": Path("x"),
    }
    loaded = dict.fromkeys(saved)
    round_trip(saved, loaded)
    assert repr(loaded) == repr(saved)


def test_arrays_of_any_layout(round_trip):
    grid = np.arange(12.0).reshape(3, 4)
    odd = [np.array(["a", "bc"]), np.ones(2, ">f4"), np.ones(2, "i1,f8"), np.ones(2, complex), np.zeros(0, "U1")]
    arrays = [grid.T, grid[::2, ::-1], np.array(3), np.zeros((0, 2)), np.array([True]), *odd]
    loaded = {"arrays": None}
    round_trip({"arrays": arrays}, loaded)
    assert [(a.dtype, a.shape, a.tobytes()) for a in loaded["arrays"]] == [
        (a.dtype, a.shape, a.tobytes()) for a in arrays
    ]


def test_nested_arrays_are_filled_in_place(round_trip):
    def state(value):
        return {"nest": {"list": [np.full(2, value)], "tuple": (Progress(value, np.full(1, value)),)}, "step": value}

    loaded = state(0)
    nest, array, progress = loaded["nest"], loaded["nest"]["list"][0], loaded["nest"]["tuple"][0]
    seen = progress.seen
    round_trip(state(7), loaded)
    assert loaded["nest"] is nest and (array.tolist(), progress.epoch, seen[0], loaded["step"]) == ([7, 7], 7, 7, 7)


def test_an_enum_stays_a_member(round_trip):
    Kind = enum.Enum("Kind", {"A": "a", "B": "b"})
    loaded = {"phase": Phase.WARM, "kind": Kind.A}
    round_trip({"phase": Phase.MAIN, "kind": Kind.B}, loaded)
    assert loaded["phase"] is Phase.MAIN and loaded["kind"] is Kind.B


def test_random_generators_go_on_where_they_were(start):
    own = [random.Random(1), np.random.default_rng(2), np.random.RandomState(3)]

    def draw():
        return [generator.random() for generator in (random, np.random, *own)]

    with start() as run:
        run.save({"own": own}, 1)
        expected = draw()
    with start() as run:
        run.restore({"own": own})
    assert draw() == expected


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({"extra": {"hook": [print]}}, r"'extra'.*extra\.hook\.0 is a builtin_function_or_method"),
        ({"table": np.array([{}])}, "'table'.*Python objects"),
        ({"epochal.json": 1}, "name"),
        ({3: 1}, "name"),
    ],
)
def test_state_that_cannot_be_saved_is_named(start, kept, state, words):
    with start() as run:
        with pytest.raises(epochal.CheckpointError, match=words):
            run.save(state, 1)
        run.save({"w": 1}, 2)
    assert kept() == [2]


@pytest.mark.parametrize(
    ("loaded", "words"), [({"model": np.zeros(3)}, r"'model'.*\(3,\).*\(2,\)"), ({"modle": 1}, "Did you mean 'model'")]
)
def test_a_checkpoint_that_does_not_fit_is_named(round_trip, loaded, words):
    with pytest.raises(epochal.CheckpointError, match=words):
        round_trip({"model": np.zeros(2)}, loaded)


def test_a_checkpoint_in_a_newer_format_is_refused_by_name(round_trip, monkeypatch):
    monkeypatch.setattr(snapshot, "VERSION", 3)
    with pytest.raises(epochal.CheckpointError, match="format 3"):
        round_trip({"w": 1}, {"w": 0})


def test_the_index_is_versioned(start, client, tmp_path):
    with start(config={"lr": 1}) as run:
        run.save({"w": np.ones(1), "epoch": (3,)}, 1)
    index = json.loads((client.run(run.id).checkpoint(1).download(tmp_path / "out") / "epochal.json").read_text())
    assert (index["version"], index["config"]) == (1, {"lr": 1})
    assert index["parts"]["w"] == {"file": "w.safetensors", "tree": {"array": "w"}}
    assert index["parts"]["epoch"] == {"file": None, "tree": {"tuple": [3]}}


def test_a_part_may_become_per_rank_and_stop_being_so(round_trip):
    loaded = {"was": 0, "is": epochal.per_rank(0), "both": [epochal.per_rank({"seen": np.zeros(2)})]}
    round_trip({"was": epochal.per_rank(1), "is": 2, "both": [epochal.per_rank({"seen": np.ones(2)})]}, loaded)
    assert (loaded["was"], loaded["is"].value, loaded["both"][0].value["seen"].tolist()) == (1, 2, [1, 1])
