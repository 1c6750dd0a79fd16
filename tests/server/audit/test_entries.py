"""What an entry says, when there is one, and who reads it."""

import csv
import io
from datetime import datetime

import pytest

from tests.support.rest import Run, Worker, log_artifact, new_token, ok, refused, unique


def entries(api, **filters):
    """The oldest first."""
    return ok(api.get("/audit", params=filters))["items"][::-1]


def told(api, **filters):
    return ["; ".join([entry["text"], *entry["remarks"]]) for entry in entries(api, **filters)]


def test_a_change_is_told_once_and_outlives_what_it_changed(server, api, project):
    request = {"json": {"project": project, "name": "base", "config": {"lr": 0.123456}}}
    with server.http(new_token(api, user := unique("ann"), "admin")) as ann:
        for _ in range(2):
            run = Run(ann, ok(ann.post("/runs", **request, headers={"Idempotency-Key": project})))
        run.log("loss", [1], [1])
        first, second = run.save(1)["id"], run.save(2)["id"]
        run.finish()
        alias, policy = f"/projects/{project}/aliases/live", f"/projects/{project}/policy"
        ok(ann.put(policy, json={"last": 1}, params={"dry_run": True}))
        for method, path, body in [
            ("PATCH", run.path, {"name": "best", "notes": "private words"}),
            ("PUT", alias, {"checkpoint": first}),
            ("PUT", alias, {"checkpoint": second}),
            ("PUT", f"{alias}/protection", None),
            ("PUT", policy, {"last": 5}),
        ]:
            ok(ann.request(method, path, json=body))
            ok(ann.request(method, path, json=body))
        refused(ann.delete(run.path), 409)
        ok(ann.delete(f"/projects/{project}", params={"purge": True}))
        token_id = ok(ann.get("/auth/me"))["token_id"]

    one, two = f"step 1 of run {run.id} ({first})", f"step 2 of run {run.id} ({second})"
    assert told(api, project=project) == [
        f"made project {project}; admin: {user}",
        f"started run base ({run.id})",
        f"edited run base ({run.id}); name: base → best; notes edited",
        f"moved alias live; names: none → {one}",
        f"moved alias live; names: {one} → {two}",
        "protected alias live; protected: no → yes",
        f'set the policy of project {project}; policy: none → {{"last": 5}}',
        f"deleted project {project}; for good",
    ]
    made, *found = entries(api, user=user)
    assert told(api, target=user) == [f"changed the rights of user {user}; is admin: no → yes; runs workers: no → yes"]
    assert {(e["project"], e["token_id"], e["job"], e["address"]) for e in found} == {
        (project, token_id, None, "127.0.0.1")
    }
    assert found[4]["changes"] == {"protected": {"before": False, "after": True}}
    assert entries(api, user=user, target="base") == entries(api, target=run.id) == found[:2]
    assert entries(api, project=project, action="set_alias") == found[2:4]
    assert all(abs(datetime.fromisoformat(e["time"]).timestamp() - datetime.now().timestamp()) < 600 for e in found)

    paged, params = [], {"user": user, "project": project, "limit": 2}
    while params.get("cursor", True):
        page = ok(api.get("/audit", params=params))
        paged, params["cursor"] = paged + page["items"], page["next_cursor"]
    assert paged[::-1] == [made, *found]
    assert entries(api, user=user, since="2099-01-01T00:00:00Z") == entries(api, until="2001-01-01T00:00:00Z") == []
    assert entries(api, user=user, since="2001-01-01T00:00:00Z", until="2099-01-01T00:00:00Z")[1:] == found
    refused(api.get("/audit", params={"action": "delete_rnu"}), 422, "delete_run", field="action")
    for cursor in ("x", "nan_1", "1_" + "9" * 30):
        refused(api.get("/audit", params={"cursor": cursor}), 422, field="cursor")


