"""Logging in through a browser, and managing users and members."""

import json
import os
import pty
import re
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support.people import colleague
from tests.support.processes import EPOCHAL, clean_environment
from tests.support.rest import Run, new_token, ok, unique


@contextmanager
def asking(server, home, *flags, stdin=subprocess.PIPE):
    """`epochal login` and the code that it prints. Its input stays open and silent, as under `ssh`."""
    command = [*EPOCHAL, "login", server.url, *flags]
    pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=clean_environment(EPOCHAL_HOME=home), text=True, **pipes) as login:
        try:
            yield login, {"user_code": re.search(r"\w{4}-\w{4}", login.stderr.readline()).group()}
        finally:
            login.kill()


def stored(home):
    [token] = json.loads((home / "credentials.json").read_text())["tokens"].values()
    return token


def test_login_with_no_token_waits_for_an_approval(server, tmp_path):
    with asking(server, tmp_path, "--scope", "read") as (login, code):
        ok(server.api.post("/auth/logins/approve", json=code))
        assert login.wait(60) == 0
        assert stored(tmp_path) not in login.stdout.read() + login.stderr.read()
    with server.http(stored(tmp_path)) as api:
        assert ok(api.get("/auth/me"))["scopes"] == ["read"]


@pytest.mark.exhaustive
def test_a_login_is_denied_outlasts_a_restart_and_still_takes_a_late_token(server, tmp_path):
    with asking(server, tmp_path, stdin=subprocess.DEVNULL) as (login, code):
        server.stop()
        server.start()
        ok(server.api.post("/auth/logins/deny", json=code))
        assert (login.wait(60), "denied" in login.stderr.read()) == (1, True)
    assert not (tmp_path / "credentials.json").exists()

    token = new_token(server.api, unique(), "read")
    with asking(server, tmp_path) as (login, _):
        print(token, file=login.stdin, flush=True)
        assert (login.wait(60), stored(tmp_path)) == (0, token)

    keyboard, terminal = pty.openpty()
    with asking(server, tmp_path, stdin=terminal) as (login, _):
        os.write(keyboard, f"{server.token}\n".encode())
        assert (login.wait(60), stored(tmp_path)) == (0, server.token)
    os.write(terminal, b"end")
    assert os.read(keyboard, 1000) == b"end"
    os.close(keyboard)
    os.close(terminal)


def test_members_and_users_are_managed(cli, server, project):
    name, token = colleague(server.api)
    assert "--new" in cli("member", "add", name, "-p", project).error
    assert cli("member", "add", name, "-p", project, "--new").status == 0
    assert "role" in cli("member", "add", name, "-p", project, "--role", "boss").error
    assert "user invite" in cli("member", "add", "nobody", "-p", project).error
    assert [name, "member"] in cli("member", "list", "-p", project).rows
    assert cli("member", "remove", "admin", "-p", project).status == 0
    assert "no admin" in cli("member", "list", "-p", project).err

    def account():
        return next(user for user in cli("user", "list", "--json").json if user["name"] == name)

    assert cli("user", "set", name, "--everywhere", "viewer", "--workers").status == 0
    assert cli("user", "set", name, "--no-workers").status == 0
    assert [account()[key] for key in ("everywhere", "runs_workers")] == ["viewer", False]
    assert f"{project} (member)" in cli("user", "list").text

    with server.http(token) as own:
        job = Run(server.api, ok(own.post("/jobs", json={"project": project, "command": ["x"], "queue": unique()})))
    assert all(word in cli("user", "disable", name).text for word in (job.id, "--stop-jobs"))
    assert (job.view()["status"], bool(account()["disabled"])) == ("queued", True)
    assert cli("user", "disable", name, "--stop-jobs").status == 0
    assert job.view()["status"] == "cancelled"
    assert cli("user", "enable", name).status == cli("member", "remove", name, "-p", project).status == 0
    assert (account()["disabled"], account()["projects"]) == (None, {})

    new_token(server.api, odd := f"{unique()}/work", "read")
    assert cli("user", "disable", odd).status == cli("user", "enable", odd).status == 0


@pytest.mark.exhaustive
def test_a_disabled_users_script_trains_on_and_an_admin_delivers_its_spool(server, project, tmp_path):
    name, token = colleague(server.api, **{project: "member"})
    script = f"""
import epochal
run = epochal.init(project={project!r})
print(run.id, flush=True)
input()
for step in range(3):
    run.log({{"loss": step}}, step=step)
run.finish()
"""
    environment = server.client_environment(tmp_path, EPOCHAL_EXIT_TIMEOUT=1)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], env=environment | {"EPOCHAL_TOKEN": token}, **pipes) as own:
        run = Run(server.api, ok(server.api.get(f"/runs/{own.stdout.readline().strip()}")))
        ok(server.api.post(f"/users/{name}/disable"))
        own.communicate("\n", timeout=60)
    assert (own.returncode, run.view()["status"] == "finished") == (0, False)
    subprocess.run([*EPOCHAL, "sync"], env=environment, check=True)
    assert (run.curve("loss"), run.view()["status"]) == ([(0, 0), (1, 1), (2, 2)], "finished")


@pytest.mark.exhaustive
@pytest.mark.parametrize(("answer", "status"), [("y", "cancelled"), ("", "queued")])
def test_disabling_asks_on_a_terminal_whether_to_stop_their_jobs(server, project, tmp_path, answer, status):
    name, token = colleague(server.api, **{project: "member"})
    with server.http(token) as own:
        job = Run(server.api, ok(own.post("/jobs", json={"project": project, "command": ["x"], "queue": unique()})))
    keyboard, terminal = pty.openpty()
    with os.fdopen(keyboard, "wb", 0) as keys, os.fdopen(terminal) as stdin:
        keys.write(f"{answer}\n".encode())
        command, environment = [*EPOCHAL, "user", "disable", name], server.client_environment(tmp_path)
        said = subprocess.check_output(command, env=environment, stdin=stdin, text=True, timeout=60)
    assert ("Stop their 1 job? [y/N]" in said, job.view()["status"]) == (True, status)
