"""Every route of the OpenAPI document, asked by those who may not use it and then by someone who may."""

from functools import cache
from typing import NamedTuple

from epochal.protocol import batch, bins
from tests.support.rest import Run, Worker, file_spec, new_token, ok, refused, sha256, unique

SCOPES = {"read", "log", "submit", "work"}
ANYONE = READ_JOB = "read log submit work"
WRITE_JOB = "log work"
OWN = "log submit"
ADMIN = ""
OPEN = {
    *("begin_login", "poll_login", "check_health", "sign_in", "get_sign_in_methods"),
    *("begin_sign_on", "finish_sign_on", "read_invitation", "accept_invitation"),
}
FOR_ANY_JOB = {
    "get_identity",
    "sign_out",
    "upload_blob",
    "upload_blobs",
    "get_store",
    "link_uploads",
    "confirm_uploads",
}
HISTOGRAM = bins.pack([bins.Entry("x", 0, 0, bins.Bins(), 1)])
READS_A_VERSION = (
    *("get_version", "list_version_files", "download_version_file", "download_version_archive"),
    "download_version_blob",
)
FOR_THE_PROJECTS_JOBS = {
    *READS_A_VERSION,
    *("list_artifacts", "list_versions", "read_version_blobs", "link_version_downloads", "declare_artifact"),
    *("resolve_run", "get_run", "list_checkpoints", "get_checkpoint", "download_file", "download_archive"),
    *("list_aliases", "get_project_checkpoint", "download_project_file", "download_project_archive"),
    *("list_spans", "download_blob", "read_blobs", "link_downloads"),
    *("list_files", "download_run_file", "list_media", "list_media_names", "list_media_steps", "download_media"),
    *("query_rows", "download_table"),
}


class Rule(NamedTuple):
    scopes: str
    """Those that let the owner use the route, besides `admin`."""
    request: dict | None = None
    stranger: int = 403
    """What an admin of another project gets. Whatever it is must say nothing of this project."""


