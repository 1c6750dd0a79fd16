"""What follows from a role, and from losing it. `tests/api/test_roles.py` walks the routes."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.people import colleague
from tests.support.rest import Run, Worker, file_spec, log_artifact, new_token, ok, refused, unique
from tests.support.waiting import wait_for


def names(reply, key="name"):
    return {item[key] for item in ok(reply)["items"]}


def test_a_role_counts_only_in_its_project(server, api, project):
    seen, hidden = f"{project} seen", f"{project}-hidden"
    runs = {name: Run.start(api, name, name="same") for name in (project, seen, hidden)}
    runs[hidden].log("x", [1], [1])
    log_artifact(api, hidden, "data", {"a": b"a"})
    _, token = colleague(api, **{project: "admin", seen: "viewer"})
    with server.http(token) as ann:
        assert names(ann.get("/projects")) == names(ann.get("/runs"), "project") == {project, seen}
        assert names(ann.get("/usage", params={"by": "project"})) <= {project, seen}
        me = ok(ann.get("/auth/me"))
        assert (me["is_admin"], me["rights"][seen], "admin" in me["rights"][project]) == (False, ["read"], True)
        assert hidden not in ann.get("/runs/resolve", params={"run": "same"}).text
        assert hidden not in ann.get(f"/projects/{hidden}x").text
        both = {"runs": [runs[project].id, runs[hidden].id], "names": ["x"]}
        job = {"project": project, "command": ["x"], "queue": unique()}
        for reply in (
            ann.post("/charts/query", json=both),
            ann.post("/scalars/query", json=both),
            ann.post("/jobs", json=job | {"after": [runs[hidden].id]}),
            ann.post("/jobs", json=job | {"inputs": {"m": f"{runs[hidden].id}:latest"}}),
            ann.post(f"{runs[project].path}/artifacts/use", json={"ref": f"{hidden}/data"}),
        ):
            assert hidden not in refused(reply, 403, code="not_member")["detail"]
        refused(ann.post("/jobs", json=job | {"project": seen}), 403, "--role member", project, code="role")
        refused(ann.post(f"{runs[seen].path}/cancel"), 403, code="role")
        ok(ann.post(f"{runs[project].path}/cancel"))


def test_a_member_makes_projects_and_a_viewer_none(server, api, project):
    name, token = colleague(api, **{project: "viewer"})
    made = [unique() for _ in range(4)]
    with server.http(token) as ann:

        def make():
            return [
                ann.post("/runs", json={"project": made[0]}),
                ann.post("/jobs", json={"project": made[1], "command": ["x"], "queue": unique()}),
                ann.post(f"/projects/{made[2]}/code", json=file_spec("code.tar.gz", b"code")),
                ann.post(f"/projects/{made[3]}/artifact-logs", json={"key": "k", "name": "a", "file_count": 1}),
            ]

        for reply in make():
            refused(reply, 403, "epochal member add")
        ok(api.put(f"/projects/{project}/members/{name}", json={"role": "member"}))
        for reply in make():
            ok(reply)
        assert all("admin" in ok(ann.get("/auth/me"))["rights"][each] for each in made)
        refused(ann.delete(f"/projects/{made[2]}/members/{name}"), 409, code="last_admin")

        # The next holder of a purged name does not get its members.
        ok(api.delete(f"/projects/{made[2]}", params={"purge": True}))
        Run.start(api, made[2])
        refused(ann.get(f"/projects/{made[2]}"), 403, code="not_member")


def test_a_project_yet_to_come_is_kept_for_the_tokens_that_name_it(server, api, project):
    coming, (_, stranger), (lead, leads) = unique(), colleague(api, **{project: "member"}), colleague(api)
    first, second = (new_token(api, unique(), "read", "log", projects=[coming]) for _ in range(2))
    with server.http(first) as ann, server.http(second) as bob, server.http(stranger) as eve, server.http(leads) as own:
        for maker in (ann, own, api):
            refused(eve.post("/runs", json={"project": coming}), 403, "kept for", code="not_member")
            for client in (maker, ann, bob):
                Run.start(client, coming).finish()
            ok(api.put(f"/projects/{coming}/members/{lead}", json={"role": "admin"}))
            ok(api.delete(f"/projects/{coming}", params={"purge": True}))
        for client in (ann, bob):
            ok(client.delete(f"/tokens/{ok(client.get('/auth/me'))['token_id']}"))
        refused(own.get(Run.start(eve, coming).path), 403, code="not_member")


def test_making_a_project_gives_no_hold_on_anothers_workers(server, api, project):
    (host, hosts), (_, token) = colleague(api, **{project: "member"}), colleague(api, **{project: "admin"})
    ok(api.patch(f"/users/{host}", json={"runs_workers": True}))
    with server.http(token) as eve, server.http(hosts) as own:
        refused(eve.put(f"/projects/{unique()}/members/{host}", json={"role": "viewer"}), 403, "runs workers")
        ok(own.put(f"/projects/{unique()}/members/{host}", json={"role": "admin"}))
        ok(eve.put(f"/projects/{project}/members/{host}", json={"role": "viewer"}))
        working = ok(own.post("/tokens", json={"scopes": ["work"]}))["token"]
    login = ok(api.post("/auth/logins", json={"host": "h"}))
    with server.http(working) as worker:
        refused(worker.post("/tokens", json={"scopes": ["work"]}), 403, "scope admin")
        refused(worker.post("/auth/logins/approve", json={"user_code": login["user_code"]}), 403, "scope admin")


def test_an_invited_name_does_not_keep_the_rights_of_its_revoked_admin_token(server, api, project):
    name = unique()
    with server.http(new_token(api, name, "admin")) as once:
        kept = ok(once.post("/tokens", json={"scopes": ["log"], "projects": [project]}))["token"]
        ok(api.delete(f"/tokens/{ok(once.get('/auth/me'))['token_id']}"))
    ok(api.post("/invitations", json={"name": name}))
    (user,) = (user for user in ok(api.get("/users"))["items"] if user["name"] == name)
    assert (user["is_admin"], user["runs_workers"], user["everywhere"]) == (False, False, None)
    with server.http(kept) as script:
        Run.start(script, project).finish()


def test_a_removed_members_running_job_keeps_only_its_run_and_their_others_wait(server, api, worker, project, run):
    run.save(1)
    name, token = colleague(api, **{project: "member"})
    membership = f"/projects/{project}/members/{name}"
    job = {"project": project, "command": ["x"], "queue": worker.queue}
    grid = {"metric": "x", "mode": "max", "method": "grid", "parameters": {"lr": [1, 2]}, "parallel": 1}
    with server.http(token) as ann:
        running, queued = (Run(api, ok(ann.post("/jobs", json=job))) for _ in range(2))
        sweep = f"/sweeps/{ok(ann.post('/sweeps', json=job | grid | {'queue': unique()}))['id']}"

    def trials():
        return [Run(api, each) for each in ok(api.get("/runs", params={"project": project}))["items"] if each["tags"]]

    (trial,) = wait_for(trials, "the first trial")
    assignment = worker.claim()
    with server.http(assignment["token"]) as script:
        own = Run(script, assignment["run"])
        ok(script.get(f"{run.path}/checkpoints/latest"))
        ok(api.delete(membership))
        assert worker.claim() is None
        refused(script.get(f"{run.path}/checkpoints/latest"), 403, code="not_member")
        refused(script.get(f"/projects/{project}/artifacts"), 403, code="not_member")
        own.log("loss", [1], [0.5])
        own.save(1)
        assert own.download("latest").content == own.weights(1)
        assert own.log_artifact("model", {"a": b"a"}, aliases=["live"])["aliases"] == []
        assert ok(own.declare(2, {"model.bin": run.weights(1)}))["missing"]
    assert (running.curve("loss"), list(running.kept())) == ([(1, 0.5)], [1])
    assert "no longer a member" in queued.view()["waiting"]
    wait_for(lambda: "no longer a member" in trial.view()["waiting"], "a job that no claim has met to wait")
    trial.cancel()
    wait_for(lambda: "not a member" in api.get(sweep).text, "the sweep to wait")
    assert len(trials()) == 1

    ok(api.put(membership, json={"role": "member"}))
    assert wait_for(worker.claim, "the job to go on")["run"]["id"] == queued.id
    wait_for(lambda: len(trials()) == 2, "the sweep to go on")
    ok(api.post(f"{sweep}/cancel"))


def test_a_worker_serves_only_the_projects_of_its_account(server, api, project):
    name = unique("host")
    with server.http(new_token(api, name, "work", projects=[project])) as host:
        worker = Worker(host)
        job = Worker(api, worker.queue).submit(project)
        ok(api.delete(f"/projects/{project}/members/{name}"))
        assert worker.claim() is None
        ok(api.put(f"/projects/{project}/members/{name}", json={"role": "viewer"}))
        assert worker.take().id == job.id


def test_users_make_tokens_no_wider_or_longer_than_their_own(server, api, project):
    name, token = colleague(api, **{project: "admin"})
    with server.http(token) as ann:
        narrow = ok(ann.post("/tokens", json={"scopes": ["read", "log"], "projects": [project], "expires_in": 600}))
        assert (narrow["user"], narrow["warning"]) == (name, None)
        refused(ann.post("/tokens", json={"user": unique(), "scopes": ["read"]}), 403)
        refused(ann.post("/tokens", json={"user": "admin", "scopes": ["read"], "projects": [project]}), 403)
        working = ok(ann.post("/tokens", json={"scopes": ["work"]}))
        assert "work" in working["warning"]
        with server.http(working["token"]) as host:
            body = {"name": "w", "host": "h", "queues": ["q"], "slots": 1}
            refused(host.put(f"/workers/{unique()}", json=body), 403, code="role")

        within = {"scopes": ["read"], "projects": [project], "expires_in": 60}
        with server.http(narrow["token"]) as limited, server.http(None) as browser:
            ok(browser.post("/auth/session", json={"token": narrow["token"]}))
            browser.headers["Origin"] = server.url
            for maker in (limited, browser):
                for wider in ({"scopes": ["submit"]}, {"scopes": ["admin"]}, {"projects": None}, {"projects": ["x"]}):
                    refused(maker.post("/tokens", json=within | wider), 403)
                for longer in (None, 601):
                    refused(maker.post("/tokens", json=within | {"expires_in": longer}), 403, field="expires_in")
            least = ok(limited.post("/tokens", json=within))
            assert names(limited.get("/tokens"), "id") == {narrow["id"], least["id"]}
            with server.http(least["token"]) as reader:
                refused(reader.delete(f"/tokens/{narrow['id']}"), 403)
            assert names(ann.get("/tokens"), "user") == {name}
            ok(ann.delete(f"/tokens/{narrow['id']}"))
            refused(browser.get("/auth/me"), 401)


@pytest.mark.exhaustive
def test_requests_that_make_a_project_at_once_all_succeed(server, api, project):
    _, token = colleague(api, **{project: "member"})
    with server.http(token) as ann, ThreadPoolExecutor(8) as pool:
        for name in (unique() for _ in range(5)):
            assert len({run.id for run in pool.map(Run.start, [ann] * 8, [name] * 8)}) == 8
