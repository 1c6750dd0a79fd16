"""Databases and stores as hosts really have them."""

import http.server
import json
import os
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from datetime import datetime, timedelta, timezone
from types import SimpleNamespace

import psutil
import psycopg
import pytest

from epochal_server.errors import StartupError
from epochal_server.operations.installation import open_installation, open_store
from epochal_server.settings import Settings
from tests.support.ports import free_port
from tests.support.processes import EPOCHAL, Process, Server, clean_environment
from tests.support.programs import require, require_program
from tests.support.rest import Run, Worker, ok, refused

pytestmark = pytest.mark.slow


def epochal(*arguments):
    return subprocess.run([*EPOCHAL, *map(str, arguments)], env=clean_environment(), capture_output=True, text=True)


def test_an_old_sqlite_is_refused_at_the_start(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(StartupError, match=r"needs 3\.35 or later"):
        open_installation(Settings(data=tmp_path))


def test_sqlite_on_a_network_file_system_is_refused_at_the_start(tmp_path, monkeypatch):
    mounts = [("/", "ext4"), (str(tmp_path), "autofs"), (str(tmp_path), "nfs4"), (f"{tmp_path}/data-local", "xfs")]
    listed = [SimpleNamespace(mountpoint=where, fstype=kind) for where, kind in mounts]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: listed)
    with pytest.raises(StartupError, match=r"network file system \(nfs4\)"):
        open_installation(Settings(data=tmp_path / "data"))
    open_installation(Settings(data=tmp_path / "data-local", store=str(tmp_path / "blobs"))).db.engine.dispose()


@pytest.mark.exhaustive
def test_pgbouncer_in_transaction_mode(postgres, tmp_path):
    program, port = require_program("pgbouncer", f"{os.environ['PATH']}:/usr/sbin"), free_port()
    postgres.new_database(name := f"pooled_{port}")
    (settings := postgres.folder / f"{name}.ini").write_text(
        f"[databases]\n{name} = host={postgres.folder} user=epochal\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
        f"listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 3\n"
    )
    as_user = ["-u", "postgres"] * (os.geteuid() == 0)
    with Process([program, *as_user, settings], {}, tmp_path / "pgbouncer.log") as pooler:
        pooler.wait_for_output("process up")
        with Server(tmp_path, "--db", url := f"postgresql://epochal@127.0.0.1:{port}/{name}") as server:

            def train(number):
                run = Run.start(server.api, "p", config={"n": number}, policy={"last": 1})
                for step in range(8):
                    run.log("loss", [step], [number])
                    run.save(step)
                run.finish()
                return run.curve("loss"), list(run.kept())

            with ThreadPoolExecutor(6) as pool:
                assert list(pool.map(train, range(6))) == [([(s, n) for s in range(8)], [7]) for n in range(6)]
            assert len(ok(server.api.get("/runs", params={"filter": "config.n > 2"}))["items"]) == 3
            worker = Worker(server.api)
            assert worker.submit("p").id == worker.take().id
            assert epochal("backup", tmp_path / "backup", "--data", server.data, "--db", url).returncode == 0
            with psycopg.connect(url) as other:
                assert other.execute("SHOW jit").fetchone() == ("on",)
        pooler.kill()
    assert "Traceback" not in server.output