def rules(world):
    """By operation id. Those that end the run or its worker's hold on it come last."""
    project, run = world.project, world.run
    file = file_spec("model.bin", b"code")
    worker = {"name": "w", "host": "h", "queues": ["q"], "slots": 1}

    def body(**json):
        return {"json": json}

    return {
        **dict.fromkeys(["get_run", "list_attempts", "list_events", "download_code", "read_console"], Rule(READ_JOB)),
        **dict.fromkeys(["get_timeline", "get_event"], Rule(READ_JOB)),
        **dict.fromkeys(["list_audit_entries", "download_audit_entries"], Rule(ADMIN, stranger=200)),
        "list_audit_actions": Rule(ADMIN, stranger=200),
        "get_usage": Rule("read", stranger=200),
        "get_source": Rule(READ_JOB),
        "list_media_steps": Rule(READ_JOB, {"params": {"name": "note"}}),
        **dict.fromkeys(["list_media", "list_media_names", "download_media"], Rule(READ_JOB)),
        **dict.fromkeys(["list_checkpoints", "get_checkpoint", "get_checkpoint_storage"], Rule(READ_JOB)),
        **dict.fromkeys(["list_restore_points", "get_run_policy", "download_file", "download_archive"], Rule(READ_JOB)),
        "query_rows": Rule(READ_JOB, body(tables=[{"run": run.id, "id": world.path["media_id"]}])),
        "download_table": Rule(READ_JOB),
        "resolve_run": Rule(READ_JOB, {"params": {"run": run.id}}),
        "read_scalars": Rule(READ_JOB, {"params": {"name": "x"}}),
        "write_histograms": Rule(OWN, {"params": {"writer": "w"}, "content": HISTOGRAM}),
        **dict.fromkeys(["read_histograms", "read_heat_map"], Rule(READ_JOB, {"params": {"name": "x"}})),
        **dict.fromkeys(["list_histogram_names", "list_layers"], Rule(READ_JOB)),
        "query_scalars": Rule(READ_JOB, body(runs=[run.id], names=["x"])),
        "query_chart": Rule(READ_JOB, body(runs=[run.id], names=["x"])),
        **dict.fromkeys(
            ["list_runs", "list_projects", "list_trash", "list_workers", "list_jobs"], Rule("read", stranger=200)
        ),
        **dict.fromkeys(["get_project", "list_views", "list_aliases", "list_alias_moves"], Rule("read")),
        **dict.fromkeys(["get_project_checkpoint", "download_project_file", "download_project_archive"], Rule("read")),
        **dict.fromkeys(["query_table", "query_fields"], Rule("read", body())),
        "query_groups": Rule("read", body(by="seed")),
        "try_without_hold": Rule(READ_JOB, {"params": {"hold": "pinned"}}),
        "query_leaderboard": Rule("read", body(metric="x", mode="max")),
        "save_view": Rule("read", body(name="v", query="")),
        "choose_default_view": Rule("log submit", body(id=None)),
        "delete_view": Rule("read"),
        "list_recipes": Rule("read submit", stranger=200),
        "get_metrics": Rule("read"),
        "start_run": Rule("log", body(project=project)),
        "submit_job": Rule("submit", body(project=project, command=["x"])),
        "start_sweep": Rule("submit", {"json": world.sweep}),
        "list_sweeps": Rule("read", stranger=200),
        "get_sweep": Rule("read submit"),
        "cancel_sweep": Rule("submit"),
        "declare_code": Rule("submit", {"json": file}),
        "upload_blob": Rule("log submit work", {"content": b"code"}),
        "upload_blobs": Rule("log submit work", {"content": b'{"blobs": ["%s"]}\ncode' % file["sha256"].encode()}),
        **dict.fromkeys(["list_spans", "download_blob"], Rule(READ_JOB)),
        **dict.fromkeys(["read_blobs", "link_downloads"], Rule(READ_JOB, body(blobs=[file["sha256"]]))),
        "get_store": Rule(ANYONE, stranger=200),
        "link_uploads": Rule("log submit work", body(blobs=[file["sha256"]])),
        "confirm_uploads": Rule("log submit work", body(keys=[])),
        "declare_blobs": Rule(WRITE_JOB, body(attempt=1, spans=[])),
        **dict.fromkeys(["fork_run", "rerun_job"], Rule("submit")),
        "fork_attempt": Rule("log"),
        "renew_lease": Rule(WRITE_JOB),
        "begin_attempt": Rule(WRITE_JOB, body(host="node")),
        "report_node": Rule(WRITE_JOB, body()),
        "list_peers": Rule(WRITE_JOB),
        "report_attempt": Rule(WRITE_JOB, body()),
        "describe_run": Rule(WRITE_JOB, body()),
        "raise_alert": Rule(WRITE_JOB, body(key="k", title="t")),
        "record_packages": Rule(WRITE_JOB, body(source="s", digest="d", python="3", built=True, requirements=[])),
        "rewind_run": Rule(WRITE_JOB, body(checkpoint=None)),
        "report_stacks": Rule(WRITE_JOB, body(request=1, stacks=[])),
        "ask_for_stacks": Rule(OWN),
        "read_stacks": Rule(READ_JOB),
        "report_event": Rule(WRITE_JOB, body(key="k", kind="working", time="2026-01-01T00:00:00Z")),
        "write_scalars": Rule(WRITE_JOB, body(attempt=1, series={"x": {"values": [1]}})),
        "write_scalar_batch": Rule(OWN, {"params": {"writer": "w"}, "content": batch.encode([])}),
        "write_console": Rule(WRITE_JOB, body(attempt=1, text="hello")),
        "declare_checkpoint": Rule(WRITE_JOB, body(attempt=1, key="k", step=2, files=[file])),
        "get_declaration": Rule(READ_JOB),
        "commit_checkpoint": Rule(WRITE_JOB, body(attempt=1)),
        "declare_outputs": Rule(WRITE_JOB, body(attempt=1, files=[file | {"modified": "2026-01-01T00:00:00Z"}])),
        **dict.fromkeys(["list_files", "download_run_file"], Rule(READ_JOB)),
        "commit_outputs": Rule(WRITE_JOB, body(attempt=1, parts=[])),
        "leave_outputs": Rule(WRITE_JOB, body(attempt=1, message="They are elsewhere.")),
        "delete_outputs": Rule(OWN),
        "declare_media": Rule(OWN, {"json": world.note}),
        **dict.fromkeys(["commit_media", "edit_run", "set_run_policy"], Rule(OWN, body())),
        **dict.fromkeys(["flush_scalars", "pin_checkpoint", "unpin_checkpoint"], Rule(OWN)),
        "score_checkpoint": Rule(OWN, body(metrics={"y": 1})),
        "set_alias": Rule(OWN, body(checkpoint=world.path["checkpoint_id"])),
        **dict.fromkeys(["list_artifacts", "list_versions"], Rule("read")),
        **dict.fromkeys(READS_A_VERSION, Rule("read log submit")),
        "read_version_blobs": Rule("read log submit", body(blobs=[file["sha256"]])),
        "link_version_downloads": Rule("read log submit", body(blobs=[file["sha256"]])),
        "declare_artifact": Rule(OWN, body(key="k", name="other", file_count=1)),
        "declare_artifact_files": Rule("log submit work", body(files=[file])),
        **dict.fromkeys(["commit_artifact", "abandon_artifact"], Rule("log submit work")),
        "use_artifact": Rule(OWN, body(ref="data")),
        **dict.fromkeys(["delete_version", "undelete_version"], Rule(OWN)),
        "set_version_alias": Rule(OWN, body(version=0)),
        **dict.fromkeys(["list_models", "get_run_lineage", "get_item_lineage"], Rule("read")),
        "record_use": Rule(
            WRITE_JOB, body(attempt=1, how="load", kind="checkpoint", id="c", project="p", run="r", step=1)
        ),
        **dict.fromkeys(["protect_alias", "unprotect_alias"], Rule(ADMIN)),
        "remove_alias": Rule(OWN),
        "set_project_policy": Rule(ADMIN, body()),
        **dict.fromkeys(["get_identity", "create_sign_in_link", "list_tokens"], Rule(ANYONE, stranger=200)),
        "sign_out": Rule(ANYONE, stranger=204),
        "create_token": Rule(ADMIN, body(user=f"ci-of-{project}", scopes=["read"], projects=[project])),
        **dict.fromkeys(["query_login", "approve_login", "deny_login"], Rule(ANYONE, {"json": world.login}, 404)),
        **dict.fromkeys(["list_users", "get_user_work", "disable_user", "enable_user"], Rule(ADMIN)),
        **dict.fromkeys(["edit_user", "set_member"], Rule(ADMIN, body())),
        "list_members": Rule("read"),
        "invite_user": Rule(ADMIN, body(name="newcomer")),
        **dict.fromkeys(["list_invitations", "withdraw_invitation"], Rule(ADMIN)),
        "remove_member": Rule(ADMIN),
        "revoke_token": Rule(ANYONE, stranger=404),
        "create_webhook": Rule("read log submit", body(url=world.receiver.url, project=project)),
        "list_webhooks": Rule("read log submit", stranger=200),
        **dict.fromkeys(["test_webhook", "list_deliveries", "delete_webhook"], Rule("read log submit", stranger=404)),
        "list_secrets": Rule("submit", stranger=200),
        "set_secret": Rule("submit", body(value="v"), stranger=200),
        "delete_secret": Rule("submit", stranger=204),
        "list_project_secrets": Rule("submit"),
        "set_project_secret": Rule(ADMIN, body(value="v")),
        "delete_project_secret": Rule(ADMIN),
        "renew_job_token": Rule("work", body(run=run.id, attempt=run.attempt)),
        "claim_job": Rule("work", body(key="k")),
        **dict.fromkeys(["report_worker", "drain_worker"], Rule("work", body())),
        **dict.fromkeys(["forget_worker", "clear_worker"], Rule("work")),
        "finish_attempt": Rule(WRITE_JOB),
        "register_worker": Rule("work", {"json": worker}),
        "resume_run": Rule("submit"),
        **dict.fromkeys(["cancel_run", "request_save", "delete_run", "undelete_run"], Rule(OWN)),
        **dict.fromkeys(["undelete_project", "delete_project"], Rule(ADMIN)),
    }


