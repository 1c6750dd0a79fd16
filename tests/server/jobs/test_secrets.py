from contextlib import ExitStack

import pytest

from tests.support.dumps import dump
from tests.support.processes import Server
from tests.support.rest import Run, Worker, new_token, ok, refused, unique
from tests.support.waiting import wait_for

GRID = {"metric": "loss", "mode": "min", "method": "grid", "parameters": {"lr": [1]}}


@pytest.fixture
def person(server):
    """Makes a client with a token of that user, or of a new one."""
    with ExitStack() as clients:

        def make(*scopes, user=None, **limits):
            user = user or unique("u")
            client = clients.enter_context(server.http(new_token(server.api, user, *scopes, **limits)))
            client.user = user
            return client

        yield make


def store(api, name, value, project=None):
    return api.put(f"{f'/projects/{project}' if project else ''}/secrets/{name}", json={"value": value})


def submit(api, worker, project, path="/jobs", **body):
    return api.post(path, json={"project": project, "queue": worker.queue, "command": ["train"], **body})


def post(api, run, action, **body):
    return api.post(f"/runs/{run.id}/{action}", json=body, headers={"Idempotency-Key": unique()})


def finish(worker, **how):
    """Runs the next job, and returns the secrets that it got."""
    assignment = worker.claim(wait=20)
    run = Run(worker.api, assignment["run"])
    run.save(run.attempt)
    run.finish(**how)
    return assignment["secrets"]


def test_each_attempt_reads_the_users_secret_or_else_the_projects(server, project, person):
    api, worker, ann = server.api, Worker(server.api), person("read", "submit")
    refused(submit(ann, worker, project, secrets=["A"]), 422, "`epochal secret set A`", field="secrets")
    replies = [store(ann, "A", "s3cret-1"), store(api, "A", "s3cret-2", project), store(api, "B", "s3cret-3", project)]
    replies += [ann.get("/secrets"), ann.get(f"/projects/{project}/secrets")]
    assert [[one["name"] for one in ok(reply)["items"]] for reply in replies[3:]] == [["A"], ["A", "B"]]
    run = Run(api, ok(submit(ann, worker, project, secrets={"A": None, "B": None, "C": "s3cret-4"}, retries=5)))
    job = run.view()["job"]
    assert (job["secrets"], job["stored_secrets"]) == (["A", "B", "C"], {"A": "user", "B": "project"})

    assert finish(worker, outcome="failed") == {"A": "s3cret-1", "B": "s3cret-3", "C": "s3cret-4"}
    ok(store(ann, "A", "s3cret-5"))
    key = unique()
    assert worker.claim(key=key)["secrets"]["A"] == "s3cret-5"

    ok(ann.delete("/secrets/A"))
    assert worker.claim(key=key) is None, "the repeat of a claim whose reply was lost"
    assert worker.claim() is None, "the project's A does not stand in"
    assert "`epochal secret set A`" in run.view()["waiting"]
    ok(store(ann, "A", "s3cret-6"))
    assert finish(worker)["A"] == "s3cret-6"
    replies += [api.get(path) for path in (run.path, f"{run.path}/attempts", f"{run.path}/events")]
    assert "s3cret" not in "".join(reply.text for reply in replies) + server.output

    ok(api.delete(f"/projects/{project}", params={"purge": True}))
    refused(submit(ann, worker, project, secrets=["B"]), 422, field="secrets")


@pytest.mark.parametrize(
    "spec",
    [
        {"secrets": ["A"]},
        pytest.param({"secrets": {"A": "anns"}}, marks=pytest.mark.exhaustive),
        pytest.param({"env": {"A": "postgres://ann:hunter2@db/x"}}, marks=pytest.mark.exhaustive),
    ],
)
def test_nobody_has_a_job_with_anothers_secrets_run_their_own_code(server, project, person, spec):
    api, worker, ann, bob = server.api, Worker(server.api), person("read", "submit"), person("read", "submit")
    ok(store(api, "SHARED", "ours", project))
    for owner, value in ((ann, "anns"), (bob, "bobs")):
        ok(store(owner, "A", value))
    run = Run(api, ok(submit(ann, worker, project, **spec)))
    for change in ({"env": {"PYTHONPATH": "/x"}}, {"environment": "x.txt"}, {"outputs": ["*.bin"]}):
        refused(api.patch(run.path, json=change), 403, "(A)", code="secrets")
    ok(api.patch(run.path, json={"priority": 5}))
    finish(worker)
    refused(post(api, run, "resume", env={"B": "1"}), 403, code="secrets")
    for action in ("fork", "rerun"):
        for other in (api, bob):
            refused(post(other, run, action, secrets={"A": "***"}), 403, code="secrets")
        ok(post(bob, run, action, secrets={"A": None}))
        assignment = worker.claim()
        assert (assignment["secrets"], assignment["job"]["env"]) == ({"A": "bobs"}, {})
    refused(post(api, run, "resume", secrets=["A"]), 422, field="secrets")
    ok(post(api, run, "resume", unset=["A"], environment="worker"))
    assert finish(worker) == {}

    run = Run(api, ok(submit(ann, worker, project, secrets=["SHARED"], config={"hub": {"api_key": "anns", "n": 1}})))
    finish(worker)
    refused(post(api, run, "rerun", config={"hub": {"api_key": "***", "n": 2}}), 403, "(hub)", code="secrets")
    ok(post(bob, run, "rerun", config={"hub": {"api_key": "bobs"}}))
    assert finish(worker) == {"SHARED": "ours"}
    reopened = ok(api.post("/runs", json={"project": project, "id": run.id, "resume": "must"}))
    assert reopened["overrides"] == {"hub": {"n": 1}}


