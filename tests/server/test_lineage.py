"""What runs have read, what models were made from, and protected aliases."""

import pytest

from tests.support.rest import Run, Worker, new_token, ok, refused, unique


def use(run, item, how="load", **more):
    """Say that the run has read a checkpoint or a version, given as the API shows it."""
    if "step" in item:
        told = {"kind": "checkpoint", "step": item["step"]}
    else:
        told = {"kind": "artifact", "artifact": item["name"], "version": item["version"]}
    told |= {key: item[key] for key in ("id", "project", "run")}
    return run.api.post(f"{run.path}/uses", json={"attempt": run.attempt, "how": how, **told, **more})


def lineage(run, api=None):
    return ok((api or run.api).get(f"{run.path}/lineage"))


def trace(api, item):
    return ok(api.get(f"/projects/{item['project']}/lineage/{item['id']}"))


def ids(entries):
    return [entry["item"]["id"] for entry in entries]


def test_a_model_leads_back_through_jobs_and_forks_also_once_they_are_gone(server, project):
    api, worker = server.api, Worker(server.api)
    prepare = Run.start(api, project, name="prepare")
    data, tests = (prepare.log_artifact(name, {"a": name.encode()}) for name in ("data", "tests"))
    prepare.finish()

    base = Run.start(api, project, name="base", policy={"last": 1})
    ok(api.patch(base.attempt_path, json={"environment": {"git": {"commit": "c0ffee", "diff": "+x"}}}))
    for _ in range(2):
        ok(use(base, data, "download", ref="data:latest"))
    start = base.save(1)
    ok(use(base, start))
    ok(use(base, tests))
    fork = base.fork(name="fork").reopen()
    middle = fork.save(2)
    fork.finish()
    worker.submit(project, name="job", inputs={"in": f"{fork.id}:latest", "data": "data:v0"})
    job = worker.take()
    model = job.save(3, {"acc": 0.9})
    job.finish()

    assert ids(lineage(base)["inputs"]) == [data["id"], tests["id"]]
    assert [item["id"] for item in lineage(base)["outputs"]] == [start["id"]]
    assert [(u["run"]["name"], u["how"]) for u in lineage(base)["used_by"]] == [("fork", "fork")]
    assert [u["run"]["name"] for u in trace(api, data)["used_by"]] == ["job", "base"]
    found = trace(api, model)
    chain = [model["id"], middle["id"], data["id"], start["id"]]
    assert ids(found["made_from"]) == chain and found["complete"]
    assert ids(found["made_from"][-1]["inputs"]) == [data["id"]]  # It read the tests only after that save.
    assert [u["how"] for u in found["made_from"][0]["inputs"]] == ["input", "input"]

    base.save(5)
    base.finish()
    ok(api.delete(fork.path))
    assert [o["item"]["state"] for o in trace(api, model)["made_from"]] == ["kept", "trashed", "kept", "pruned"]
    for run in (fork, base, prepare):
        ok(api.delete(run.path, params={"purge": True}))
    ok(api.delete(f"/projects/{project}/artifacts/data/versions/v0", params={"purge": True}))
    namesake = Run.start(api, project, id=base.id, name="namesake")
    assert lineage(namesake)["used_by"] == lineage(namesake)["inputs"] == []
    _, *gone = trace(api, model)["made_from"]
    assert ids(gone) == chain[1:]
    assert [(o["item"]["run"]["name"], o["item"]["step"], o["item"]["version"]) for o in gone] == [
        ("fork", 2, None),
        ("prepare", None, 0),
        ("base", 1, None),
    ]
    assert {o["item"]["state"] for o in gone} == {o["item"]["run"]["state"] for o in gone} == {"purged"}
    assert (gone[-1]["code"]["commit"], gone[-1]["code"]["has_diff"]) == ("c0ffee", True)
    assert ids(trace(api, start)["made_from"]) == [start["id"], data["id"]]

    # A spool may be delivered only now. What came from another address may have been another server's.
    ok(use(namesake, start))
    ok(use(namesake, middle, if_known=True))
    (late,) = lineage(namesake)["inputs"]
    assert (late["item"]["step"], late["item"]["state"], late["item"]["run"]["state"]) == (1, "purged", "purged")
    refused(use(namesake, start, step=None), 422, "step")


