"""Secrets are encrypted wherever they are stored, and the key can be rotated, lost and found."""

import shutil
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from epochal.protocol.sweeps import StartSweep
from epochal_server.db.keyring import PREFIX, Keyring, id_of, new_key
from epochal_server.errors import StartupError
from epochal_server.lifecycle.idempotency import digest_of
from epochal_server.operations import backup, fsck, keys, resealing
from epochal_server.operations.installation import open_existing, open_installation
from epochal_server.settings import Settings
from tests.support import rest
from tests.support.dumps import dump, files_of
from tests.support.processes import EPOCHAL, Server, clean_environment
from tests.support.receiver import Receiver
from tests.support.rest import ok, refused
from tests.support.waiting import wait_for

HIDDEN = "s3cr3t"
JOB = {
    "command": ["train", "--api-key", f"{HIDDEN}-flag", "{overrides}"],
    "env": {"DB": f"postgresql://ann:{HIDDEN}-address@db/x", "MODE": "fast"},
    "secrets": {"HUB": f"{HIDDEN}-given"},
    "config": {"lr": 0.1, "hub": {"password": f"{HIDDEN}-config"}},
    "spellings": {"hub.password": f"{HIDDEN}-config"},
    "git": {"commit": "c0ffee", "diff": f"+URL = 'https://ann:{HIDDEN}-diff@host'"},
    "rollback_set": {"hub": {"password": f"{HIDDEN}-rollback"}},
}
SWEEP = {name: JOB[name] for name in ("command", "env", "secrets", "config")} | {
    "parameters": {"api_key": [f"{HIDDEN}-one", f"{HIDDEN}-two"]},
    "project": "p",
    "metric": "loss",
    "mode": "min",
    "method": "grid",
    "parallel": 1,
}


def check_whole(assignment):
    assert assignment["secrets"] == JOB["secrets"]
    assert assignment["run"]["overrides"]["hub"] == JOB["config"]["hub"]
    assert [assignment["job"][name] for name in ("command", "env")] == [JOB["command"], JOB["env"]]
    return assignment


@contextmanager
def tools(server, **settings):
    context = open_existing(Settings(data=server.data, db=server.flag("--db"), **settings))
    try:
        yield context
    finally:
        context.db.engine.dispose()


def problems(context):
    return fsck.check(context, False, None, lambda *_: None).problems


def warnings(server):
    return " ".join(ok(server.api.get("/auth/me"))["warnings"])


def command(server, *arguments, code=0):
    line = [*EPOCHAL, *map(str, arguments), "--data", server.data]
    done = subprocess.run(line, env=clean_environment(), capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return done


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.exhaustive)])
def own(request, tmp_path):
    flags = ["--db", request.getfixturevalue("postgres").new_database()] if request.param == "postgres" else []
    server = Server(tmp_path, *flags, EPOCHAL_ALERT_SECONDS=0.2)
    server.key = None
    with server:
        yield server


