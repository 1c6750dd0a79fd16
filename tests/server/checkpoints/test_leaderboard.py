"""Runs in the order of their best checkpoints."""

import pytest

from tests.support.rest import Run, new_token, ok, refused, unique


@pytest.fixture
def ask(api, project):
    def ask(api=api, project=project, **body):
        return api.post(f"/projects/{project}/leaderboard", json={"metric": "acc", "mode": "max", **body})

    return ask


def standings(reply):
    return [(row["name"], row["score"], row["checkpoint"]["step"]) for row in ok(reply)["rows"]]


def test_each_run_stands_once_with_its_best_checkpoint(api, start, ask):
    runs = {}
    for name, scores in {"a": [0.5, 0.7, 0.6], "b": ["NaN", 0.9], "tie": [0.7], "nan": ["NaN"], "none": []}.items():
        runs[name] = run = start(name=name, config={"long": len(scores) > 1})
        for step, score in enumerate(scores, 1):
            run.save(step, {"acc": score})

    board = ok(ask())
    assert (board["total"], board["ranked"], board["skipped"]) == (5, 3, 0)
    assert board["rows"][0]["checkpoint"] == ok(runs["b"].select("best", metric="acc", mode="max"))
    assert standings(ask()) == [("b", 0.9, 2), ("a", 0.7, 2), ("tie", 0.7, 1)]
    assert standings(ask(mode="min", limit=2)) == [("a", 0.5, 1), ("tie", 0.7, 1)]
    assert standings(ask(filter="config.long == False")) == [("tie", 0.7, 1)]
    assert standings(ask(runs=[runs["a"].id, runs["nan"].id])) == [("a", 0.7, 2)]
    assert standings(ask(runs=[])) == standings(ask(metric="other")) == []

    runs["b"].finish()
    ok(api.delete(runs["b"].path))
    assert standings(ask(limit=1)) == [("a", 0.7, 2)]


def test_a_logged_score_counts_and_a_pruned_checkpoint_does_not(start, ask):
    run = start(name="a", policy={"last": 1})
    run.log("acc", [1, 2], [0.9, 0.4])
    run.save(1)
    run.save(2)
    assert standings(ask()) == [("a", 0.4, 2)]


def test_it_needs_to_read_the_project_and_shows_no_other(server, api, project, run, ask):
    run.save(1, {"acc": 0.1})
    other = Run.start(api, unique("p"))
    other.save(1, {"acc": 1.0})
    with server.http(new_token(api, "reader", "read", projects=[project])) as reader:
        assert [row["id"] for row in ok(ask(reader, runs=[run.id, other.id]))["rows"]] == [run.id]
        refused(ask(reader, other.project), 403, "limited")
    with server.http(new_token(api, "logger", "log")) as logger, server.http(None) as nobody:
        refused(ask(logger), 403, "read")
        refused(ask(nobody), 401)


def test_bad_requests_name_their_fault(run, ask):
    refused(ask(project="absent"), 404, "absent")
    refused(ask(mode="best"), 422, field="mode")
    refused(ask(filter="config.lr <"), 422, field="filter")