@pytest.mark.exhaustive
def test_an_input_counts_from_the_attempt_that_first_had_it(server, project):
    source = Run.start(server.api, project)
    early, late = source.save(1), source.save(2)
    run = Run.start(server.api, project)
    ok(use(run, early))
    first = run.save(1)
    run.finish("failed")
    again = run.reopen()
    ok(use(again, late, time="2020-01-01T00:00:00Z"))
    second = again.save(2)
    assert ids(trace(server.api, first)["made_from"][0]["inputs"]) == [early["id"]]
    assert ids(trace(server.api, second)["made_from"][0]["inputs"]) == [late["id"], early["id"]]
    rescued = Run(server.api, ok(server.api.post(f"{run.attempt_path}/fork")))
    assert ids(lineage(rescued)["inputs"]) == [early["id"]]


def test_lineage_shows_nothing_of_a_project_that_the_reader_may_not_read(server, project):
    api, secret = server.api, unique("secret")
    open_run, hidden = Run.start(api, project), Run.start(api, secret, name="classified")
    first = open_run.save(1)
    ok(use(hidden, first))
    theirs = hidden.save(7)
    mine = Run.start(api, project)
    ok(use(mine, theirs, ref="@classified"))
    model = mine.save(1)
    assert ids(trace(api, model)["made_from"]) == [model["id"], theirs["id"], first["id"]]

    def check(reader):
        replies = [lineage(mine, reader), lineage(open_run, reader), trace(reader, model), trace(reader, first)]
        assert not any(word in repr(replies) for word in (secret, hidden.id, theirs["id"], "classified"))
        assert replies[0]["hidden_inputs"] == replies[2]["made_from"][0]["hidden_inputs"] == 1
        assert replies[1]["outputs"] == replies[1]["used_by"] == replies[3]["used_by"] == []
        refused(reader.get(f"/projects/{project}/lineage/{theirs['id']}"), 404)

    with server.http(new_token(api, "eve", "read", "log", projects=[project])) as eve:
        check(eve)
        probe = Run.start(eve, project)
        ok(use(probe, theirs | {"project": project, "run": "guess", "step": 0}))
        assert [u["item"]["state"] for u in lineage(probe)["inputs"]] == ["purged"]
        hidden.finish()
        ok(api.delete(f"/projects/{secret}", params={"purge": True}))
        check(eve)
    (kept,) = lineage(mine)["inputs"]
    assert (kept["item"]["project"], kept["item"]["step"], kept["item"]["state"]) == (None, 7, "purged")
    assert lineage(open_run)["used_by"] == []


@pytest.fixture
def ann(server):
    with server.http(new_token(server.api, "ann", "read", "log", "submit")) as client:
        yield client