def test_secrets_are_sealed_and_outlast_a_rotation_and_a_missing_key(own, tmp_path):
    api, file = own.api, own.data / "secret-key"
    assert file.stat().st_mode & 0o777 == 0o600
    with Receiver() as receiver:
        hook = ok(api.post("/webhooks", json={"url": f"{receiver.url}/{HIDDEN}", "events": ["run.ended"]}))
        worker, searcher = rest.Worker(api, slots=9), rest.Worker(api)
        first = worker.submit("p", **JOB)
        running = rest.Run(api, check_whole(worker.claim())["run"])
        running.save(1)
        fork = first.fork(checkpoint="latest")
        sweep = ok(api.post("/sweeps", json=SWEEP | {"queue": searcher.queue}))
        trial = check_whole(wait_for(searcher.claim, "a trial"))["run"]
        assert trial["overrides"]["api_key"] == f"{HIDDEN}-one"
        assert HIDDEN not in api.get(f"/sweeps/{sweep['id']}").text

        (old,) = file.read_text().split()
        with tools(own) as context:
            keys.rotate(context.db, context.settings)
            new, kept = file.read_text().split()
            with context.db.read() as session:
                assert (kept, list(resealing.census(session).sealed)) == (old, [id_of(new)])
            assert f"Key {id_of(old)} is no longer used" in keys.status(context.db).notes[-1]
            assert problems(context) == []
            (own.data / "admin-token").write_text(own.token)
            result = backup.back_up(context, tmp_path / "backup", lambda *_: None)
        assert result.is_key_at_risk
        assert str(file) in result.key_note
        held = dump(own) + files_of(tmp_path / "backup") + own.output.encode()
        assert PREFIX.encode() in held
        assert not [text for text in (HIDDEN, hook["secret"], old, new, own.token) if text.encode() in held]

        file.write_text(old)  # It is now the wrong key.
        wait_for(lambda: id_of(new) in warnings(own), "a warning")
        assert worker.claim() is None
        assert id_of(new) in fork.view()["waiting"]
        assert first.view()["job"]["env"] == {"DB": "***", "MODE": "fast"}
        assert running.download("latest").content == running.weights(1)
        refused(api.post("/jobs", json={"project": "p", **JOB}), 409, id_of(new), code="key_missing")
        with own.http(rest.new_token(api, "bob", "read", "submit")) as bob:
            refused(bob.post(f"{first.path}/rerun", json={"secrets": {"HUB": "own"}}), 403, code="secrets")
        plain = worker.submit("p")
        assert worker.take().id == plain.id
        rerun = rest.Run(api, ok(api.post(f"{first.path}/rerun", json={})))
        ok(api.patch(fork.path, json={"env": {"MORE": "1"}}))
        ok(api.patch(fork.path, json={"unset": ["MORE"]}))
        rest.Run(api, trial).finish()
        wait_for(lambda: id_of(new) in str(ok(api.get(f"/sweeps/{sweep['id']}"))["warnings"]), "the sweep to wait")
        assert id_of(new) in ok(api.post(f"/webhooks/{hook['id']}/test"))["error"]
        with tools(own) as context:
            assert id_of(new) in "".join(problems(context))
        assert not receiver.received

        file.write_text(new)
        healed = {check_whole(wait_for(worker.claim, "a job"))["run"]["id"] for _ in range(2)}
        assert healed == {fork.id, rerun.id}
        assert check_whole(wait_for(searcher.claim, "a trial"))["run"]["overrides"]["api_key"] == f"{HIDDEN}-two"
        receiver.wait_for(f"/{HIDDEN}", "run.ended")
        assert receiver.received[0].is_signed_by(hook["secret"])
        wait_for(lambda: not warnings(own), "the warning to go")

    # What is copied from a dump is a text like any other.
    sealed = Keyring(new).seal("another's", id_of(new))
    worker.submit("p", env={"COPIED": sealed})
    assert worker.claim()["job"]["env"] == {"COPIED": sealed}


@pytest.mark.exhaustive
def test_a_backup_is_restored_without_its_key_which_is_then_given_up(tmp_path):
    with Server(tmp_path / "first", EPOCHAL_ADMIN_TOKEN="") as first:
        api = first.http(token := (first.data / "admin-token").read_text().strip())
        worker = rest.Worker(api, slots=9)
        job = worker.submit("p", secrets=JOB["secrets"])
        sweep = ok(api.post("/sweeps", json=SWEEP | {"queue": "none"}))
        assert "epochal key export" in command(first, "backup", tmp_path / "backup").stderr
        key = command(first, "key", "export").stdout
        assert key == (first.data / "secret-key").read_text()
        assert "epochal key export" not in command(first, "backup", tmp_path / "backup").stderr
        assert "No key is missing" in command(first, "key", "forget", "--yes", code=1).stderr
        api.close()
    restored = Server(tmp_path / "second", EPOCHAL_ADMIN_TOKEN="")
    restored.token = token
    shutil.copytree(tmp_path / "backup", restored.data)
    assert str(first.data / "secret-key") in (restored.data / backup.KEY_NOTE).read_text()
    with restored:
        job.api = worker.api = api = restored.api
        with restored.http((restored.data / "admin-token").read_text().strip()) as admin:
            ok(admin.get("/tokens"))
        assert "epochal key forget" in restored.output
        assert not (restored.data / "secret-key").exists()
        assert "Waiting for the key" in job.view()["waiting"]
        command(restored, "key", "status", code=1)
        command(restored, "key", "rotate", code=1)
        command(restored, "key", "forget", code=1)
        command(restored, "key", "forget", "--yes")
        job.wait_until("failed")
        assert "which is lost" in job.view()["error"]
        wait_for(lambda: ok(api.get(f"/sweeps/{sweep['id']}"))["status"] == "failed", "the sweep to fail")
        refused(api.post(f"{job.path}/resume"), 409, "lost")
        ok(api.post(f"{job.path}/resume", json={"secrets": {"HUB": "anew"}}))
        assert worker.claim()["secrets"] == {"HUB": "anew"}
        assert not warnings(restored)
        command(restored, "fsck")

        with (restored.data / "secret-key").open("a") as file:
            file.write(key)
        assert "is no longer used, and may go" in command(restored, "key", "rotate").stdout


