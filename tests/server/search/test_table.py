import itertools

from tests.support.rest import ok, refused


def table(api, project, **query):
    return ok(api.post(f"/projects/{project}/table", json=query))


def test_every_window_is_a_slice_of_the_list(api, project, add, find):
    for index in range(7):
        add(f"r{index}", {"m": [index % 3]} if index % 4 else {}, config={"x": index})
    for search in (
        {},
        {"sort": '-last("m")'},
        {"sort": "config.nothing"},
        {"sort": 'min("m")', "filter": "config.x > 1"},
    ):
        names = find(**search)
        for offset, limit in itertools.product((0, 2, 4, 5, 6, 9), (0, 3)):
            window = table(api, project, offset=offset, limit=limit, **search)
            assert [row["name"] for row in window["rows"]] == names[offset : offset + limit]
            assert window["total"] == len(names)
    refused(api.post(f"/projects/{project}/table", json={"filter": "x ="}), 422, field="filter", position=3)
    refused(api.post(f"/projects/{project}x/table", json={}), 404, project)


def test_rows_have_only_the_columns_asked_for(api, project, add):
    first = add("a", {"m": [1, "NaN"], "n": [2]}, config={"opt": {"lr": 0.1}, "seed": 1, "big": 2**70})
    add("b", config={"seed": 2, "big": 2**70, "data_seed": 5, "opt": {"lr": 0.1}})
    add("c", config={"opt": {"lr": 0.2}, "seed": 1, "big": 2**70})
    c, b, a = table(api, project, config=["opt.lr", "big", "absent"], metrics=["m"])["rows"]
    assert a["config"] == {"opt.lr": 0.1, "big": 2**70}
    assert a["summary"] == {"m": {"last": "NaN", "min": 1, "max": 1, "count": 2, "last_step": 1}}
    assert [row["color"] for row in (a, b, c)] == [0, 1, 2]

    first.log("m", None, [3], attempt=None)
    first.flush()
    ok(api.patch(first.path, json={"color": 7}))
    (again,) = table(api, project, runs=[first.id])["rows"]
    assert again["revision"] > a["revision"] and again["color"] == 7


def test_fields_say_what_differs(api, project, add):
    add("a", {"m": [1]}, config={"same": 1, "typed": 1, "only": "x" * 200}, tags=["t"])
    add("b", {"n": [1]}, config={"same": 1, "typed": True}, policy={"best": [{"metric": "n", "mode": "min"}]})
    add("not started")
    assert ok(api.post(f"/projects/{project}/fields", json={})) == {
        "results": [],
        "definitions": {},
        "modes": {"n": "min"},
        "config": [
            {"key": "only", "differs": True, "incidental": False, "values": []},
            {"key": "same", "differs": False, "incidental": False, "values": [1]},
            {"key": "typed", "differs": True, "incidental": False, "values": [True, 1]},
        ],
        "metrics": ["m", "n"],
        "ranked": [{"metric": "n", "mode": "min"}],
        "tags": ["t"],
        "runs": 3,
    }
    assert ok(api.post(f"/projects/{project}/fields", json={"filter": 'name == "a"'}))["metrics"] == ["m"]
