from tests.support.rest import Worker, file_spec, ok, refused, unique

SCHEMA = {"type": "object", "properties": {"epochs": {"type": "integer", "minimum": 1}}, "additionalProperties": False}


def test_recipes_are_checked_once_a_worker_has_reported_them(new_server, project):
    with new_server() as server:
        api = server.api

        def submit(recipe, **config):
            return api.post("/jobs", json={"project": project, "recipe": recipe, "config": config})

        early = ok(submit("clasify", epoch=1))
        assert "epochal worker" in early["waiting"]
        worker = Worker(api, "default", recipes={"classify": {"config_schema": SCHEMA}})
        assert ok(api.get("/recipes"))["items"] == [
            {"name": "classify", "description": "", "config_schema": SCHEMA, "several_nodes": False}
        ]
        refused(api.post("/jobs", json={"project": project, "recipe": "classify", "nodes": 2}), 422, field="nodes")
        refused(submit("clasify"), 422, "Did you mean 'classify'?", field="recipe")
        refused(submit("classify", epoch=1), 422, "Did you mean 'epochs'?", field="config.epoch")
        refused(submit("classify", epochs=0), 422, "minimum of 1", field="config.epochs")
        assert len(ok(api.get("/runs"))["items"]) == 1

        valid = ok(submit("classify", epochs=1))
        assert [worker.take().id, worker.take().id] == [early["id"], valid["id"]]


def test_a_bad_submission_names_its_fault_and_stores_nothing(api, project):
    for body, word, field in [
        ({}, "either recipe or command", "body"),
        ({"command": ["x", "{config.l}"], "config": {"lr": 1}}, "Did you mean 'lr'?", "body"),
        ({"command": ["x"], "gpu": 1}, "Did you mean 'gpus'?", "gpu"),
        ({"command": ["x"], "gpus": -1}, "greater than or equal to 0", "gpus"),
        ({"command": "python x.py"}, "list", "command"),
        ({"command": ["x"], "code": "nope"}, "Upload it first", "code"),
        ({"command": ["x"], "policy": {"last": 0}}, "greater than or equal to 1", "policy.last"),
        ({"command": ["x"], "policy": {"lats": 1}}, "Did you mean 'last'?", "policy.lats"),
        ({"command": ["x"], "policy": {"best": [{"metric": "a", "mode": "high"}]}}, "'max'", "policy.best[0].mode"),
    ]:
        refused(api.post("/jobs", json={"project": project, **body}), 422, word, field=field)
    refused(api.get(f"/projects/{project}"), 404)


def test_a_snapshot_must_be_uploaded_and_within_its_limit(api, project):
    code = ok(api.post(f"/projects/{project}/code", json=file_spec("code.tar.gz", unique().encode())))
    refused(api.post("/jobs", json={"project": project, "command": ["x"], "code": code["id"]}), 422, "missing")
    blobs = [{"sha256": "0" * 64, "size": 2**24}] * 17
    large = {"path": "code.tar.gz", "size": 17 * 2**24, "sha256": "0" * 64, "blobs": blobs}
    refused(api.post(f"/projects/{project}/code", json=large), 413, "256 MiB")


def test_a_jobs_config_wins_over_its_scripts(api, project, worker):
    worker.submit(project, name="job", config={"lr": 2})
    run = worker.take()
    ok(api.patch(run.attempt_path, json={"settings": {"name": "script", "config": {"lr": 1, "batch": 8}}}))
    assert (run.view()["name"], run.view()["config"]) == ("job", {"lr": 2, "batch": 8})


def test_secrets_reach_the_worker_and_nobody_else(api, project, worker):
    job = worker.submit(project, secrets={"KEY": "hunter2"})
    assert worker.claim()["secrets"] == {"KEY": "hunter2"}
    assert job.view()["job"]["secrets"] == ["KEY"]
    replies = [api.get(path) for path in (job.path, f"{job.path}/attempts", f"/runs?project={project}", "/workers")]
    replies.append(api.post("/jobs", json={"project": project, "command": ["x"], "secrets": {"KEY": "hunter2\0"}}))
    assert [reply.status_code for reply in replies] == [200, 200, 200, 200, 422]
    assert not any("hunter2" in reply.text for reply in replies)
