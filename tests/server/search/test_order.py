import base64
import json

from tests.support.rest import ok, refused


def test_numbers_sort_as_numbers_and_the_rest_last_both_ways(add, find):
    values = {"16": 16, "nan": "NaN", "8": 8, "inf": "Infinity", "128": 128, "-inf": "-Infinity", "inf2": "Infinity"}
    for name, value in values.items():
        add(name, {"m": [value]}, config={"batch": value})
    add("missing")
    for operand in ("config.batch", 'last("m")'):
        for limit in (1, 3, 8):
            assert find("", operand, limit) == ["-inf", "8", "16", "128", "inf2", "inf", "missing", "nan"]
            assert find("", f"-{operand}", limit) == ["inf2", "inf", "128", "16", "8", "-inf", "missing", "nan"]
    assert find("", "created", 3) == find("", "-created", 3)[::-1] == [*values, "missing"]


def test_runs_added_and_deleted_between_pages_shift_nothing(api, add, find):
    for index in range(9):
        add(f"r{index}", config={"x": index // 3} if index < 6 else {})

    def disturb(page):
        ok(api.delete(f"/runs/{page[-1]['id']}", params={"purge": True}))
        add("new", config={"x": -1})

    assert find("", "config.x", 2, disturb) == [f"r{index}" for index in (2, 1, 0, 5, 4, 3, 8, 7, 6)]


def test_a_bad_cursor_is_refused(api, project, add):
    for name in "ab":
        add(name)
    params = {"project": project, "sort": "name", "limit": 1}
    good = ok(api.get("/runs", params=params))["next_cursor"]
    mark = json.loads(base64.urlsafe_b64decode(good + "=="))[0]
    rows = [5, None, {}, [], [mark], [mark, "1"], [mark, 2**70], [mark, 1, 2], [mark, 1, "\0"], [mark, 1, "\ud800"]]
    texts = [*map(json.dumps, rows), "[" * 5000]
    for cursor in ["é", "!", good[:-3], *(base64.urlsafe_b64encode(text.encode()).decode() for text in texts)]:
        refused(api.get("/runs", params=params | {"cursor": cursor}), 422, field="cursor")
    refused(api.get("/runs", params=params | {"cursor": good, "sort": "-name"}), 422, "same sort")
