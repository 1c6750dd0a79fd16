import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.rest import ok, refused


def test_values_come_back_exactly(run):
    values = [1.0, "NaN", "Infinity", "-Infinity", -0.0, 5e-324, 1.7976931348623157e308, 0.1 + 0.2, 2.0]
    run.log("x", range(9), values)
    run.log("nan", [0], ["NaN"])
    for _ in ("in the journal", "in chunks"):
        assert repr(run.scalars("x")["values"]) == repr(values)
        summary = run.view()["summary"]
        assert summary["x"] == {"last": 2, "min": "-Infinity", "max": "Infinity", "count": 9, "last_step": 8}
        assert summary["nan"] == {"last": "NaN", "min": "NaN", "max": "NaN", "count": 1, "last_step": 0}
        run.flush()
    assert ok(run.api.get("/runs", params={"project": run.project}))["items"][0]["summary"] == summary


def test_any_name_is_text(api, run):
    names = ["MAP@k", "Train Reward:", "acc_%", "huber[δ=1.3]", "../x", "<b>x</b>", "=1+1", "a&b#c", "🙂" * 512]
    for value, name in enumerate(names):
        run.log(name, [1], [value])
    run.flush()
    assert [run.curve(name) for name in names] == [[(1, value)] for value in range(len(names))]
    chart = ok(api.post("/charts/query", json={"runs": [run.id], "names": names}))
    assert [series["name"] for series in chart["series"]] == names
    refused(api.get(f"{run.path}/scalars", params={"name": "MAP@K"}), 404, "Did you mean 'MAP@k'?")


def test_repeated_and_out_of_order_steps_are_all_kept(run):
    run.log("x", [4, 10**10, 50.0], [1, 2, 3])
    run.flush()
    run.log("x", [3, 4, -(2**53) + 1], [4, 5, 6])
    for _ in ("in the journal", "in chunks"):
        assert run.curve("x") == [(-(2**53) + 1, 6), (3, 4), (4, 1), (4, 5), (50, 3), (10**10, 2)]
        assert run.view()["summary"]["x"]["last"] == 2
        run.flush()


def test_points_without_steps_count_on_from_the_highest(run):
    run.log("x", None, range(60))
    run.flush()
    run.send([(i, None, {"x": i}) for i in range(60, 100)])
    assert run.curve("x") == [(i, i) for i in range(100)]
    run.send([(100, 500, {"x": 0}), (101, 7, {"x": 0}), (102, None, {"x": 1, "y": 1})])
    assert (run.curve("x")[-1], run.curve("y")) == ((501, 1), [(0, 1)])


def test_records_sent_again_are_stored_once_however_they_are_cut(run):
    records = [(i, None, {"x": i, "y": i} if i % 3 else {"x": i}) for i in range(12)]
    assert [run.send(records[a:b]) for a, b in [(0, 4), (0, 4), (2, 9), (0, 12), (5, 6)]] == [6, 0, 9, 5, 0]
    assert run.curve("x") == [(i, i) for i in range(12)]
    assert [run.log("z", [1], [1], writer=w, seq=n)["stored"] for w, n in [("a", 0), ("a", 0), ("b", 0)]] == [1, 0, 1]


def test_pages_join_up_even_inside_a_step(run):
    rng = random.Random(0)
    points = [(rng.randrange(-20, 3000), float(i)) for i in range(9000)] + [(7, -1.0)] * 1500
    run.log("x", *zip(*points[:8000], strict=True))
    run.flush()
    run.log("x", *zip(*points[8000:], strict=True))
    found, cursor = [], ""
    while cursor is not None:
        page = run.scalars("x", limit=700, cursor=cursor)
        found += zip(page["steps"], page["values"], strict=True)
        cursor = page["next_cursor"]
    assert found == sorted(points, key=lambda point: point[0])


def test_many_writers_with_the_same_names_in_any_order_lose_nothing(api, run):
    names = [f"m{i}" for i in range(200)]

    def write(writer):
        for seq in range(3):
            series = {name: {"steps": [writer], "values": [seq]} for name in (names if writer % 2 else names[::-1])}
            ok(api.post(f"{run.path}/scalars", json={"series": series, "writer": f"w{writer}", "seq": seq}))
        if writer % 4 == 0:
            run.view()

    with ThreadPoolExecutor(32) as pool:
        list(pool.map(write, range(32)))
    assert {name: summary["count"] for name, summary in run.view()["summary"].items()} == dict.fromkeys(names, 96)


@pytest.mark.parametrize(
    ("bad", "field"),
    [
        ({"x": {"steps": [0.5], "values": [1]}}, "series.x.steps[0]"),
        ({"x": {"steps": [2**63], "values": [1]}}, "series.x.steps[0]"),
        ({"x": {"steps": [True], "values": [1]}}, "series.x.steps"),
        ({"x": {"values": [1, "0.5"]}}, "series.x.values[1]"),
        ({"x": {"values": [None]}}, "series.x.values[0]"),
        ({"x": {"values": [10**400]}}, "series.x.values[0]"),
        ({"x": {"values": [1], "times": ["NaN"]}}, "series.x.times[0]"),
        ({"x": {"steps": [1, 2], "values": [1]}}, "series.x"),
        ({"a\nb": {"values": [1]}}, "series.a\nb"),
        ({"x" * 513: {"values": [1]}}, "series." + "x" * 100),
    ],
    ids=range(10),
)
def test_a_bad_point_is_named_and_nothing_is_stored(api, run, bad, field):
    refused(api.post(f"{run.path}/scalars", json={"series": {"good": {"values": [1]}, **bad}}), 422, field=field)
    assert run.view()["summary"] == {}


def test_a_run_has_a_bounded_number_of_series(api, run):
    from_steps = {f"loss at {step}": 1.0 for step in range(100_001)}
    with pytest.raises(AssertionError, match="at most 100,000 series"):
        run.send([(0, 0, from_steps)])
    assert run.view()["summary"] == {}
