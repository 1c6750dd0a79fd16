from tests.support.rest import Run, Worker, new_token, ok, refused, unique


def test_each_scope_allows_its_own_work(server, api, project, run):
    requests = {
        "read": ("GET", run.path, None),
        "log": ("POST", "/runs", {"project": project}),
        "submit": ("POST", "/jobs", {"project": project, "command": ["x"], "queue": unique()}),
        "work": ("PUT", f"/workers/{unique()}", {"name": "w", "host": "h", "queues": ["q"], "slots": 1}),
        "admin": ("PUT", f"/projects/{project}/policy", {}),
    }
    for scope in requests:
        with server.http(new_token(api, "ann", scope)) as client:
            for needed, (method, path, body) in requests.items():
                reply = client.request(method, path, json=body)
                ok(reply) if scope in (needed, "admin") else refused(reply, 403, needed)


def test_a_token_limited_to_a_project_sees_no_other(server, api, project, run):
    other = Run.start(api, f"{project}-b")
    with server.http(new_token(api, "ann", "admin", projects=[project])) as client:
        assert [item["id"] for item in ok(client.get("/runs"))["items"]] == [run.id]
        assert [item["name"] for item in ok(client.get("/projects"))["items"]] == [project]
        refused(client.get(other.path), 403, project)
        refused(client.post("/charts/query", json={"runs": [other.id], "names": ["x"]}), 403)
        refused(client.post("/tokens", json={"user": "ann", "scopes": ["read"]}), 403, field="projects")
        limited = Worker(client)
        Worker(api, limited.queue).submit(other.project)
        assert limited.claim() is None


def test_only_the_owner_or_an_admin_manages_a_run(server, api, project):
    with (
        server.http(new_token(api, "ann", "log")) as ann,
        server.http(new_token(api, "bob", "read", "log", "submit")) as bob,
    ):
        run = Run.start(ann, project)
        run.save(1)
        for reply in (
            bob.post(f"{run.path}/cancel"),
            bob.put(f"{run.path}/policy", json={"last": 1}),
            bob.delete(f"{run.path}/checkpoints/latest/pin"),
            bob.post(f"{run.attempt_path}/finish"),
            bob.post("/runs", json={"project": project, "id": run.id, "resume": "must"}),
        ):
            refused(reply, 403, "belongs to ann")
        ok(bob.post(f"{run.path}/scalars", json={"series": {"eval": {"values": [1]}}}))
        assert ok(api.post(f"{run.path}/cancel"))["status"] == "cancelled"


def test_a_jobs_token_reaches_only_its_attempt_and_ends_with_it(server, api, project, run):
    with server.http(new_token(api, "host", "work")) as host:
        worker = Worker(host)
        Worker(api, worker.queue).submit(project)
        assignment = worker.claim()
        with server.http(assignment["token"]) as script:
            job = Run(script, assignment["run"])
            job.save(1, {"x": 1})
            assert job.download("latest").content == job.weights(1)
            for reply in (
                script.get(f"{run.path}/console"),
                script.get("/runs"),
                script.post("/jobs", json={"project": project, "command": ["x"]}),
                script.post(f"{worker.path}/claim", json={"key": "k"}),
                script.post(f"{job.path}/fork"),
                script.post(f"{job.path}/attempts/2/heartbeat"),
                script.post(f"{job.attempt_path}/finish"),
                script.put(f"{job.path}/policy", json={}),
                script.post("/auth/links"),
            ):
                refused(reply, 403)
            Run(host, assignment["run"]).finish()
            refused(script.get(job.path), 401)


def test_a_jobs_token_ends_with_a_cancel_before_or_after_its_lease_expires(hasty_server, project):
    worker = Worker(hasty_server.api)
    early, late = worker.submit(project), worker.submit(project)
    tokens = [worker.claim()["token"], worker.claim()["token"]]
    early.cancel()
    late.wait_until("queued")
    with hasty_server.http(tokens[0]) as first, hasty_server.http(tokens[1]) as second:
        ok(second.get(late.path))
        late.cancel()
        refused(second.get(late.path), 401)
        early.wait_until("cancelled")
        refused(first.get(early.path), 401)


def test_a_job_with_secrets_is_forked_only_by_its_owner(server, api, project, worker):
    worker.submit(project, secrets={"KEY": "x"})
    job = worker.take()
    job.save(1)
    with server.http(new_token(api, "bob", "read", "submit")) as bob:
        refused(bob.post(f"{job.path}/fork"), 403, "secrets")
    assert job.fork().view()["job"]["secrets"] == ["KEY"]


def test_a_token_is_shown_once_and_ends_when_revoked_or_expired(server, api):
    made = ok(api.post("/tokens", json={"user": "ann", "scopes": ["read"]}))
    assert made["id"] in api.get("/tokens").text and made["token"] not in api.get("/tokens").text
    with server.http(made["token"]) as client, server.http(new_token(api, "ann", "read", expires_in=0)) as expired:
        assert ok(client.get("/auth/me"))["user"] == "ann"
        ok(api.delete(f"/tokens/{made['id']}"))
        refused(client.get("/auth/me"), 401)
        refused(expired.get("/auth/me"), 401)