def test_only_an_admin_takes_a_protected_alias_from_its_checkpoint(server, project, ann):
    run, alias = Run.start(ann, project, policy={"last": 1}), f"/projects/{project}/aliases/production"
    model = run.save(1, {"acc": 0.5})
    refused(server.api.put(f"{alias}/protection"), 404, field="alias")
    ok(ann.put(alias, json={"checkpoint": model["id"]}))
    refused(ann.put(f"{alias}/protection"), 403)
    ok(server.api.put(f"{alias}/protection"))

    run.finish("failed")
    run = run.reopen()
    run.rewind(None)
    other = run.save(2)
    ok(ann.put(f"{run.path}/policy", json={"last": 1, "max_bytes": 1}))
    run.finish()
    refused(ann.put(alias, json={"checkpoint": other["id"]}), 403, code="protected")
    refused(ann.delete(alias), 403, code="protected")
    refused(ann.delete(f"{alias}/protection"), 403)
    refused(ann.delete(run.path, params={"purge": True}), 409, "@production")
    refused(ann.delete(f"/projects/{project}"), 403)
    assert not ann.post(f"{server.url}/api/2.0/mlflow/runs/delete", json={"run_id": run.id}).is_success
    assert run.download("@production").content == f"{run.id} 1 1".encode()
    (listed,) = ok(ann.get(f"/projects/{project}/models"))["items"]
    assert (listed["protected"], listed["user"], listed["item"]["metrics"]) == (True, "ann", {"acc": 0.5})

    assert ok(server.api.put(alias, json={"checkpoint": other["id"]}))["protected"]
    ok(server.api.delete(alias))
    refused(ann.put(alias, json={"checkpoint": other["id"]}), 403, code="protected")
    assert [m["item"] for m in ok(ann.get(f"/projects/{project}/models"))["items"]] == [None]
    ok(server.api.delete(f"{alias}/protection"))
    ok(ann.put(alias, json={"checkpoint": other["id"]}))
    assert [move["step"] for move in ok(ann.get(f"{alias}/moves"))["items"]] == [1, 2, None, 2]


@pytest.mark.exhaustive
def test_a_versions_alias_has_the_same_history_and_protection(server, project, ann):
    run, root = Run.start(ann, project), f"/projects/{project}"
    alias, data = f"{root}/aliases/data:clean", f"{root}/artifacts/data"
    first = run.log_artifact("data", {"a": b"0"}, aliases=["clean"])
    run.log_artifact("other", {"a": b"0"}, aliases=["clean"])
    run.log_artifact("data", {"a": b"1"}, aliases=["clean"])
    ok(ann.put(f"{data}/aliases/clean", json={"version": 0}))
    refused(ann.put(f"{data}/aliases/clean", json={"version": 9}), 404, "data:v9")
    refused(ann.put(f"{data}/aliases/latest", json={"version": 0}), 422)
    ok(server.api.put(f"{alias}/protection"))

    admins = Run.start(server.api, project)
    assert admins.log_artifact("data", {"a": b"2"}, aliases=["clean", "new"])["aliases"] == ["new"]
    run.finish()
    refused(ann.put(f"{data}/aliases/clean", json={"version": 1}), 403, code="protected")
    refused(ann.delete(alias), 403, code="protected")
    refused(ann.delete(f"{data}/versions/v0"), 409, "data:clean")
    ok(ann.delete(run.path, params={"purge": True}))
    assert ok(ann.get(f"{data}/versions/clean"))["id"] == first["id"]
    assert ann.get(f"{data}/versions/clean/files/a").content == b"0"
    models = ok(ann.get(f"{root}/models"))["items"]
    assert [(m["alias"], m["item"]["version"]) for m in models] == [
        ("data:clean", 0),
        ("data:new", 2),
        ("other:clean", 0),
    ]
    assert ok(ann.get(f"{root}/aliases"))["items"] == []
    refused(ann.get(f"{root}/checkpoints/@data:clean"), 404)

    ok(server.api.delete(alias))
    assert [move["version"] for move in ok(ann.get(f"{alias}/moves"))["items"]] == [0, 1, 0, None]
    admins.finish()
    ok(server.api.delete(root, params={"purge": True}))


@pytest.mark.exhaustive
def test_many_users_come_in_pages(server, project):
    model = Run.start(server.api, project).save(1)
    readers = [Run.start(server.api, project) for _ in range(201)]
    for reader in readers:
        ok(use(reader, model))
    first = trace(server.api, model)
    rest = ok(server.api.get(f"/projects/{project}/lineage/{model['id']}", params={"cursor": first["next_cursor"]}))
    assert [u["run"]["id"] for u in first["used_by"] + rest["used_by"]] == [run.id for run in reversed(readers)]
    assert rest["next_cursor"] is None
