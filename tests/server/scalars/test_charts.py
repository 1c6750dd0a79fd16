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


def test_superseded_tails_come_on_request_one_for_each_attempt(api, run):
    run.log("x", range(5000), range(5000))
    run.save(4999)
    run.log("x", range(5000, 15_000), range(-5000, -15_000, -1))
    second = run.reopen().restore()
    second.log("x", [5000, 5001], [7, "NaN"])
    third = second.reopen().restore()
    third.log("x", range(5000, 6000), range(5000, 6000))
    for _ in ("in the journal", "in chunks"):
        assert [series["superseded_attempt"] for series in chart(api, [run])] == [None]
        live, long, short = chart(api, [run], buckets=8, superseded=True)
        assert [series["superseded_attempt"] for series in (live, long, short)] == [None, 1, 2]
        assert live["width"] == long["width"] == 2048
        check(live, np.arange(6000), np.arange(6000.0))
        check(long, np.arange(5000, 15_000), -np.arange(5000.0, 15_000))
        assert (short["width"], short["step"], short["mean"]) == (0, [5000, 5001], [7, "NaN"])
        live, long = chart(api, [run], superseded=True, **{"from": 9000, "to": 9001})
        assert (live["step"], long["mean"]) == ([], [-9000, -9001])
        third.flush()


def test_a_superseded_tail_lies_where_its_own_attempt_put_it(api, run):
    def log(attempt, steps, epochs, times):
        series = {"x": {"steps": steps, "values": steps, "times": times}, "epoch": {"steps": steps, "values": epochs}}
        ok(api.post(f"{run.path}/scalars", json={"attempt": attempt.attempt, "series": series}))

    log(run, [0, 1], [0, 1], [100, 110])
    run.save(1)
    log(run, [2, 3], [2, 3], [120, 130])
    log(run.reopen().restore(), [2], [20], [500])
    assert [series["x"] for series in chart(api, [run], x="epoch", superseded=True)] == [[0, 1, 20], [2, 3]]
    assert [series["x"] for series in chart(api, [run], x="elapsed", superseded=True)] == [[0, 10, 400], [20, 30]]
    assert [series["x"] for series in chart(api, [run], x="time", to=110, superseded=True)] == [[100, 110]]
