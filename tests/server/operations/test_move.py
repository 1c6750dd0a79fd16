import subprocess

import psycopg
import pytest

from epochal_server.errors import StartupError
from epochal_server.operations.installation import open_existing
from epochal_server.operations.move import move
from epochal_server.settings import Settings
from tests.support import minio as s3
from tests.support.histograms import send
from tests.support.processes import EPOCHAL, Server, clean_environment
from tests.support.rest import Run, Worker, ok, on_disk, sha256
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


class Crash(Exception):
    pass


def crash(*_):
    raise Crash


def contents(folder):
    return {path: sha256(path.read_bytes()) for path in folder.rglob("*") if path.is_file()}


def test_a_move_survives_crashes_refuses_mistakes_and_serves_the_same(postgres, minio, tmp_path, monkeypatch):
    database, store = postgres.new_database(), minio.new_store()
    for name, value in store.env.items():
        monkeypatch.setenv(name, value)
    source = Server(tmp_path / "source")

    def try_move(to_db=database, to_store=store.url, progress=lambda *_: None):
        installation = open_existing(Settings(data=source.data))
        try:
            return move(installation, to_db, to_store, progress)
        finally:
            installation.db.engine.dispose()

    with source:
        run = Run.start(source.api, "δ", config={"lr": 1e-3, "odd": [None, True, 2**60, "é"]})
        run.log("odd", range(5), [1.5, "NaN", "-Infinity", -0.0, 5e-324])
        send(run, "h", {1: [1, 2], 2: [float("nan")], 3: [-1.7e308, 1.7e308]})
        heat_map = ok(source.api.get(f"{run.path}/heat-map?name=h"))
        run.flush()
        for step in range(6):
            run.save(step, {"x": step})
        run.finish()
        job = Worker(source.api).submit("δ", secrets={"KEY": "value"})
        ok(source.api.post("/auth/links"))
        before = run.view(), run.checkpoints(), run.scalars("odd")
        with pytest.raises(StartupError, match="Stop it first"):
            try_move()
    untouched = contents(source.data)

    (blob,) = on_disk(source, run.weights(3))
    blob.write_bytes(b"rot")
    with pytest.raises(StartupError, match=blob.name):
        try_move()
    blob.write_bytes(run.weights(3))
    with pytest.raises(Crash):
        try_move(progress=crash)
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr("epochal_server.db.copying.advance_sequences", crash)
        try_move()
    s3.files(s3.connect(store.url, store.env))[-1].write_bytes(b"rot")

    command = [*EPOCHAL, "move", "--data", source.data, "--to-db", database, "--to-store", store.url]
    done = subprocess.run(command, env=clean_environment(**store.env), capture_output=True, text=True)
    assert (done.returncode, "6 blobs" in done.stdout, "1 new" in done.stdout) == (0, True, True), done
    assert try_move().copied == 0
    assert contents(source.data) == untouched

    with psycopg.connect(database, autocommit=True) as connection:
        connection.execute("UPDATE projects SET created = created + 1")
        with pytest.raises(StartupError, match="--to-db is not empty"):
            try_move()

    with Server(tmp_path / "target", "--db", database, *store.flags, **store.env) as target:
        run.api = job.api = target.api
        assert (run.view(), run.checkpoints(), run.scalars("odd")) == before
        assert [run.download(f"step:{step}").content for step in range(6)] == list(map(run.weights, range(6)))
        assert ok(target.api.get(f"{run.fork().path}/heat-map?name=h")) == heat_map
        assert job.view()["status"] == "queued"
        for new in (run.fork().reopen(), Run.start(target.api, "another")):
            new.log("loss", [9], [1])
            assert new.save(9)["state"] == "kept"
    forgetful = [*EPOCHAL, "fsck", "--repair", "--data", source.data, *store.flags]
    refusal = subprocess.run(forgetful, env=clean_environment(**store.env), capture_output=True, text=True)
    assert (refusal.returncode, "Pass --db" in refusal.stderr) == (1, True), refusal
    with pytest.raises(StartupError, match=f"{store.url} is not empty"):
        try_move(to_db=postgres.new_database())


@pytest.mark.parametrize("pair", ["SQLite and S3", "PostgreSQL and a folder"])
def test_the_crossed_pairs_save_prune_and_download(pair, postgres, minio, tmp_path):
    store = minio.new_store()
    flags = store.flags if "S3" in pair else ["--db", postgres.new_database()]
    with Server(tmp_path, *flags, **store.env) as server:
        run = Run.start(server.api, "p", policy={"last": 1})
        run.save(1)
        run.save(2)
        assert run.download("latest", range="bytes=2-").content == run.weights(2)[2:]
        wait_for(lambda: [file.name[:64] for file in server.blob_files()] == [sha256(run.weights(2))])
