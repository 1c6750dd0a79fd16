"""What each release stored opens whole in this one."""

import io
import json
import shutil
import sqlite3
import subprocess
import tarfile
import time
from contextlib import closing, contextmanager
from types import SimpleNamespace

import psycopg
import pytest
from alembic import command

import epochal
from epochal import _home
from epochal_server.alerts import watcher
from epochal_server.db import Database
from epochal_server.errors import StartupError
from epochal_server.lifecycle import expiry
from epochal_server.models import Fact, Run, Webhook
from epochal_server.operations import keys, plain_secrets
from epochal_server.operations.installation import open_installation
from epochal_server.operations.migrate import alembic_config, migrate
from epochal_server.search import facts
from epochal_server.settings import Settings
from tests.release.records import RECORDS, STORED, releases
from tests.release.stored import archive, checks, training
from tests.support import rest, users
from tests.support.dumps import dump
from tests.support.processes import EPOCHAL, Server, Worker, clean_environment
from tests.support.receiver import Receiver
from tests.support.rest import ok, refused
from tests.support.waiting import wait_for

pytestmark = pytest.mark.parametrize("release", releases())

# However old the data is, the trash keeps it, no lease ends, and the alerts' history stays.
TIMELESS = {"EPOCHAL_TRASH_SECONDS": 1e10, "EPOCHAL_LEASE_SECONDS": 3600, "EPOCHAL_ALERT_SECONDS": 3600}
_SECRET = "not-a-real-key"