def lacks(reply):
    return "has no file" in reply.text or "has no blob" in reply.text


def test_every_route_refuses_whoever_may_not_use_it(server, document, world):
    operations = {
        operation["operationId"]: (method, path, operation)
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    }
    assert len(operations) == sum(map(len, document["paths"].values())), "two routes' functions have the same name"
    assert {name for name, (*_, operation) in operations.items() if operation.get("security") == []} == OPEN
    table = rules(world)
    assert table.keys() == operations.keys() - OPEN, (
        "Give each route one Rule in `rules`, under its function's name: the scopes that allow it, and a valid"
        " request. A new path parameter needs a real value in the fixture `world`."
    )

    api, neighbour = server.api, Worker(server.api)
    neighbour.submit(world.project)
    other_job = neighbour.claim()["token"]
    neighbour.submit(unique())
    foreign_job = neighbour.claim()["token"]
    stranger = new_token(api, "eve", "admin", projects=["elsewhere"])
    owner_with = cache(lambda *scopes: new_token(api, "ann", *scopes))
    with server.http(None) as client:

        def ask(name, token):
            method, path, _ = operations[name]
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            url = server.url + path.format(**world.path)
            return client.request(method, url, headers=headers, **table[name].request or {})

        for name, rule in table.items():
            refused(ask(name, None), 401, "Bearer TOKEN", field="Authorization")
            refused(ask(name, "wrong"), 401, "EPOCHAL_TOKEN", field="Authorization")
            if too_narrow := sorted(SCOPES.difference(rule.scopes.split())):
                refused(ask(name, owner_with(*too_narrow)), 403, "scope")
            if name in FOR_THE_PROJECTS_JOBS:
                assert (reply := ask(name, other_job)).is_success or lacks(reply), (name, reply.text)
                refused(ask(name, foreign_job), 403, "limited to the projects")
            elif name not in FOR_ANY_JOB:
                refused(ask(name, other_job), 403, "job's token")
            reply = ask(name, stranger)
            assert reply.status_code == rule.stranger, (name, reply.text)
            assert not any(word in reply.text for word in (world.project, world.run.id, '"ann"')), (name, reply.text)
        for name, rule in table.items():
            reply = ask(name, owner_with((rule.scopes or "admin").split()[0]))
            assert reply.is_success or reply.status_code == 409 or lacks(reply), (name, reply.text)


