"""Finding runs with a client, and reading them into pandas."""

import sys

import numpy as np
import pytest

import epochal
from tests.support.rest import Run


def test_runs_follows_the_pages_of_a_filter_and_sort(client, server, project):
    for index in range(104):
        Run.start(server.api, project, config={"n": index})
    found = client.runs(project, "config.n >= 2", "config.n")
    assert [run.config["n"] for run in found] == list(range(2, 104))
    with pytest.raises(epochal.EpochalError, match="position 10"):
        list(client.runs(project, "config.n = 2"))


def test_to_pandas_keeps_every_point(client, server, project):
    run = Run.start(server.api, project)
    run.log("loss", [4, 3, 3, 9], [4, "-Infinity", 3.5, "NaN"])
    run.log("=1+1", [3, 5], [0.1, 0.2])
    run.log("system/cpu", [0], [50])
    handle = client.run(run.id)

    wide = handle.to_pandas()
    assert (sorted(wide), wide.index.name, list(wide.index)) == (["=1+1", "loss"], "step", [3, 3, 4, 5, 9])
    np.testing.assert_array_equal(wide["loss"], [-np.inf, 3.5, 4, np.nan, np.nan])
    np.testing.assert_array_equal(wide["=1+1"], [0.1, np.nan, np.nan, 0.2, np.nan])
    long = handle.to_pandas(["=1+1", "system/cpu"], long=True)
    assert long.drop(columns="time").to_numpy().tolist() == [["=1+1", 3, 0.1], ["=1+1", 5, 0.2], ["system/cpu", 0, 50]]
    assert list(handle.to_pandas("loss")) == ["loss"]
    with pytest.raises(epochal.EpochalError, match="'loss'"):
        handle.to_pandas(["los"])


def test_many_runs_in_one_frame(client, server, project, monkeypatch):
    first, empty, second, other = (Run.start(server.api, project, config={"n": n}) for n in range(4))
    first.log("loss", [4, 3, 3, 2**53 - 1], [0.1 + 0.2, "-Infinity", 5e-324, "NaN"])
    first.log("system/cpu", [0], [50])
    second.log("loss", [1], [1])
    second.log("step", [1, 2], [7, 8])
    other.log("loss", [1], [9])
    calls, call = [], client._transport.call
    monkeypatch.setattr(client._transport, "call", lambda *args, **more: calls.append(args) or call(*args, **more))

    wide = client.to_pandas(project, ["step", "loss"], "config.n < 3")
    assert len(calls) == 2
    assert (list(wide), wide.index.names) == (["step", "loss"], ["run", "step"])
    assert list(wide.index) == [(second.id, 1), (second.id, 2), *((first.id, step) for step in (3, 3, 4, 2**53 - 1))]
    np.testing.assert_array_equal(wide["loss"], [1, np.nan, -np.inf, 5e-324, 0.1 + 0.2, np.nan])
    assert list(client.to_pandas(project)) == ["loss", "step"]
    long = client.to_pandas(project, "step", long=True)
    assert list(long) == ["run", "name", "step", "time", "value"]
    assert long.drop(columns="time").to_numpy().tolist() == [[second.id, "step", 1, 7], [second.id, "step", 2, 8]]
    nothing = client.to_pandas(project, ["loss"], "config.n > 9")
    assert (nothing.shape, nothing.index.names) == ((0, 1), ["run", "step"])
    with pytest.raises(epochal.NotFoundError, match="'los'"):
        client.to_pandas(project, ["los"])

    query = {"runs": [first.id, empty.id, second.id], "names": ["loss", "step"]}

    def points(limit, cursor=None):
        page = server.api.post("/scalars/query", json=query | {"limit": limit, "cursor": cursor}).json()
        found = [(i["run"], i["name"], *p) for i in page["items"] for p in zip(i["steps"], i["values"], strict=True)]
        assert len(found) <= limit
        return found + (points(limit, page["next_cursor"]) if page["next_cursor"] else [])

    assert len(points(100)) == 7
    assert points(1) == points(2) == points(3) == points(100)
    assert server.api.post("/scalars/query", json=query | {"cursor": "x"}).status_code == 422


def test_to_pandas_with_no_points_or_no_pandas(client, server, project, monkeypatch):
    handle = client.run(Run.start(server.api, project).id)
    assert (handle.to_pandas().shape, handle.to_pandas(long=True).shape) == ((0, 0), (0, 4))
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(epochal.EpochalError, match="needs pandas"):
        handle.to_pandas()


def test_a_handle_gives_what_happened_to_its_run(start, client):
    with start() as run:
        run.save({"n": 1}, 7)
    with start() as run:
        run.restore({"n": 0})
    events = client.run(run.id).events()
    assert [(event.attempt, event.step) for event in events if event.kind == "restored"] == [(2, 7)]
    assert (events[0].kind, events[-1].kind, events[-1].status) == ("started", "ended", "finished")
