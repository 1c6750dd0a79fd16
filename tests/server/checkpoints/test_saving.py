import pytest

from tests.support.rest import Run, file_spec, ok, on_disk, refused, sha256, unique, upload
from tests.support.waiting import wait_for


def test_until_commit_a_checkpoint_is_not_listed_and_displaces_nothing(api, project, start):
    run = start(policy={"last": 1})
    run.save(1)
    files = {"model.bin": [b"first half", b"second half"]}
    declared = ok(run.declare(2, files, key="k"))
    upload(api, project, declared["missing"][:1], files.values())
    refused(run.commit(declared["id"]), 409, sha256(b"second half"), code="blobs_missing")
    refused(run.select(declared["id"]), 404)
    assert [c["step"] for c in run.restore_points()] == list(run.kept()) == [1]

    assert ok(run.declare(2, files, key="k")) == declared | {"missing": [sha256(b"second half")]}
    upload(api, project, [sha256(b"second half")], files.values())
    assert ok(run.commit(declared["id"])) == ok(run.commit(declared["id"]))
    assert ok(run.declare(2, files, key="k")) == {"id": declared["id"], "missing": [], "state": "kept"}
    assert list(run.kept()) == [2]


def test_a_key_names_one_checkpoint(run):
    ok(run.declare(1, {"a": b"a"}, key="k"))
    refused(run.declare(1, {"a": b"b"}, key="k"), 409, field="key")


def test_a_new_attempt_abandons_an_unfinished_upload(server, project, run):
    run.save(1)
    content = unique().encode()
    declared = ok(run.declare(2, {"a": content}))
    upload(run.api, project, declared["missing"], [content])
    second = run.reopen()
    refused(run.commit(declared["id"]), 409, code="fenced")
    assert [c["step"] for c in second.restore_points()] == [1]
    assert run.pruned() == {2: "abandoned"}
    wait_for(lambda: not on_disk(server, content))


def test_an_abandoned_declaration_expires_and_can_be_made_again(hasty_server, project):
    run = Run.start(hasty_server.api, project)
    content = unique().encode()

    def declare_and_upload():
        declared = ok(run.declare(1, {"a": content}, key="k"))
        return run.api.put(f"/projects/{project}/blobs/{sha256(content)}", content=content).is_success and declared

    declared = wait_for(declare_and_upload)
    wait_for(lambda: not on_disk(hasty_server, content))
    refused(run.commit(declared["id"]), 409, "again", code="undeclared")
    assert run.kept() == {}
    wait_for(lambda: declare_and_upload() and run.commit(declared["id"]).is_success)
    assert run.download("latest", "a").content == content


def test_a_checkpoint_that_the_client_dropped_leaves_a_record(run):
    assert ok(run.declare(3, {}, dropped="staging_full"))["state"] == "pruned"
    assert (run.kept(), run.pruned()) == ({}, {3: "dropped:staging_full"})


@pytest.mark.parametrize("path", ["../x", "/etc/x", "a/../../x", "a\\b", "C:x", "a//b", "", "a\0b", "x" * 256])
def test_a_path_that_leaves_the_checkpoint_is_refused(run, path):
    refused(run.declare(1, {path: b"a"}, metrics={"loss": 1}), 422, field="files[0].path")
    assert (run.checkpoints("pruned"), run.view()["summary"]) == ([], {})


def test_files_that_contradict_themselves_are_refused(api, run):
    a = file_spec("a", b"aa")
    for files, complaint in [
        ([], "at least one file"),
        ([a, a], "twice"),
        ([a, a | {"path": "a/b"}], "both a file and a folder"),
        ([a | {"size": 3}], "add up to 2"),
        ([a | {"sha256": sha256(b"b")}], "sha256"),
    ]:
        body = {"attempt": 1, "key": "k", "step": 1, "files": files}
        refused(api.post(f"{run.path}/checkpoints", json=body), 422, complaint)