def test_a_forks_token_reads_the_checkpoint_it_starts_from_and_cannot_change_it(server, project):
    worker = Worker(server.api)
    worker.submit(project)
    source = worker.take()
    start, other = source.save(1), source.save(2)
    ok(server.api.put(f"/projects/{project}/aliases/other", json={"checkpoint": other["id"]}))
    source.finish()
    ok(server.api.post(f"{source.path}/fork", json={"checkpoint": start["id"]}, headers={"Idempotency-Key": project}))
    assignment = worker.claim()
    with server.http(assignment["token"]) as script:
        fork = Run(script, assignment["run"])
        assert [point["id"] for point in fork.restore_points()] == [start["id"]]
        assert fork.download(start["id"]).content == source.weights(1)
        for selector in (other["id"], "@other", "step:2"):
            refused(fork.download(selector), 404)
        refused(script.patch(f"{source.path}/checkpoints/{start['id']}", json={"metrics": {"x": 1}}), 403)
        refused(script.put(f"{fork.path}/checkpoints/{start['id']}/pin"), 409)
        refused(script.patch(f"{fork.path}/checkpoints/{start['id']}", json={"metrics": {"x": 1}}), 409)


def test_repeating_its_owners_request_shows_a_job_no_other_run(server, project):
    request = {"json": {"project": project}, "headers": {"Idempotency-Key": project}}
    ok(server.api.post("/runs", **request))
    worker = Worker(server.api)
    worker.submit(project)
    with server.http(worker.claim()["token"]) as script:
        refused(script.post("/runs", **request), 403)


