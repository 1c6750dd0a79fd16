from tests.support.rest import Run, Worker, file_spec, new_token, ok, on_disk, refused, unique, upload
from tests.support.waiting import wait_for

PURGE = {"purge": True}


def trained(run):
    run.log("loss", [1], [0.5])
    run.save(1)
    run.finish()
    return run


def trash(api, project):
    return [item["run"] for item in ok(api.get("/trash"))["items"] if item["project"] == project]


def listed(api, project):
    return [run["id"] for run in ok(api.get("/runs", params={"project": project}))["items"]]


def wait_until_gone(server, *blobs):
    wait_for(lambda: not any(on_disk(server, blob) for blob in blobs), "the blobs to leave the disk")


def test_a_deleted_run_is_hidden_and_comes_back_whole(api, project, run):
    refused(api.delete(run.path), 409, "Cancel it first")
    before = trained(run).view()
    for _ in range(2):
        ok(api.delete(run.path))
    assert (trash(api, project), listed(api, project)) == ([run.id], [])
    assert ok(api.get(f"/projects/{project}"))["runs"] == {}
    for reply in (
        api.get(run.path),
        run.download("latest"),
        api.post(f"{run.path}/fork", json={}),
        api.post(f"{run.path}/resume"),
        api.post(f"{run.path}/scalars", json={"series": {"x": {"values": [1]}}}),
    ):
        refused(reply, 404, "trash", code="trashed")
    refused(api.post("/runs", json={"project": project, "id": run.id, "resume": "allow"}), 409, "trash")

    assert ok(api.post(f"{run.path}/undelete")) == before
    assert (trash(api, project), listed(api, project)) == ([], [run.id])
    assert (run.curve("loss"), run.download("latest").content) == ([(1, 0.5)], run.weights(1))


def test_a_purge_frees_the_id_and_the_blobs_that_no_other_run_has(server, api, project, start):
    shared, own = unique().encode(), unique().encode()
    other, run = start(), start(config={"x": 1})
    other.save(1, files={"model.bin": shared})
    run.save(1, files={"model.bin": shared, "own.bin": own})
    run.log("loss", [1], [0.5])
    run.finish()
    assert on_disk(server, own)
    ok(api.delete(run.path, params=PURGE))
    wait_until_gone(server, own)
    assert other.download("latest").content == shared
    refused(api.post(f"{run.path}/undelete"), 404)

    again = start(id=run.id)
    again.log("loss", [2], [2])
    assert (again.curve("loss"), again.checkpoints()) == ([(2, 2)], [])
    assert ok(api.get("/runs", params={"project": project, "filter": "config.x == 1"}))["items"] == []


def test_a_fork_keeps_what_it_shares_with_a_purged_source(server, api, project, worker):
    code, text = unique().encode(), unique().encode()
    snapshot = ok(api.post(f"/projects/{project}/code", json=file_spec("code.tar.gz", code)))
    upload(api, project, snapshot["missing"], [code])
    worker.submit(project, code=snapshot["id"])
    source = worker.take()
    media = {"attempt": 1, "key": "note", "name": "note", "kind": "file", "step": 1, "file": file_spec("a.txt", text)}
    upload(api, project, ok(api.post(f"{source.path}/media", json=media))["missing"], [text])
    ok(api.post(f"{source.path}/media/note/commit", json={"attempt": 1}))
    trained(source).fork()
    refused(api.delete(source.path, params=PURGE), 409, "fork")
    assert trash(api, project) == []

    ok(api.delete(source.path))
    fork = worker.take()
    assert fork.download(fork.restore_points()[0]["id"]).content == source.weights(1)
    fork.restore().save(2)
    fork.finish()
    ok(api.delete(source.path, params=PURGE))
    wait_until_gone(server, source.weights(1))
    assert (api.get(f"{fork.path}/code").content, fork.curve("loss")) == (code, [(1, 0.5)])
    assert on_disk(server, text) and fork.view()["forked_from"]["run"] == source.id

    ok(api.delete(fork.path, params=PURGE))
    wait_until_gone(server, code, text, fork.weights(2))


