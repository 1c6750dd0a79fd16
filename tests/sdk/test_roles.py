"""What a script sees when its user lacks a role, or loses it."""

import subprocess

import pytest

import epochal
from tests.support.people import colleague
from tests.support.processes import EPOCHAL
from tests.support.rest import Run, ok, unique
from tests.support.waiting import wait_for


def test_a_refused_script_is_told_what_to_do_and_keeps_its_records(
    server, project, start, abandon, spooled, sync, curve, monkeypatch, caplog
):
    Run.start(server.api, "default").finish()
    name, token = colleague(server.api, **{project: "member"})
    membership = f"/projects/{project}/members/{name}"
    monkeypatch.setenv("EPOCHAL_TOKEN", token)
    with pytest.raises(epochal.AuthError, match=rf"one of yours \({project}\).*member add {name} --project default"):
        epochal.init()

    run = start()
    ok(server.api.put(membership, json={"role": "viewer"}))
    run.log({"loss": 0.5}, step=1)
    wait_for(lambda: "role member" in caplog.text, "the refusal to be shown")
    abandon(run)
    assert spooled()
    ok(server.api.put(membership, json={"role": "member"}))
    sync()
    assert (curve("loss"), spooled()) == ([(1, 0.5)], [])


@pytest.mark.exhaustive
def test_a_member_submits_and_imports_to_a_new_project_and_is_told_of_a_taken_one(server, project, tmp_path):
    Run.start(server.api, "default").finish()
    name, token = colleague(server.api, **{project: "member"})
    (code := tmp_path / "code").mkdir()
    (code / "train.py").write_text("print(1)")
    (code / "log.csv").write_text("step,loss\n1,0.5\n")

    def command(*words):
        environment = server.client_environment(tmp_path / "home", EPOCHAL_TOKEN=token)
        return subprocess.run([*EPOCHAL, *words], env=environment, cwd=code, capture_output=True, text=True)

    refusal = command("submit", "--", "python", "train.py")
    assert refusal.returncode and f"member add {name} --project default" in " ".join(refusal.stderr.split())
    for words in (
        ["submit", "--project", unique(), "--queue", unique(), "--", "python", "train.py"],
        ["import", "log.csv", "--project", unique()],
        ["token", "create", "--scope", "read"],
    ):
        assert (done := command(*words)).returncode == 0, done.stderr