def test_a_blobs_hash_gives_nothing_as_the_code_of_a_sweep(server, project):
    secret = unique().encode()
    Run.start(server.api, project).save(1, files={"model.bin": secret})
    with server.http(new_token(server.api, "eve", "submit")) as api:
        code = ok(api.post(f"/projects/{project}/code", json=file_spec("code.tar.gz", secret)))["id"]
        job = {"project": project, "command": ["true"], "code": code, "queue": unique()}
        search = {"metric": "loss", "mode": "min", "method": "grid", "parameters": {"lr": [1]}}
        refused(api.post("/sweeps", json=job | search), 422, "blobs are missing")


def test_a_blobs_hash_gives_nothing_in_another_project(server, project):
    weights, mine = unique().encode(), unique()
    theirs = Run.start(server.api, project).save(1, files={"model.bin": weights})
    code = ok(server.api.post(f"/projects/{project}/code", json=file_spec("code.tar.gz", weights)))
    assert code["missing"] == []
    with server.http(new_token(server.api, "eve", "admin", projects=[mine])) as eve:
        run, spec = Run.start(eve, mine), file_spec("model.bin", weights)
        checkpoint = ok(run.declare(1, {"model.bin": weights}))
        media = ok(eve.post(f"{run.path}/media", json={"key": "k", "name": "m", "kind": "file", "file": spec}))
        snapshot = ok(eve.post(f"/projects/{mine}/code", json=spec))
        assert checkpoint["missing"] == media["missing"] == snapshot["missing"] == [sha256(weights)]
        refused(run.commit(checkpoint["id"]), 409, code="blobs_missing")
        refused(eve.post(f"{run.path}/media/{media['id']}/commit", json={}), 409, code="blobs_missing")
        refused(eve.get(f"{run.path}/media/{media['id']}/content"), 404)
        for checkpoint_id in (checkpoint["id"], theirs["id"]):
            refused(run.download(checkpoint_id), 404)
        for code_id in (snapshot["id"], code["id"]):
            refused(eve.post("/jobs", json={"project": mine, "command": ["x"], "code": code_id}), 422, field="code")
        refused(eve.put(f"/projects/{mine}/aliases/a", json={"checkpoint": theirs["id"]}), 404)


def test_an_admin_of_one_project_gains_nothing_by_borrowing_a_name(server, project):
    root = ok(server.api.get("/auth/me"))["token_id"]
    with server.http(new_token(server.api, "admin", "admin", projects=[project])) as namesake:
        assert root not in namesake.get("/tokens").text
        refused(namesake.delete(f"/tokens/{root}"), 404)
        new_token(server.api, other := unique(), "work")
        for scope in ("work", "admin", "submit"):
            request = {"user": other, "scopes": [scope], "projects": [project]}
            refused(namesake.post("/tokens", json=request), 403, field="user")
        made = ok(namesake.post("/tokens", json={"user": unique(), "scopes": ["work"], "projects": [project]}))
        ok(namesake.delete(f"/tokens/{made['id']}"))
