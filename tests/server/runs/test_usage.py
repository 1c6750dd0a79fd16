"""A run's timeline, and the usage of many."""

import time
from datetime import datetime, timezone

from pytest import approx

from tests.support.rest import Run, Worker, new_token, ok, refused, unique
from tests.support.waiting import wait_for

HOUR = 3600


def iso(seconds):
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat()


def report(run, kind, at, **details):
    body = {"key": unique(), "kind": kind, "time": iso(at), "details": details}
    ok(run.api.post(f"{run.attempt_path}/events", json=body))


def stall(run, at, seconds):
    """Of two ranks, of which the second hangs."""

    def stack(rank, function):
        threads = [{"name": "main", "frames": [{"file": "t.py", "line": 9, "function": function}]}]
        return {"rank": rank, "node": 0, "host": "h", "pid": rank + 1, "state": "answered", "threads": threads}

    stacks = [stack(0, "all_reduce"), stack(1, "load_batch")]
    found = {"differs": [1], "where": "t.py:9", "stacks": stacks}
    report(run, "stalled", at, seconds=seconds, since=iso(at - seconds), restarted=True, **found)
    return stacks


def timeline(run):
    found = ok(run.api.get(f"{run.path}/timeline"))
    assert sum(found["parts"].values()) == approx(found["seconds"])
    return found


def test_a_stall_costs_what_followed_the_checkpoint_even_if_the_clients_clock_is_wrong(server, project):
    began = round(time.time()) - 10 * HOUR
    with server.http(server.token) as api:
        run = Run.start(api, project, created=iso(began))
        ahead = 1000
        api.headers["Epochal-Clock"] = str(time.time() + ahead)
        report(run, "working", began + HOUR + ahead)
        saved = run.save(40, saved=iso(began + 5 * HOUR + ahead))
        stacks = stall(run, began + 8 * HOUR + ahead, HOUR)
        run.finish("interrupted", cause="stalled")
        run = run.reopen()
        run.rewind(saved["id"])
        run.finish()

        found = timeline(run)
        hours = {part: round(seconds / HOUR, 1) for part, seconds in found["parts"].items() if seconds > 60}
        assert hours == {"setup": 1, "kept": 4, "redone": 2, "stalled": 3}
        assert found["goodput"] == approx(0.4, abs=0.01)
        stalled, stopped = (entry for entry in found["entries"] if entry["notable"])
        assert "Rank 1 was at t.py:9" in stalled["text"]
        assert ok(api.get(f"{run.path}/events/{stalled['event']}"))["stacks"] == stacks
        assert (stopped["step"], stopped["cost"]) == (40, approx(5 * HOUR, abs=60))
        refused(api.get(f"{Run.start(api, project).path}/events/{stalled['event']}"), 404, field="event")


def test_usage_adds_up_in_every_grouping_is_clipped_and_outlasts_a_purge(api, project):
    reader = {"Authorization": f"Bearer {new_token(api, 'ann', 'read', projects=[project])}"}
    ended = round(time.time()) - HOUR

    def usage(**params):
        return ok(api.get("/usage", params=params, headers=reader))

    def hours(**params):
        return [approx(usage(**params)["total"][key], abs=0.01) for key in ("gpu_hours", "hours")]

    first = Worker(api, gpus=2, host="a")
    second = Worker(api, first.queue, gpus=2, host="b")
    first.submit(project, gpus=2, nodes=2)
    wide = first.take(free_gpus=2)
    wide.finish(ended=iso(ended), duration=2 * HOUR)
    first.submit(project, gpus=0.5)
    first.take(free_gpus=2).finish("failed", ended=iso(ended), duration=4 * HOUR)
    for where in (project, unique()):
        Run.start(api, where, created=iso(time.time() - HOUR))

    assert hours() == [10, 7]
    assert hours(since=iso(ended - HOUR), until=iso(ended + HOUR / 2)) == [4.5, 2.5]
    assert usage()["total"]["gpu_parts"]["redone"] == approx(2)
    by_worker = {row["name"]: row["gpu_hours"] for row in usage(by="worker")["items"]}
    assert by_worker == approx({first.id: 6, second.id: 4, None: 0})
    for by in ("owner", "project", "worker"):
        found = usage(by=by)
        for whole, parts in (("gpu_hours", "gpu_parts"), ("hours", "parts")):
            assert sum(sum(row[parts].values()) for row in found["items"]) == approx(found["total"][whole])
    assert [row["name"] for row in usage(by="project")["items"]] == [project]

    ok(api.delete(wide.path))
    assert hours() == [10, 7]
    ok(api.delete(wide.path, params={"purge": True}))
    assert hours() == [10, 7]
    assert hours(since=iso(ended - HOUR), until=iso(ended + HOUR / 2)) == [4.5, 2.5]
    refused(api.get("/usage", params={"since": iso(time.time() + HOUR)}), 422, field="since")


def test_a_silent_attempt_waits_out_its_lease_unless_it_comes_back(hasty_server, project):
    worker = Worker(hasty_server.api, gpus=1)
    worker.submit(project, gpus=1)
    run = worker.take(free_gpus=1)
    wait_for(lambda: run.events("stopped"), "the lease to expire")
    assert timeline(run)["parts"]["silent"] >= 0.9
    run.finish()
    found = timeline(run)
    assert (found["parts"]["silent"], found["goodput"]) == (0, 1)


def test_a_node_that_has_finished_is_charged_no_longer(api, project):
    first = Worker(api, gpus=2, host="a")
    second = Worker(api, first.queue, gpus=2, host="b")
    first.submit(project, gpus=2, nodes=2)
    run = first.take(free_gpus=2)
    second.take(free_gpus=2)
    run.finish(node=1)
    since = iso(time.time() + 0.002)
    wait_for(lambda: timeline(run)["spans"][-1]["end"] > iso(datetime.fromisoformat(since).timestamp() + 0.01))
    rows = {row["name"]: row for row in ok(api.get("/usage", params={"by": "worker", "since": since}))["items"]}
    assert rows[second.id]["gpu_hours"] == 0
    assert rows[first.id]["gpu_hours"] == approx(2 * (rows[first.id]["hours"] + rows[second.id]["hours"]))
    run.finish(node=0)
