"""Charts on every axis, against a model that keeps each point in a NumPy table."""

import math
import sys

import numpy as np
import pytest

from epochal.protocol.base import spell
from tests.support.rest import ok, refused

POINT = np.dtype([("step", "i8"), ("time", "f8"), ("value", "f8"), ("attempt", "i8")])


class Modelled:
    def __init__(self, run, rng):
        self.run, self.rng = run, rng
        self.points = {"y": np.empty(0, POINT), "epoch": np.empty(0, POINT)}

    def log(self, name, steps, values):
        new = np.empty(len(steps), POINT)
        new["step"], new["value"], new["attempt"] = steps, values, self.run.attempt
        new["time"] = 1.7e9 + self.rng.integers(0, 400_000, len(steps)) / 64
        series = {"steps": new["step"].tolist(), "values": list(map(spell, new["value"].tolist()))}
        body = {"attempt": self.run.attempt, "series": {name: series | {"times": new["time"].tolist()}}}
        ok(self.run.api.post(f"{self.run.path}/scalars", json=body))
        self.points[name] = np.concatenate([self.points[name], new])

    def train(self, first, count):
        """Consecutive steps, then stray ones that are repeated, negative or far away."""
        rng = self.rng
        strays = [rng.integers(-3000, first + count, count // 10), rng.integers(50_000, 90_000, 5)]
        steps = np.concatenate([np.arange(first, first + count), *strays])
        values = rng.normal(0, 10, len(steps))
        values[rng.integers(0, len(steps), 30)] = rng.choice([np.nan, np.inf, -np.inf, 1e6], 30)
        values[100:400] = np.nan
        self.log("y", steps, values)
        marks = rng.choice(steps[steps > -2000], count // 2)
        self.log("epoch", marks, np.where(rng.random(len(marks)) < 0.02, np.nan, marks / 700 + rng.random(len(marks))))

    def live(self, name):
        points = self.points[name][np.argsort(self.points[name]["step"], kind="stable")]
        _, starts, index = np.unique(points["step"], return_index=True, return_inverse=True)
        return points[points["attempt"] == np.maximum.reduceat(points["attempt"], starts)[index]]

    def placed(self, axis):
        points, epochs = self.live("y"), self.live("epoch")
        before = np.searchsorted(epochs["step"], points["step"], "right")
        xs = {
            "step": points["step"],
            "time": points["time"],
            "elapsed": points["time"] - points["time"].min(),
            "epoch": np.append(np.nan, epochs["value"])[before],
        }[axis]
        return xs[np.isfinite(xs)], points[np.isfinite(xs)]


def expected(xs, points, width):
    order = np.argsort(xs, kind="stable")
    xs, steps, values = xs[order], points["step"][order], points["value"][order]
    if not width:
        finite = np.isfinite(values)
        shown = dict.fromkeys(("min", "max", "mean"), values)
        return {"x": xs, "step": steps, "count": finite, "nonfinite": ~finite, **shown}
    edges, starts = np.unique(xs // width * width, return_index=True)
    inside = np.split(values, starts[1:])
    finite = [bucket[np.isfinite(bucket)] for bucket in inside]
    return {
        "x": edges,
        "step": np.minimum.reduceat(steps, starts),
        "count": list(map(len, finite)),
        "nonfinite": [len(a) - len(b) for a, b in zip(inside, finite, strict=True)],
        **{name: [getattr(b, name)() if len(b) else np.nan for b in finite] for name in ("min", "max", "mean")},
    }


def check(api, models, axis, buckets, first, last):
    query = {"runs": [m.run.id for m in models], "names": ["y"], "x": axis, "buckets": buckets}
    lines = ok(api.post("/charts/query", json=query | {"from": first, "to": last}))["series"]
    shown = [
        (xs[keep], p[keep]) for xs, p in (m.placed(axis) for m in models) for keep in [(xs >= first) & (xs <= last)]
    ]
    everything = np.concatenate([xs for xs, _ in shown])
    for line, (xs, points) in zip(lines, shown, strict=True):
        width = line["width"]
        assert (width == 0) == (len(xs) <= buckets)
        if width:
            low, high = everything.min(), everything.max()
            assert math.frexp(width)[0] == 0.5 and high // width - low // width < buckets
            is_finest = low == high or (axis, width) == ("step", 1)
            assert is_finest or high // (width / 2) - low // (width / 2) >= buckets
        wanted = expected(xs, points, width)
        if axis == "step":
            wanted["step"] = wanted.pop("x")
        for column, values in wanted.items():
            tolerance = 1e-7 if column == "mean" else 0
            actual, values = np.array(line[column], float), np.array(values, float)
            np.testing.assert_allclose(actual, values, rtol=0, atol=tolerance, err_msg=f"{column} of {query}")
    return {line["width"] for line in lines}


@pytest.mark.parametrize("seed", range(2))
def test_charts_equal_numpys_on_every_axis_before_during_and_after_compaction(api, start, seed):
    rng = np.random.default_rng(seed)
    long, short = Modelled(start(), rng), Modelled(start(), rng)

    def check_all():
        for axis in ("step", "time", "elapsed", "epoch"):
            xs = np.sort(long.placed(axis)[0]).tolist()
            one = xs[rng.integers(len(xs))]
            widths = check(api, [long, short], axis, int(rng.choice([2, 30, 200])), -1e12, 1e12)
            assert len(widths) == 1
            check(api, [long, short], axis, int(rng.integers(2, 200)), *sorted(rng.choice(xs, 2).tolist()))
            assert check(api, [long, short], axis, 10_000, one, one) == {0}

    short.train(-500, 900)
    long.train(0, 9000)
    check_all()
    long.run.save(10**6)
    saved = dict(long.points)
    long.run.flush()
    long.train(9000, 5000)
    check_all()
    long.run, long.points = long.run.reopen().restore(), saved
    long.train(8000, 4000)
    check_all()
    long.run.flush()
    short.run.flush()
    check_all()


def test_an_axis_may_hold_any_finite_value(api, run):
    run.log("y", range(6), range(6))
    run.log("wide", range(6), [-sys.float_info.max, -5e-324, 0, 0, "Infinity", 1e308])
    run.log("time", range(6), [0] * 6)

    def chart(x):
        return ok(api.post("/charts/query", json={"runs": [run.id], "names": ["y"], "x": x, "buckets": 4}))["series"][0]

    assert (chart("wide")["x"], chart("wide")["count"]) == (
        [-sys.float_info.max, -(2.0**1023), 0, 2.0**1023],
        [1, 1, 2, 1],
    )
    assert (chart("metric:time")["x"], chart("metric:time")["count"]) == ([0], [6])


def test_a_run_without_the_axis_is_left_out(api, start):
    has, lacks = start(), start()
    has.log("epoch", [0], [7])
    for run in (has, lacks):
        run.log("y", [1], [1])
    query = {"runs": [has.id, lacks.id], "names": ["y"]}
    reply = ok(api.post("/charts/query", json=query | {"x": "epoch"}))
    assert [(line["run"], line["x"]) for line in reply["series"]] == [(has.id, [7])]
    assert reply["without_axis"] == [lacks.id]
    refused(api.post("/charts/query", json=query | {"x": "epok"}), 422, "epok", field="x")


def test_a_line_says_what_its_axis_leaves_out_and_whether_it_turns_whatever_the_range(api, start):
    run = start()
    run.log("y", range(9000), [1] * 9000)
    run.log("falls", [2, 100, 101, 8000], [9, "NaN", 9, 1])
    run.log("turns", [0, 10, 8500], [1, 5, 2])

    def course(x):
        line = ok(api.post("/charts/query", json={"runs": [run.id], "names": ["y"], "x": x, "to": 1}))["series"][0]
        return line["unplaced"], line["monotonic"]

    assert [course(x) for x in ("falls", "turns", "step")] == [(3, True), (0, False), (0, True)]