def test_a_token_reaches_no_more_secrets_than_it_is_meant_for(server, project, person):
    api, worker, ann = server.api, Worker(server.api), person("read", "submit")
    ok(store(ann, "A", "anns"))
    ok(store(ann, "B", "anns"))
    ok(store(api, "B", "ours", project))
    refused(store(ann, "B", "mine", project), 403)
    run = Run(api, ok(submit(ann, worker, project, secrets=["A"])))
    with server.http(worker.claim()["token"]) as job:
        refused(job.get("/secrets"), 403)
        refused(submit(job, worker, project, secrets=["A"]), 403)
    limited = person("read", "submit", user=ann.user, projects=[project])
    for token in (limited, person("read", "log", user=ann.user)):
        for reply in (store(token, "A", "other"), token.delete("/secrets/A"), post(token, run, "rerun")):
            refused(reply, 403)
    refused(submit(limited, worker, project, secrets=["A"]), 422, field="secrets")
    refused(submit(limited, worker, project, "/sweeps", secrets=["A"], **GRID), 422, field="secrets")

    for token, whose, value in ((limited, "project", "ours"), (ann, "user", "anns")):
        sweep = ok(submit(token, worker, project, "/sweeps", secrets=["B"], **GRID))
        assert sweep["stored_secrets"] == {"B": whose}
        assert finish(worker) == {"B": value}
    wait_for(lambda: ok(api.get(f"/sweeps/{sweep['id']}"))["ended"])
    assert ok(api.get(f"/sweeps/{sweep['id']}"))["secrets"] == ["B"]


def test_a_projects_admin_gets_only_the_projects_and_a_disabled_users_are_not_used(server, project, person):
    api, worker, ann, boss = server.api, Worker(server.api), person("read", "submit"), person("read", "log", "submit")
    ok(store(ann, "A", "anns"))
    run = Run(api, ok(submit(ann, worker, project, secrets=["A"])))
    ok(api.put(f"/projects/{project}/members/{boss.user}", json={"role": "admin"}))
    boss = person("admin", user=boss.user, projects=[project])
    ok(api.patch(f"/users/{boss.user}", json={"runs_workers": False}))
    ok(store(boss, "B", "ours", project))
    finish(worker)
    refused(post(boss, run, "resume", inputs={"json.py": f"{run.id}:latest"}), 403, code="secrets")
    refused(boss.post("/runs", json={"project": project, "id": run.id, "resume": "must"}), 403, "worker")
    ok(post(boss, run, "resume", priority=1))

    ok(api.post(f"/users/{ann.user}/disable"))
    assert worker.claim() is None
    assert "disabled" in run.view()["waiting"]


@pytest.mark.exhaustive
def test_bad_names_and_values_are_refused_without_being_repeated(person):
    ann = person("submit")
    for name in ("1A", "A=s3cret", "PATH", "LD_PRELOAD", "EPOCHAL_TOKEN", "PYTHONPATH", "CUDA_VISIBLE_DEVICES"):
        assert "s3cret" not in refused(store(ann, name, "v"), 422)["detail"]
    for value in ("", " \n", "s3cret\0", "s3cret" + "é" * 2**15, ["s3cret"]):
        assert "s3cret" not in str(refused(store(ann, "A", value), 422, field="value"))
    ok(store(ann, "TOKEN", "x" * 2**16))
    refused(ann.delete("/secrets/TOKN"), 404, "TOKEN")


@pytest.mark.exhaustive
def test_a_holder_has_at_most_100_secrets(person):
    ann = person("submit")
    for number in range(100):
        ok(store(ann, f"A{number}", "v"))
    refused(store(ann, "B", "v"), 409, "100")
    ok(store(ann, "A0", "replaced"))


@pytest.mark.exhaustive
def test_a_stored_secret_is_sealed_and_its_job_waits_for_a_missing_key(tmp_path):
    with Server(tmp_path) as server:
        worker, key = Worker(server.api), server.data / "secret-key"
        ok(store(server.api, "A", "s3cret-own"))
        ok(store(server.api, "B", "s3cret-shared", "p"))
        run = worker.submit("p", secrets=["A", "B"])
        assert b"s3cret" not in dump(server)
        for source, target in ((key, tmp_path / "kept"), (tmp_path / "kept", key)):
            server.stop()
            source.rename(target)
            server.start()
            worker.api = run.api = server.api
            if source == key:
                assert worker.claim() is None
                assert "a key that the server lacks" in run.view()["waiting"]
        assert finish(worker) == {"A": "s3cret-own", "B": "s3cret-shared"}