class Stored:
    def __init__(self, release, folder, receiver):
        archive.unpack(RECORDS / release / STORED, folder)
        self.folder, self.receiver = folder, receiver
        self.expected = json.loads((folder / "expected.json").read_text())
        for name in ("data", "backup"):  # The port that it was recorded with may be anyone's by now.
            with closing(sqlite3.connect(folder / name / "epochal.db")) as database, database:
                database.execute("UPDATE webhooks SET url = ?", [receiver.url])

    @contextmanager
    def served(self, *flags):
        self.server = Server(
            self.folder, *flags, **TIMELESS, EPOCHAL_HOME=self.folder / "admin", EPOCHAL_ADMIN_TOKEN=""
        )
        self.server.token = self.expected["admin_token"]
        with self.server, epochal.Client(self.server.url, self.server.token) as self.client:
            self.api = self.server.api
            yield

    def command(self, *arguments, **env):
        env = clean_environment(EPOCHAL_HOME=self.folder / "home", **env)
        done = subprocess.run([*EPOCHAL, *map(str, arguments)], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def scatter_secrets(self):
        """Into the other places where that release kept them, and into pages that it has freed."""
        with closing(sqlite3.connect(self.folder / "data/epochal.db")) as database, database:
            database.execute("PRAGMA secure_delete = OFF")
            ((pk, config),) = database.execute("SELECT pk, config FROM runs WHERE id = 'by-rest'")
            told = json.dumps(json.loads(config) | {"password": _SECRET})
            database.execute("UPDATE runs SET config = ?1, overrides = ?1 WHERE pk = ?2", [told, pk])
            database.execute("INSERT INTO facts (key, run_pk, kind, text) VALUES (7, ?, 1, ?)", [pk, _SECRET])
            line = json.dumps(["train", "--token", _SECRET])
            database.execute("UPDATE attempts SET environment = json_set(environment, '$.command', json(?))", [line])
            database.execute("CREATE TABLE purged AS SELECT ?", [_SECRET * 50_000])
            database.execute("DROP TABLE purged")

    def check_sealed(self):
        held = dump(self.server)
        assert not [s for s in (_SECRET, self.expected["webhook"]["secret"], self.receiver.url) if s.encode() in held]
        assert ok(self.api.get("/runs/by-rest"))["config"]["password"] == "***"
        assert "epochal key export" in str(ok(self.api.get("/auth/me"))["warnings"])

    def check_runs(self, entries):
        for entry in entries.values():
            checks.run(self.api, self.client, entry, self.expected["ended"], self.folder / "downloads")
        shutil.rmtree(self.folder / "downloads", ignore_errors=True)

    def check_whole(self):
        assert sorted(run.id for run in self.client.runs()) == sorted(self.expected["runs"])
        self.check_runs(self.expected["runs"])
        (fork,) = (run for run in self.client.runs() if run.name == "slower")
        assert [use["item"]["id"] for use in fork.lineage()["inputs"]] == [fork.details()["forked_from"]["checkpoint"]]
        for path, reply in self.expected["replies"].items():
            checks.reply(self.api, self.server.url + path, reply)
        for token, identity in self.expected["tokens"]["valid"].items():
            with self.server.http(token) as api:
                checks.reply(api, "/auth/me", identity)
        is_later = time.time() > self.expected["ended"]  # This machine's clock may be behind the one that recorded.
        for token in self.expected["tokens"]["revoked"] + self.expected["tokens"]["expired"] * is_later:
            with self.server.http(token) as api:
                refused(api.get("/auth/me"), 401)
        for path in self.expected["undelete"]:
            ok(self.api.post(path))
        self.check_runs(self.expected["trash"])

    def check_work_goes_on(self):
        self._check_queues()
        self._check_upload()
        self.command("sync", "--url", self.server.url, EPOCHAL_TOKEN=self.server.token)
        self.check_runs(self.expected["spooled"])
        assert not list(self.folder.glob("home/spool/*/*"))
        webhook = self.expected["webhook"]
        assert {one["state"] for one in ok(self.api.get(f"/webhooks/{webhook['id']}/deliveries"))["items"]} == {
            "delivered"
        }
        assert ok(self.api.post(f"/webhooks/{webhook['id']}/test"))["error"] is None
        assert self.receiver.received[-1].is_signed_by(webhook["secret"])

    def check_worker_reports(self):
        # A Python that cannot run has no recipes, which spares the worker from loading torch.
        with Worker(self.server, self.folder / "worker", "--python", "false"):
            for id in self.expected["unreported"]:
                self.client.run(id).wait(60)
        self.check_runs(self.expected["unreported"])

    def _check_queues(self):
        for queue, jobs in self.expected["queues"].items():
            worker = rest.Worker(self.api, queue, gpus=1)
            for job in jobs:  # A sweep makes its next trial from its stored spec.
                given = wait_for(lambda worker=worker: worker.claim(free_gpus=1), f"a job in {queue}")
                run = rest.Run(self.api, given["run"])
                with tarfile.open(fileobj=io.BytesIO(self.api.get(f"{run.path}/code").content)) as packed:
                    code = {entry.name: packed.extractfile(entry).read().decode() for entry in packed}
                assert {"config": given["run"]["config"], "secrets": given["secrets"], "code": code} == job
                run.log("score", [1], [0.5])
                run.finish()

    def _check_upload(self):
        half = self.expected["half_uploaded"]
        run, piece = rest.Run(self.api, ok(self.api.get(f"/runs/{half['run']}"))), half["rest"].encode()
        rest.upload(self.api, run.project, [rest.sha256(piece)], [piece])
        ok(run.commit(half["id"]))
        assert run.download("latest").text == half["whole"]


@pytest.fixture
def stored(release, tmp_path):
    with Receiver() as receiver:
        yield Stored(release, tmp_path / "stored", receiver)


def check_restores(entry):
    state, (*_, newest) = training.new_state(), entry["kept"].values()
    with epochal.init(project=entry["fields"]["project"], id=entry["fields"]["id"], resume="must") as run:
        assert run.restore(state).step == newest["fields"]["step"]
        assert training.values(state) == newest["state"]


def test_the_data_folder_opens_and_work_goes_on(stored, monkeypatch):
    stored.scatter_secrets()
    with stored.served():
        stored.check_sealed()
        stored.check_whole()
        stored.check_worker_reports()
        stored.check_work_goes_on()
        monkeypatch.setenv("EPOCHAL_URL", stored.server.url)
        monkeypatch.setenv("EPOCHAL_TOKEN", stored.server.token)
        for id in stored.expected["restorable"]:
            check_restores(stored.expected["runs"][id])
        assert "no problems" in stored.command("fsck", "--data", stored.server.data)


@pytest.mark.exhaustive
def test_a_worker_that_changes_to_another_user_for_jobs_reports_what_its_folder_holds(stored):
    with stored.served(), users.open_folder() as top:
        folder = shutil.copytree(stored.folder / "worker", top / "worker")
        with users.UsersWorker(
            top, [], folder, stored.server, "--run-as", users.RUN_AS, EPOCHAL_TOKEN=stored.server.token
        ):
            for id in stored.expected["unreported"]:
                stored.client.run(id).wait(60)
        stored.check_runs(stored.expected["unreported"])


def test_the_client_home_opens_with_no_server(stored, monkeypatch):
    monkeypatch.setenv("EPOCHAL_HOME", str(stored.folder / "home"))
    url = _home.resolve_url()
    assert {"url": url, "token": _home.resolve_token(url)} == stored.expected["login"]
    monkeypatch.setenv("EPOCHAL_MODE", "offline")
    for id in stored.expected["restorable_offline"]:
        check_restores(stored.expected["spooled"][id])


def test_the_backup_opens_and_moves_to_postgres(stored, postgres):
    data = stored.folder / "data"
    shutil.rmtree(data)
    (stored.folder / "backup").rename(data)
    with stored.served():
        stored.check_whole()
    target = ["--to-db", postgres.new_database(), "--to-store", stored.folder / "moved"]
    assert "Moved and verified" in stored.command("move", "--data", data, *target)


def test_the_same_rows_in_postgres_are_migrated_there(stored, postgres):
    url = postgres.new_database()
    stored.scatter_secrets()
    load_unmigrated(stored.folder / "data/epochal.db", url)
    (stored.folder / "data/epochal.db").unlink()
    with pytest.raises(StartupError, match="EPOCHAL_SECRET_KEY"):  # A key would not outlast a container's folder.
        open_installation(Settings(data=stored.folder / "fresh", db=url))
    lasting = Settings(data=stored.folder / "fresh", data_lasts=True, db=url, store=str(stored.folder / "data/blobs"))
    open_installation(lasting).db.engine.dispose()
    (stored.folder / "fresh/secret-key").rename(stored.folder / "data/secret-key")
    with stored.served("--db", url):
        stored.check_sealed()
        stored.check_whole()
        stored.check_work_goes_on()


def test_a_run_that_logs_through_the_upgrade_is_neither_stalled_nor_given_up(stored):
    with closing(sqlite3.connect(stored.folder / "data/epochal.db")) as database, database:
        if database.execute("SELECT version_num FROM alembic_version").fetchone() != ("0001",):
            pytest.skip("Later releases store when a run last logged.")
        ((pk,),) = database.execute("SELECT pk FROM runs WHERE id = 'by-rest'")
        logged = int(time.time()) - 5
        assert database.execute("UPDATE series SET last_time = ? WHERE run_pk = ?", [logged * 10**6, pk]).rowcount
        # As MLflow's client leaves it, a day after its start.
        unleased = "UPDATE attempts SET lease_expires = NULL, started = ?1, last_seen = ?1 WHERE run_pk = ?2"
        database.execute(unleased, [logged - 86400, pk])
        database.execute("UPDATE runs SET config = json_set(config, '$.missing', 'NaN') WHERE pk = ?", [pk])
        every = ["run.ended", "run.lost", "run.stalled", "run.nonfinite", "run.best", "store.low"]
        database.execute("UPDATE webhooks SET events = ?, project = NULL, stall_seconds = 1800", [json.dumps(every)])
    db = Database(f"sqlite:///{stored.folder}/data/epochal.db")
    migrate(db)
    expiry.give_up_silent(db, 1800)
    with db.read() as session:
        assert session.get_one(Run, pk).status == "running"
        assert pk not in [run.pk for run, *_ in watcher._stalled(session)]
        assert session.get_one(Fact, (facts.nan_key("missing"), pk)).text == "NaN"
        assert session.query(Webhook).one().events == [*every, "run.alert"]
    db.engine.dispose()


def load_unmigrated(path, url):
    """As if that release had run on PostgreSQL. `epochal move` takes only rows that SQLite has migrated already."""
    with closing(sqlite3.connect(path)) as source:
        database, config = Database(url), alembic_config()
        with database.write() as session:
            config.attributes["connection"] = session.connection()
            command.upgrade(config, source.execute("SELECT version_num FROM alembic_version").fetchone()[0])
        database.engine.dispose()
        with psycopg.connect(url) as target:
            target.execute("SET session_replication_role = replica")  # So that tables can come in any order.
            tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'public' AND tablename != 'alembic_version'"
            for (table,) in target.execute(tables).fetchall():
                rows = source.execute(f'SELECT * FROM "{table}"')
                columns = ", ".join(f'"{column[0]}"' for column in rows.description)
                with target.cursor().copy(f'COPY "{table}" ({columns}) FROM STDIN') as copy:
                    for row in rows:
                        copy.write_row(row)
            counted = "SELECT table_name, column_name FROM information_schema.columns WHERE column_default ~ '^nextval'"
            for table, column in target.execute(counted).fetchall():
                advance = f'SELECT setval(pg_get_serial_sequence(%s, %s), max("{column}")) FROM "{table}"'
                target.execute(advance, [table, column])


@pytest.mark.exhaustive
def test_plain_secrets_go_at_a_later_start_if_the_first_is_cut_off_or_lacks_room(stored, monkeypatch):
    stored.scatter_secrets()
    settings = Settings(data=stored.folder / "data")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(plain_secrets, "_forget_digests", lambda _: 1 / 0)
        open_installation(settings)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
        db = open_installation(settings).db
    assert "plain text" in "".join(keys.status(db).problems)
    db.engine.dispose()
    with stored.served():
        stored.check_sealed()
        stored.check_work_goes_on()
        stored.command("key", "export", "--data", stored.server.data)
        wait_for(lambda: not ok(stored.api.get("/auth/me"))["warnings"], "the reminder to go")


@pytest.mark.exhaustive
def test_what_the_upgrade_masks_still_reaches_its_owners_script(stored, monkeypatch):
    id = stored.expected["restorable"][0]
    project, given = stored.expected["runs"][id]["fields"]["project"], {"task": {"secret": "a watermark", "bits": 8}}
    command = ["train", "--token", "[CLS]"]
    with closing(sqlite3.connect(stored.folder / "data/epochal.db")) as database, database:
        database.execute("UPDATE runs SET config = json_patch(config, ?) WHERE id = ?", [json.dumps(given), id])
        line = json.dumps(command)
        database.execute("UPDATE attempts SET environment = json_set(environment, '$.command', json(?))", [line])
        ((owner,),) = database.execute("SELECT owner FROM runs WHERE id = ?", [id])
    with stored.served():
        assert stored.client.run(id).config["task"] == {"secret": "***", "bits": 8}
        originals = json.loads(stored.command("key", "unmask", id, "--data", stored.server.data))
        assert originals["config"] == {"task": {"secret": "a watermark"}}
        assert originals["attempt 1"] == {"command": command}

        monkeypatch.setenv("EPOCHAL_URL", stored.server.url)
        for user, secret in ((owner, "a watermark"), ("other", "***")):
            monkeypatch.setenv("EPOCHAL_TOKEN", token := rest.new_token(stored.api, user, "admin"))
            with epochal.Client(stored.server.url, token) as client:
                fork = client.run(id).fork("latest")
            for one in (fork.id, id):
                with epochal.init(project=project, id=one, resume="must") as run:
                    assert run.config["task"] == {"secret": secret, "bits": 8}
                assert stored.client.run(one).config["task"]["secret"] == "***"
        assert b"a watermark" not in dump(stored.server)
