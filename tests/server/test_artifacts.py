"""Versions of artifacts: their numbers, who gets them, their deletion, and jobs that read them."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.processes import EPOCHAL, Server
from tests.support.rest import (
    Run,
    declare_artifact,
    file_spec,
    log_artifact,
    new_token,
    ok,
    refused,
    sha256,
    unique,
)
from tests.support.waiting import wait_for


@pytest.fixture
def log(api, project):
    return lambda content, name="data", **body: log_artifact(api, project, name, {"a": content}, **body)


@pytest.fixture
def versions(project):
    return f"/projects/{project}/artifacts/data/versions"


def test_numbers_count_on_through_races_repeats_and_deletions(api, project, log, versions):
    logs = [declare_artifact(api, project, "data", {"a": b"%d" % number}) for number in range(4)]
    with ThreadPoolExecutor(8) as pool:
        numbers = list(pool.map(lambda path: ok(api.post(f"{path}/commit"))["version"]["version"], logs * 2))
    assert sorted(numbers[:4]) == [0, 1, 2, 3]
    assert numbers[4:] == numbers[:4]
    ok(api.delete(f"{versions}/v3", params={"purge": True}))
    assert [log(b"new")["version"], log(b"new")["version"], log(b"new", metadata={"x": 1})["version"]] == [4, 4, 5]
    refused(api.get(f"{versions}/v3"), 404, "has been deleted")
    refused(api.delete(f"{versions}/v5", params={"purge": True, "if_trashed": True}), 409, "Nothing was deleted")
    ok(api.delete(f"{versions}/v5"))
    refused(api.get(f"{versions}/v5/files/a"), 404, code="trashed")
    (listed,) = ok(api.get(f"/projects/{project}/artifacts"))["items"]
    assert (listed["versions"], listed["latest"]["version"]) == (4, 4)
    assert ok(api.post(f"{versions}/v5/undelete"))["latest"]
    assert api.get(f"{versions}/latest/files/a").content == b"new"


def test_a_list_of_files_that_is_wrong_makes_no_version(api, project):
    def commit(paths, count=2):
        key, logs = unique(), f"/projects/{project}/artifact-logs"
        ok(api.post(logs, json={"key": key, "name": "data", "file_count": count}))
        ok(api.post(f"{logs}/{key}/files", json={"files": [file_spec(path, b"x") for path in paths]}))
        return api.post(f"{logs}/{key}/commit")

    refused(commit(["a", "a"]), 422, "listed twice")
    refused(commit(["a", "a.txt", "a/b"], 3), 422, "both a file and a folder")
    refused(commit(["a"]), 409, "1 of its 2 files")
    refused(commit(["a", "b"]), 409, code="blobs_missing")
    assert ok(api.get(f"/projects/{project}/artifacts"))["items"] == []


def test_a_hash_or_a_digest_gives_nothing_to_a_token_that_may_not_read(server, project, log, versions):
    theirs, logs = log(secret := unique().encode()), f"/projects/{project}/artifact-logs"
    with server.http(new_token(server.api, "eve", "log")) as eve:
        declared = {"key": "k", "name": "data", "file_count": 1, "digest": theirs["digest"]}
        assert ok(eve.post(logs, json=declared))["version"] is None
        assert ok(eve.post(f"{logs}/k/files", json={"files": [file_spec("a", secret)]}))["missing"] == [sha256(secret)]
        refused(eve.post(f"{logs}/k/commit"), 409, code="blobs_missing")
        refused(eve.get(f"{versions}/v0/files/a"), 403)
        refused(eve.post(f"{Run.start(eve, project).path}/artifacts/use", json={"ref": "data"}), 403)
        refused(eve.delete(f"{versions}/v0"), 403, "belongs to")
        log_artifact(eve, project, "data", {"a": b"hers"})
        assert eve.get(f"{versions}/latest/files/a").content == b"hers"
        refused(eve.post(f"{versions}/v1/blobs", json={"blobs": [sha256(secret)]}), 404)


def test_an_input_is_held_and_stays_what_it_first_was(server, api, project, worker, log, versions):
    log(b"0")
    job = worker.submit(project, inputs={"in": "data:latest"})
    refused(api.delete(f"{versions}/v0"), 409, job.id)
    log(b"1")
    running = worker.take()
    with server.http(new_token(api, unique(), "work")) as host:
        assert host.get(f"{versions}/v1/files/a").content == b"1"
        refused(host.get(f"{versions}/v0/files/a"), 403)
    log(b"2")
    refused(api.delete(f"{versions}/v1"), 409, job.id)
    running.finish("failed")
    ok(api.post(f"{job.path}/resume"))
    running = worker.take()
    running.finish()
    rerun = ok(api.post(f"{job.path}/rerun", json={}))
    assert [(one["artifact"], one["version"]) for one in job.view()["inputs"]] == [("data", 1)]
    assert rerun["job"]["inputs"] == {"in": "artifact:data:v1"}
    Run(api, rerun).cancel()
    ok(api.delete(f"{versions}/v1"))
    refused(api.post(f"{job.path}/resume"), 404, "in the trash")


@pytest.mark.exhaustive
def test_a_word_that_is_a_run_and_an_artifact_is_said_to_be(api, project, worker, start, log):
    def submit(ref, **body):
        return api.post("/jobs", json={"project": project, "command": ["x"], "inputs": {"in": ref}, **body})

    source = start(id=(name := unique()))
    source.save(1)
    earlier = ok(submit(f"{name}:latest"))
    log(b"0", name, aliases=["clean"])
    refused(submit(f"{name}:latest"), 409, f"run:{name}:latest", code="ambiguous")
    refs = [f"run:{name}:latest", f"{name}:step:1", f"artifact:{name}:latest", f"{name}:v0", f"{name}:clean"]
    assert [ok(submit(ref))["inputs"][0]["artifact"] for ref in refs] == [None, None, name, name, name]
    changed = ok(api.patch(f"/runs/{earlier['id']}", json={"inputs": {"more": f"{project}/{name}:latest"}}))
    assert changed["job"]["inputs"] == {"in": f"{name}:latest", "more": f"artifact:{name}:latest"}
    refused(submit(f"{name}:v1"), 404, "does not exist")
    refused(submit("artifact:elsewhere/data:v0"), 422, "own project")

    # A predecessor may yet log it.
    refused(submit("later:latest"), 404)
    ok(submit("later:latest", after=[source.id], queue=worker.queue))
    log(b"0", "later", run=source.id, attempt=1)
    source.finish()
    assert wait_for(worker.claim)["run"]["inputs"][0]["version"] == 0


@pytest.mark.exhaustive
def test_a_sweeps_trials_all_read_what_the_first_did(api, project, worker, log, versions):
    log(b"0")
    grid = {"metric": "x", "mode": "max", "method": "grid", "parameters": {"lr": [1, 2]}, "parallel": 1}
    job = {"project": project, "command": ["x"], "queue": worker.queue, "inputs": {"in": "data:latest"}}
    ok(api.post("/sweeps", json=grid | job))
    for newer in (b"1", b"2"):
        trial = wait_for(worker.claim)["run"]
        assert trial["inputs"][0]["version"] == 0
        log(newer)
        refused(api.delete(f"{versions}/v0"), 409, "needs data:v0")
        Run(api, trial).finish()


@pytest.mark.exhaustive
def test_the_collector_the_trash_a_backup_and_fsck_cover_versions(new_server, project, tmp_path):
    def epochal(*words):
        command = [*EPOCHAL, *words, "--data", server.flag("--data")]
        return subprocess.run(command, env=server.env, capture_output=True, text=True, check=False)

    with new_server(EPOCHAL_TRASH_SECONDS=1, EPOCHAL_DOWNLOAD_HOLD_SECONDS=1) as server:
        api, versions = server.api, f"/projects/{project}/artifacts/data/versions"
        for own in (b"old", b"new"):
            log_artifact(api, project, "data", {"own": own, "shared": b"shared"}, aliases=["best"])
        refused(api.delete(f"{versions}/v1"), 409, "data:best")
        ok(api.delete(f"{versions}/v0"))
        wait_for(lambda: len(server.blob_files()) == 2)
        assert api.get(f"{versions}/best/files/shared").content == b"shared"
        if not server.on_s3:
            assert epochal("backup", str(tmp_path / "data")).returncode == 0
            next(path for path in server.blob_files() if sha256(b"new") in path.name).write_bytes(b"rot")
            assert f"{project}/data:v1 is damaged" in (checked := epochal("fsck")).stdout + checked.stderr
            assert log_artifact(api, project, "data", {"own": b"new", "shared": b"shared"})["version"] == 1
            assert api.get(f"{versions}/v1/files/own").content == b"new"
            with Server(tmp_path) as restored:
                assert restored.api.get(f"{versions}/best/files/own").content == b"new"
        ok(api.delete(f"/projects/{project}", params={"purge": True}))
        wait_for(lambda: not server.blob_files())
    assert "Traceback" not in server.output, server.output