def test_purging_a_fork_releases_the_checkpoint_that_it_held(api, start):
    source = start(policy={"last": 1})
    source.save(1)
    fork = source.fork()
    source.save(2)
    fork.cancel()
    assert list(source.kept()) == [1, 2]
    ok(api.delete(fork.path, params=PURGE))
    assert list(source.kept()) == [2]


def test_an_alias_never_names_a_deleted_run(api, project, run):
    alias, body = f"/projects/{project}/aliases/production", {"checkpoint": trained(run).checkpoints()[0]["id"]}
    ok(api.put(alias, json=body))
    refused(api.delete(run.path), 409, "@production")
    ok(api.delete(alias))
    ok(api.delete(run.path))
    refused(api.put(alias, json=body), 404)


def test_a_project_comes_back_with_the_runs_that_went_with_it(api, project, start):
    path, earlier, run = f"/projects/{project}", trained(start()), start()
    refused(api.delete(path), 409, run.id)
    assert listed(api, project) == [run.id, earlier.id]
    ok(api.put(f"{path}/aliases/production", json={"checkpoint": trained(run).checkpoints()[0]["id"]}))
    ok(api.delete(earlier.path))
    ok(api.delete(path))

    assert (trash(api, project), listed(api, project)) == ([None, earlier.id], [])
    assert project not in [item["name"] for item in ok(api.get("/projects"))["items"]]
    for hidden in (path, f"{path}/checkpoints/@production", run.path):
        refused(api.get(hidden), 404, code="trashed")
    refused(api.post("/runs", json={"project": project}), 409, "trash")
    refused(api.post(f"{run.path}/undelete"), 409, "project")

    ok(api.post(f"{path}/undelete"))
    assert (trash(api, project), listed(api, project)) == ([earlier.id], [run.id])
    assert ok(api.get(f"{path}/checkpoints/@production"))["run"] == run.id


def test_a_purged_project_frees_its_name_at_once(server, api, project, run):
    path = f"/projects/{project}"
    trained(run).fork().cancel()
    ok(api.put(f"{path}/aliases/production", json={"checkpoint": run.checkpoints()[0]["id"]}))
    ok(api.delete(path, params=PURGE))
    refused(api.post(f"{path}/undelete"), 404)
    refused(api.post(f"{run.path}/undelete"), 404)

    new = trained(Run.start(api, project))
    assert (listed(api, project), trash(api, project), ok(api.get(f"{path}/aliases"))["items"]) == ([new.id], [], [])
    wait_until_gone(server, run.weights(1))
    assert new.download("latest").content == new.weights(1)


def test_the_trash_empties_itself_but_for_what_a_fork_needs(new_server):
    with new_server(EPOCHAL_TRASH_SECONDS=0.2) as server:
        api = server.api
        source, alone, in_project = (trained(Run.start(api, project)) for project in ("a", "a", "b"))
        Worker(api).submit("b").cancel()
        fork = source.fork()
        for path in (source.path, alone.path, "/projects/b"):
            ok(api.delete(path))
        wait_until_gone(server, alone.weights(1), in_project.weights(1))
        assert (trash(api, "a"), trash(api, "b")) == ([source.id], [])
        assert on_disk(server, source.weights(1))
        fork.cancel()
        ok(api.delete(fork.path))
        wait_for(lambda: not server.blob_files(), "the store to be empty")
        assert ok(api.get("/trash"))["items"] == []
    assert "Traceback" not in server.output, server.output


def test_only_the_owner_or_an_admin_deletes(server, api, project):
    with (
        server.http(new_token(api, "ann", "read", "log")) as ann,
        server.http(new_token(api, "bob", "read", "log")) as bob,
        server.http(new_token(api, "eve", "admin", projects=["elsewhere"])) as outsider,
    ):
        run, path = trained(Run.start(ann, project)), f"/projects/{project}"
        for client in (bob, outsider):
            refused(client.delete(run.path), 403)
        ok(ann.delete(run.path))
        for client in (bob, outsider):
            refused(client.post(f"{run.path}/undelete"), 403)
            refused(client.delete(run.path, params=PURGE), 403)
        for client in (ann, outsider):
            refused(client.delete(path), 403)
            refused(client.post(f"{path}/undelete"), 403)
        assert (trash(bob, project), trash(outsider, project)) == ([run.id], [])
        assert ok(ann.post(f"{run.path}/undelete"))["id"] == run.id