@contextmanager
def aws(keys):
    """On loopback, answers as an instance's and a container's service of keys do, and as STS."""
    until = f"{datetime.now(timezone.utc) + timedelta(hours=1):%Y-%m-%dT%H:%M:%SZ}"
    given = {**keys, "Expiration": until}
    xml = "".join(f"<{name}>{value}</{name}>" for name, value in given.items())
    call = "AssumeRoleWithWebIdentity"
    answers = {
        "/latest/api/token": "session",
        "/latest/meta-data/iam/security-credentials/": "role",
        "/": f"<R><{call}Result><Credentials>{xml}<SessionToken/></Credentials></{call}Result></R>",
    }

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(answers.get(self.path, json.dumps({**given, "Token": ""})).encode())

        do_GET = do_PUT = do_POST = answer

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as mock:
        threading.Thread(target=mock.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{mock.server_port}"
        mock.shutdown()


@pytest.mark.parametrize("source", ["profile", "instance", "container", "web identity"])
def test_s3_keys_are_found_as_aws_tools_find_them(minio, tmp_path, source):
    key, secret, endpoint = (
        minio.env[f"AWS_{name}"] for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "ENDPOINT_URL")
    )
    (file := tmp_path / "aws").write_text(
        f"[profile team]\naws_access_key_id = {key}\naws_secret_access_key = {secret}\nendpoint_url = {endpoint}\n"
    )
    with aws({"AccessKeyId": key, "SecretAccessKey": secret}) as mock:
        variables = {
            "profile": {"AWS_PROFILE": "team", "AWS_CONFIG_FILE": file},
            "instance": {"AWS_EC2_METADATA_SERVICE_ENDPOINT": mock, "AWS_EC2_METADATA_DISABLED": "false"},
            "container": {"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{mock}/keys"},
            "web identity": {
                "AWS_WEB_IDENTITY_TOKEN_FILE": file,
                "AWS_ROLE_ARN": "arn:aws:iam::123456789012:role/epochal",
                "AWS_ENDPOINT_URL_STS": mock,
            },
        }[source] | ({} if source == "profile" else {"AWS_ENDPOINT_URL_S3": endpoint})
        with Server(tmp_path, *minio.new_store().flags, **variables) as server:
            run = Run.start(server.api, "p")
            run.save(1, files={"model.pt": b"weights"})
            assert run.api.get(f"{run.path}/checkpoints/latest/files/model.pt").content == b"weights"


@pytest.mark.parametrize(("profile", "said"), [(None, "needs keys"), ("absent", "absent")])
def test_having_no_s3_keys_is_explained(tmp_path, monkeypatch, profile, said):
    if profile:
        monkeypatch.setenv("AWS_PROFILE", profile)
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    with pytest.raises(StartupError, match=said):
        open_store(Settings(data=tmp_path, store="s3://epochal"), write=True)


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "data").mkdir()
    mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4g", "tmpfs", disk], capture_output=True)
    require(mounted.returncode == 0, "the right to mount a disk")
    yield disk
    subprocess.run(["umount", disk], check=True)


def fill(disk):
    subprocess.run(["mount", "-o", "remount,size=8m", disk], check=True)
    with suppress(OSError), (disk / "filler").open("ab", buffering=0) as file:
        while file.write(bytes(4096)):
            pass


def test_a_full_disk_can_be_backed_up_and_checked_with_or_without_its_server(small_disk, tmp_path):
    def back_up_and_check():
        fill(small_disk)
        for command in (["backup", tmp_path / "backup"], ["fsck"]):
            done = epochal(*command, "--data", small_disk)
            assert done.returncode == 0, done.stderr

    with Server(tmp_path) as server:
        run = Run.start(server.api, "p")
        run.save(1, files={"model.pt": b"weights"})
        back_up_and_check()
    back_up_and_check()
    with closing(sqlite3.connect(small_disk / "epochal.db")) as database, suppress(sqlite3.OperationalError):
        (small_disk / "filler").unlink()
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    assert not (small_disk / "epochal.db-shm").exists()
    back_up_and_check()
    with Server(tmp_path / "again", "--data", tmp_path / "backup") as server:
        assert server.api.get(f"{run.path}/checkpoints/latest/files/model.pt").content == b"weights"


def test_a_corrupt_page_is_met_with_what_to_do_and_spoils_no_backup(tmp_path):
    with Server(tmp_path) as server:
        run = Run.start(server.api, "p")
        run.log("loss", [1], [1])
        run.finish()
    assert epochal("backup", tmp_path / "backup", "--data", server.data).returncode == 0
    good = (tmp_path / "backup/epochal.db").read_bytes()
    with closing(sqlite3.connect(file := server.data / "epochal.db")) as database:
        (page,) = database.execute("SELECT rootpage FROM sqlite_master WHERE name = 'chunks'").fetchone()
    with file.open("r+b") as damaged:
        damaged.seek((page - 1) * 4096)
        damaged.write(b"\xff" * 4096)

    for command in (["backup", tmp_path / "backup"], ["fsck", "--repair"]):
        done = epochal(*command, "--data", server.data)
        assert (done.returncode, "backup" in done.stderr) == (1, True), done
    assert (tmp_path / "backup/epochal.db").read_bytes() == good
    with server:
        refused(server.api.get(f"{run.path}/scalars", params={"name": "loss"}), 503, "file is damaged")
