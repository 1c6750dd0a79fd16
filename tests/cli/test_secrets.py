import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

import epochal
from tests.support.rest import Worker, new_token, ok, unique

KEY = "-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG9w0B\nAQEFAASCBKcwggSjAgEAAoIB\n-----END KEY-----\n"
SCRIPT = """
import os, pathlib
key = os.environ["DEPLOY_KEY"]
print(len(key), os.environ["HUB"], repr(key))
pathlib.Path("notes.txt").write_text(os.environ["HUB"] + " " + key.replace("\\n", " | "))
raise SystemExit(os.environ["HUB"])
"""


def test_a_secret_comes_from_the_shell_or_the_user_or_the_project(cli, server, project, monkeypatch):
    worker, own = Worker(server.api), unique("OWN").replace("-", "_")
    Path("key.pem").write_text(KEY)
    search = "command: x\nmetric: m\nmode: min\nmethod: grid\nparameters: {a: [1]}\n"
    Path("sweep.yaml").write_text(f"{search}queue: {worker.queue}\nsecrets: [{own}]")
    submit = ("submit", "-p", project, "--queue", worker.queue, *(f"--secret={n}" for n in (own, "KEY", "HERE")))
    monkeypatch.setenv("HERE", "from the shell")
    assert f"`epochal secret set {own}`" in cli(*submit, "--", "x").error
    assert "line 7" in cli("sweep", "sweep.yaml", "-p", project).error
    assert own in cli("secret", "set", own, stdin=" piped \r\n").text
    for name in ("KEY", "HERE"):
        assert name in cli("secret", "set", name, "--project", project, "--file", "key.pem").text

    told = cli(*submit, "--", "x").err
    assert worker.claim()["secrets"] == {own: " piped ", "KEY": KEY, "HERE": "from the shell"}
    for words in (f"{own}: your stored", f"KEY: the one stored for the project {project}", "HERE: the variable"):
        assert words in told
    assert f"{own}: your stored" in cli("sweep", "sweep.yaml", "-p", project).err
    assert worker.claim(wait=20)["secrets"] == {own: " piped "}
    with epochal.Client() as client:
        client.submit(command=["x"], project=project, queue=worker.queue, secrets=["HERE"])
    assert worker.claim()["secrets"] == {"HERE": KEY}

    assert own in cli("secret", "delete", own).text
    assert own not in cli("secret", "list").text
    assert [row[0] for row in cli("secret", "list", "-p", project).rows[1:]] == ["HERE", "KEY"]
    Path("key.der").write_bytes(b"\xff\xfe")
    for arguments, stdin, words in [
        (["A=hunter2"], "", "only the secret's name"),
        (["PATH"], "hunter2", "worker's"),
        (["A"], "\n", "empty"),
        (["A"], "hunter2" * 10_000, "64 KiB"),
        (["A", "--file", "key.der"], "", "base64"),
    ]:
        error = cli("secret", "set", *arguments, stdin=stdin).error
        assert words in error
        assert "hunter2" not in error


@pytest.mark.exhaustive
def test_a_typed_secret_is_not_shown_and_a_job_that_prints_it_is_masked(cli, worker, project):
    typed = unique("typed-")
    near, far = pty.openpty()
    command = [sys.executable, "-m", "epochal", "secret", "set", "HUB", "-p", project]
    with subprocess.Popen(command, stdin=far, stdout=far, stderr=far, start_new_session=True) as process:
        shown = b""
        while b": " not in shown:
            shown += os.read(near, 1000)
        os.write(near, f"{typed}\n".encode())
        while b"Stored" not in shown and b"Error" not in shown:
            shown += os.read(near, 1000)
    os.close(near)
    os.close(far)
    assert (process.returncode, typed.encode() in shown) == (0, False)

    assert cli("secret", "set", "DEPLOY_KEY", "-p", project, stdin=KEY).status == 0
    with epochal.Client() as client:
        run = client.submit(command=["python", "-c", SCRIPT], project=project, secrets=["HUB", "DEPLOY_KEY"])
        run.wait(timeout=60)
        assert cli("files", run.id, "notes.txt", "-o", "out").status == 0
        seen = [cli("logs", run.id).text, cli("show", run.id, "--json").text, Path("out/notes.txt").read_text()]
    assert f"{len(KEY)} ***" in seen[0]
    assert not any(part in text for text in seen for part in (typed, *KEY.splitlines()))


@pytest.mark.exhaustive
def test_a_colleagues_job_is_forked_with_ones_own_secrets(cli, server, project, monkeypatch):
    worker, given = Worker(server.api, slots=2), {"HERE": "anns", "KEPT": "anns"}
    with server.http(new_token(server.api, unique("ann"), "submit")) as ann:
        ok(ann.post("/jobs", json={"project": project, "queue": worker.queue, "command": ["x"], "secrets": given}))
    (source := worker.take()).save(1)
    monkeypatch.setenv("HERE", "from the shell")
    assert "(KEPT)" in cli("fork", source.id, "--secret", "HERE").error
    assert cli("secret", "set", "KEPT", "-p", project, stdin="stored").status == 0
    assert "KEPT: the one stored" in cli("fork", source.id, "--secret", "HERE", "--secret", "KEPT").err
    assert worker.claim()["secrets"] == {"HERE": "from the shell", "KEPT": "stored"}
