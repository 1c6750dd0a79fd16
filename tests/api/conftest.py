"""Tests of the API as a whole, which follow its OpenAPI document. One database is enough for them."""

from types import SimpleNamespace

import pytest

from tests.support.processes import Server
from tests.support.receiver import Receiver
from tests.support.rest import Run, Worker, file_spec, log_artifact, new_token, ok, sha256, unique, upload
from tests.support.tables import log_table, table_bytes


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(
        tmp_path_factory.mktemp("server"), EPOCHAL_LEASE_SECONDS=3600, EPOCHAL_ALERT_NETWORKS="127.0.0.1"
    ) as server:
        yield server
    assert "Traceback" not in server.output, server.output


@pytest.fixture(scope="session")
def document(server):
    return ok(server.api.get(f"{server.url}/openapi.json"))


def _world(server):
    """One of everything, all of it Ann's. `path` has a real value for each path parameter."""
    api, project = server.api, unique("project")
    with Receiver() as receiver, server.http(new_token(api, "ann", "admin")) as ann:
        worker = Worker(ann)
        code = ok(ann.post(f"/projects/{project}/code", json=file_spec("code.tar.gz", b"code")))
        upload(ann, project, code["missing"], [b"code"])
        worker.submit(project, code=code["id"], config={"lr": 0.1}, policy={"best": [{"metric": "x", "mode": "max"}]})
        run = worker.take()
        checkpoint = run.save(1, {"x": 1}, key="first")
        ok(ann.put(f"/projects/{project}/aliases/live", json={"checkpoint": checkpoint["id"]}))
        note = {"key": "note", "name": "note", "kind": "text", "file": file_spec("note.txt", b"code")}
        media = ok(ann.post(f"{run.path}/media", json=note))
        ok(ann.post(f"{run.path}/media/{media['id']}/commit", json={}))
        log_artifact(ann, project, "data", {"model.bin": b"code"}, key="first")
        trashed = Run.start(ann, project)
        trashed.finish()
        ok(ann.delete(trashed.path))
        grid = {"metric": "x", "mode": "max", "method": "grid", "parameters": {"lr": [0.1]}}
        sweep = {"project": project, "command": ["x"], **grid}
        path = {
            "project": project,
            "run_id": run.id,
            "attempt": 1,
            "node": 0,
            "event": ok(ann.get(f"{run.path}/timeline"))["entries"][0]["event"],
            "selector": "best",
            "checkpoint_id": checkpoint["id"],
            "key": "first",
            "path": "model.bin",
            "sha256": sha256(b"code"),
            "name": "live",
            "secret": "HUB",
            "artifact": "data",
            "version": "v0",
            "item_id": checkpoint["id"],
            "media_id": log_table(run, table_bytes(["x"], [[1]]))["id"],
            "worker_id": worker.id,
            "sweep_id": ok(ann.post("/sweeps", json=sweep))["id"],
            "view_id": ok(ann.post(f"/projects/{project}/views", json={"name": "v", "query": ""}))["id"],
            "user": ok(api.post("/tokens", json={"user": "leaver", "scopes": ["read"]}))["user"],
            "invitation_id": ok(api.post("/invitations", json={"name": "guest"}))["id"],
            "token_id": ok(api.post("/tokens", json={"user": "ann", "scopes": ["read"]}))["id"],
            "webhook_id": ok(ann.post("/webhooks", json={"url": receiver.url, "mine": True}))["id"],
        }
        login = {"user_code": ok(api.post("/auth/logins", json={"host": "h"}))["user_code"]}
        ok(ann.post("/auth/logins/deny", json=login))
        yield SimpleNamespace(
            login=login, project=project, run=run, sweep=sweep, note=note, receiver=receiver, path=path
        )


world = pytest.fixture(_world, scope="module", name="world")
own_world = pytest.fixture(_world, name="own_world")
"""For a test that uses its world up."""
