"""What a script sees when its user lacks a role, or loses it."""

import pytest

import epochal
from tests.support.people import colleague
from tests.support.rest import Run, ok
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