def test_secrets_are_named_once_for_a_claim_and_never_shown(server, api, project):
    worker = Worker(api)
    job = worker.submit(project, secrets={"KEY": "hush-1"}, config={"x": "hush-2"}, command=["run", "hush-3"])
    ok(api.patch(job.path, json={"priority": 3, "env": {"A": "hush-4"}}))
    for _ in range(2):
        assignment = worker.claim(key="same")
    with server.http(assignment["token"]) as script:
        log_artifact(script, project, "data", {"a": b"a"}, aliases=["best"])
    hook = ok(api.post("/webhooks", json={"url": "https://hush-5.invalid/", "project": project}))
    ok(api.delete(f"/webhooks/{hook['id']}"))
    for _ in range(2):
        body, key = {"user": project, "scopes": ["read"], "projects": [project]}, {"Idempotency-Key": project}
        token = ok(api.post("/tokens", json=body, headers=key))["token"]

    found = entries(api, project=project)[1:]
    actions = ["submit_job", "edit_run", "claim_job", "set_version_alias", "create_webhook", "delete_webhook"]
    assert [entry["action"] for entry in found] == [*actions, "set_member", "create_token"]
    assert found[1]["remarks"] == ["priority: 0 → 3", "also changed: env"]
    assert found[2]["details"] == {"secrets": ["KEY"], "worker": worker.id, "attempt": 1}
    assert (found[3]["user"], found[3]["job"]) == ("admin", job.id)
    assert found[6]["remarks"] == ["role: none → viewer"]
    everything = api.get("/audit/csv").text
    assert [word for word in ("hush", token, assignment["token"], hook["secret"]) if word in everything] == []


def test_a_persons_version_is_recorded_and_a_runs_is_not(api, project):
    Run.start(api, project).log_artifact("model", {"a": b"a"})
    for _ in range(2):
        log_artifact(api, project, "data", {"a": b"b"})
    version = f"/projects/{project}/artifacts/data/versions/v0"
    for method, path in [("DELETE", version), ("POST", f"{version}/undelete")]:
        for _ in range(2):
            ok(api.request(method, path))
    ok(api.delete(version, params={"purge": True}))
    assert told(api, project=project)[2:] == [
        "logged version data:v0",
        "deleted version data:v0",
        "brought back version data:v0",
        "deleted version data:v0; for good",
    ]


def test_a_projects_admins_read_its_part_and_nothing_of_an_earlier_namesake(server, api, project):
    Run.start(api, project, name="earlier").finish()
    ok(api.delete(f"/projects/{project}", params={"purge": True}))
    name = "=1+1 \u202e"
    run, other = Run.start(api, project, name=name), Run.start(api, unique())
    with server.http(new_token(api, unique(), "admin", projects=[project])) as admin:
        assert [entry["action"] for entry in entries(admin)] == [
            "make_project",
            "start_run",
            "set_member",
            "create_token",
        ]
        assert entries(admin, target=other.id) == entries(admin, target="earlier") == []
        assert told(admin, project=project)[1].startswith(f"started run =1+1 \\u202e ({run.id})")
        rows = list(csv.DictReader(io.StringIO(admin.get("/audit/csv").text)))
        assert [row["target_name"] for row in rows] == ["", "", f"'{name}", ""]
        for path in ("/audit", "/audit/csv"):
            refused(admin.get(path, params={"project": other.project}), 403)
    with server.http(new_token(api, unique(), "read", "log", "submit", projects=[project])) as member:
        refused(member.get("/audit"), 403)


def test_mlflows_changes_are_found_with_epochals(server, api, project):
    def call(path, **body):
        return ok(api.post(f"{server.url}/api/2.0/mlflow/{path}", json=body))

    experiment = call("experiments/create", name=project)
    run_id = call("runs/create", run_name="one", **experiment)["run"]["info"]["run_id"]
    call("runs/log-parameter", run_id=run_id, key="lr", value="1")
    for _ in range(2):
        call("runs/set-tag", run_id=run_id, key="k", value="hush")
        call("runs/update", run_id=run_id, status="FINISHED")
    for path in ("runs/delete", "runs/delete", "runs/restore", "runs/restore"):
        call(path, run_id=run_id)
    call("experiments/update", new_name=f"{project} 2", **experiment)
    for path in ("experiments/delete", "experiments/delete", "experiments/restore"):
        call(path, **experiment)
    assert told(api, project=project) == [
        f"made project {project}; admin: admin",
        f"started run one ({run_id})",
        f"set a tag of run one ({run_id}); tag: k",
        f"edited run one ({run_id}); status: running → finished",
        f"deleted run one ({run_id}); owner: admin",
        f"brought back run one ({run_id}); owner: admin",
        f"renamed the experiment of project {project}; name: {project} → {project} 2",
        f"deleted project {project}",
        f"brought back project {project}",
    ]
    assert len(entries(api, project=project, action="delete_run")) == 1


@pytest.mark.exhaustive
def test_a_long_export_has_every_entry_once(api, project):
    run = Run.start(api, project)
    for number in range(1100):
        ok(api.patch(run.path, json={"name": f"n{number}"}))
    rows = list(csv.DictReader(io.StringIO(api.get("/audit/csv", params={"project": project}).text)))
    assert len({row["id"] for row in rows}) == len(rows) == 1102
