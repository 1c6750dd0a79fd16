import numpy as np

from epochal.protocol.base import spell
from tests.support.rest import ok, refused


def chart(api, runs, **query):
    return ok(api.post("/charts/query", json={"runs": [run.id for run in runs], "names": ["x"], **query}))["series"]


def check(series, steps, values):
    width = series["width"]
    assert width.bit_count() == 1
    edges = steps // width * width
    assert series["step"] == np.unique(edges).tolist()
    inside = [values[edges == edge] for edge in series["step"]]
    finite = [bucket[np.isfinite(bucket)] for bucket in inside]
    assert series["count"] == [len(bucket) for bucket in finite]
    assert series["nonfinite"] == [int((~np.isfinite(bucket)).sum()) for bucket in inside]
    for name, tolerance in [("min", 0), ("max", 0), ("mean", 1e-9)]:
        expected = [getattr(bucket, name)() if len(bucket) else np.nan for bucket in finite]
        np.testing.assert_allclose(np.array(series[name], float), expected, rtol=tolerance)


def test_buckets_equal_numpys_at_every_zoom_before_and_after_compaction(api, run):
    rng = np.random.default_rng(0)
    steps = np.concatenate([np.arange(-3000, 27_000), rng.integers(-5000, 40_000, 3000)])
    values = rng.normal(5, 1, len(steps))
    values[rng.integers(0, len(steps), 60)] = rng.choice([np.nan, np.inf, -np.inf, 1e9], 60)
    values[10_000:11_000] = np.nan

    for start, end in [(0, 20_000), (20_000, 30_000), (30_000, 33_000)]:
        run.log("x", steps[start:end].tolist(), map(spell, values[start:end].tolist()))
        for _ in ("in the journal", "in chunks"):
            for buckets, first, last in [(2, -9999, 99_999), (40, -9999, 99_999), (300, 1001, 15_777), (64, -70, 300)]:
                (series,) = chart(api, [run], buckets=buckets, **{"from": first, "to": last})
                shown = (steps[:end] >= first) & (steps[:end] <= last)
                assert len(series["step"]) <= buckets
                check(series, steps[:end][shown], values[:end][shown])
            run.flush()


def test_short_and_long_runs_share_buckets_that_refine_on_zoom(api, start):
    short, long = start(), start()
    short.log("x", range(5000), [1] * 5000)
    long.log("x", range(0, 500_000, 10), [1] * 50_000)
    assert [series["width"] for series in chart(api, [short, long])] == [512, 512]
    assert [series["width"] for series in chart(api, [short, long], to=20_000)] == [32, 32]


def test_a_short_series_comes_point_for_point_with_its_odd_values_marked(api, run):
    values = [1, "NaN", "Infinity", "-Infinity", 2]
    run.log("x", [0, 1, 1, 10**6, 10**9], values)
    (series,) = chart(api, [run], buckets=5)
    assert (series["width"], series["step"], series["mean"]) == (0, [0, 1, 1, 10**6, 10**9], values)
    assert (series["count"], series["nonfinite"]) == ([1, 0, 0, 0, 1], [0, 1, 1, 1, 0])


def test_the_mean_of_huge_values_does_not_overflow(api, run):
    run.log("x", range(8), [1.5e308] * 8)
    assert chart(api, [run], buckets=2)[0]["mean"] == [1.5e308] * 2


def test_superseded_points_leave_the_chart(api, run):
    run.log("x", range(5000), range(5000))
    run.save(4999)
    run.log("x", range(5000, 15_000), [1e9] * 10_000)
    run.reopen().restore().log("x", range(5000, 6000), range(5000, 6000))
    check(chart(api, [run], buckets=8)[0], np.arange(6000), np.arange(6000.0))


def test_empty_and_backward_ranges(api, run):
    assert chart(api, [run]) == []
    run.log("x", [1], [1])
    assert chart(api, [run], **{"from": 5})[0]["step"] == []
    refused(api.post("/charts/query", json={"runs": [run.id], "names": ["x"], "from": 2, "to": 1}), 422, field="from")