@pytest.mark.exhaustive
def test_several_servers_turn_to_a_key_only_when_all_have_it(postgres, tmp_path, monkeypatch):
    url, old, new = postgres.new_database(), new_key(), new_key()
    one, two = (Server(tmp_path / name, "--db", url, EPOCHAL_SECRET_KEY=old) for name in ("one", "two"))
    two.env["EPOCHAL_SECRET_KEY"] = new
    with one, two, tools(one, secret_key=f"{new},{old}") as context:
        assert id_of(old) in two.output
        refused(two.api.post("/jobs", json={"project": "p", **JOB}), 409, code="key_missing")
        worker = rest.Worker(one.api, slots=1000)
        jobs = [worker.submit("p", **JOB) for _ in range(5)]
        with pytest.raises(StartupError, match="lacks the key"):
            keys.rotate(context.db, context.settings)
        for server in (one, two):
            server.stop()
            server.env["EPOCHAL_SECRET_KEY"] = f"{new},{old}"
            server.start()
        worker.api = one.api

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(resealing, "_reseal_rows", _interrupt)
            keys.rotate(context.db, context.settings)
        assert "Keep it" in keys.status(context.db).notes[-1]
        with ThreadPoolExecutor() as pool:
            rotation = pool.submit(keys.rotate, context.db, context.settings)
            while not rotation.done() and len(jobs) < 100:
                jobs.append(ok(two.api.post(f"{jobs[0].path}/rerun", json={})))
            rotation.result()
        assert "may go" in keys.status(context.db).notes[-1]
        with pytest.raises(StartupError, match="no new key"):
            keys.rotate(context.db, context.settings)
        one.stop()
        one.env["EPOCHAL_SECRET_KEY"] = new
        worker.api = one.start().api
        assert not warnings(one)
        for _ in jobs:
            check_whole(worker.claim())


def _interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.exhaustive
def test_a_damaged_secret_fails_its_job(tmp_path):
    with Server(tmp_path) as server, tools(server) as context:
        worker = rest.Worker(server.api)
        job = worker.submit("p", secrets=JOB["secrets"])
        with closing(sqlite3.connect(server.data / "epochal.db")) as database, database:
            database.execute("UPDATE jobs SET secrets = substr(secrets, 1, 45) || substr(secrets, 50)")
        assert worker.claim() is None
        assert (job.view()["status"], "damaged" in job.view()["error"]) == ("failed", True)
        assert "cannot be decrypted" in "".join(problems(context))


def test_a_database_with_no_secrets_needs_no_earlier_key(tmp_path):
    made = set()
    for _ in range(2):
        context = open_installation(Settings(data=tmp_path))
        assert keys.status(context.db).problems == []
        context.db.engine.dispose()
        made |= set(context.db.keyring.keys)
        (tmp_path / "secret-key").unlink()
    assert len(made) == 2
    with pytest.raises(StartupError, match="fewer than 32"):
        open_installation(Settings(data=tmp_path, secret_key="short"))


def test_a_requests_digest_tells_nothing_of_its_secrets():
    body = StartSweep.model_validate(SWEEP).model_dump_json()
    assert digest_of(body) == digest_of(body.replace(HIDDEN, "guess")) != digest_of(body.replace("fast", "slow"))


def test_the_format():
    keyring = Keyring(key := "a-key-that-is-long-enough-for-a-test")
    text = "p\u00e4ss \ud800"
    sealed = keyring.seal(text, id_of(key))
    assert keyring.unseal(sealed) == text
    assert sealed != keyring.seal(text, id_of(key))
    assert (
        keyring.unseal("epochal-sealed:1:905c04c9a7d0:HgtVdLb5oKxQiRDMvFAW0hsf-mWIabcAMlLA-jdRFP9RKXoct4JPQ8f4")
        == "stored earlier"
    )
    for wrong in (sealed[:-8], sealed[:32], sealed.replace(":1:", ":2:")):
        assert keyring.unseal(wrong) is None
    assert Keyring(new_key()).unseal(sealed) is None
