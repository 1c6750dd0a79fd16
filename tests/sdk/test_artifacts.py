"""Logging, using and downloading artifacts from a script."""

import io
import multiprocessing
import os
import random
import re
import shutil
import zipfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

import epochal
from epochal._artifacts import gathering, logged
from epochal.protocol import limits
from tests.support.ports import free_port
from tests.support.proxy import Fault, always, chaos, once
from tests.support.rest import declare_artifact, ok
from tests.support.waiting import wait_for

FILES = {"a.txt": b"one", "empty": b"", "deep/er/b.bin": b"two", "deep/same": b"one"}


def write(folder, files):
    for path, data in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)
    return folder


def read(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def large(seed):
    return random.Random(seed).randbytes(3 * limits.MIB)


def spooled_bytes(tmp_path):
    packs = (path.stat() for path in (tmp_path / "home/spool").glob("*/*/artifacts/*/files/*"))
    return sum({status.st_ino: status.st_size for status in packs}.values())


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_version_is_made_only_by_a_change_and_outlives_its_run(start, client, project, proxy, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FILES_A_PART", 3)
    data = write(tmp_path / "data", FILES)
    with start() as run:
        run.log_artifact("data", data, type="dataset", metadata={"rows": 2, "api_key": "hunter2hunter2"})
        first = run.use_artifact("data")
        assert (first.version, first.type, first.run, first.metadata["rows"]) == (0, "dataset", run.id, 2)
        assert "hunter2" not in str(first.metadata)
        assert run.log_artifact("data", data, aliases=["latest", "clean"]).wait() == first
        (data / "empty").unlink()
        run.log_artifact("data", data)
        (data / "empty").touch()
        run.log_artifact("data", data)
        shutil.rmtree(data)
        assert [run.use_artifact(f"data:{which}").version for which in ("latest", "clean", "v1")] == [2, 0, 1]
        with pytest.raises(epochal.UsageError, match="has the type"):
            run.use_artifact("data", type="model")
        with pytest.raises(epochal.NotFoundError, match="Did you mean 'data'"):
            run.use_artifact("date")
    client.delete_run(run.id, purge=True)
    assert [version.version for version in client.artifacts(project, "data")] == [2, 1, 0]
    assert read(first.download()) == FILES
    proxy.requests.clear()
    second = epochal.Client().artifact(project, "data:v1")
    assert read(second.download()) == {path: data for path, data in FILES.items() if path != "empty"}
    assert read(first.download()) == FILES
    assert proxy.total(proxy.requests, "/blobs") == 0, "the first is there, and has all that the second needs"
    assert read(first.download(tmp_path / "some", paths=["deep/er/"])) == {"deep/er/b.bin": b"two"}


@pytest.mark.exhaustive
def test_the_executable_bit_is_part_of_a_version(start, server, project, tmp_path):
    data = write(tmp_path / "data", {"run.sh": b"true", "notes": b"true"})
    with start() as run:
        run.log_artifact("tools", data).wait().download(tmp_path / "out")
        (data / "run.sh").chmod(0o755)
        version = run.log_artifact("tools", data).wait()
    for folder in (version.download(), version.download(tmp_path / "out")):
        assert [path.name for path in folder.iterdir() if os.access(path, os.X_OK)] == ["run.sh"]
    archive = zipfile.ZipFile(
        io.BytesIO(server.api.get(f"/projects/{project}/artifacts/tools/versions/v1/archive").content)
    )
    assert [entry.external_attr >> 16 & 0o777 for entry in archive.infolist()] == [0o644, 0o755]


def test_only_what_has_changed_is_copied_and_sent(start, client, project, proxy, tmp_path):
    files = {f"{number}.bin": large(number) for number in range(3)}
    data = write(tmp_path / "data", files)
    with start() as run:
        first = run.log_artifact("data", data).wait()
        proxy.rule = always(Fault.DROP_REQUEST, "PUT")
        write(data, changed := {"1.bin": b"new"})
        second = run.log_artifact("data", data)
        assert spooled_bytes(tmp_path) == 3
        shutil.rmtree(data)
        first.delete(purge=True)
        proxy.sent.clear()
        proxy.rule = once(Fault.DROP_REPLY, "POST", "commit")
        assert second.wait().version == 1
        assert proxy.total(proxy.sent, "/blobs") < 100
    assert [read(version.download()) for version in client.artifacts(project, "data")] == [files | changed]


@pytest.mark.exhaustive
def test_offline_versions_share_their_copies_and_arrive_in_order(start, client, project, sync, tmp_path, monkeypatch):
    monkeypatch.setenv("EPOCHAL_MODE", "offline")
    data = write(tmp_path / "data", files := {"big": large(0), "note": b"first"})
    with start() as run:
        run.log_artifact("data", data, aliases="old")
        run.log_artifact("data", write(data, {"note": b"second"}))
        shutil.rmtree(data)
        assert spooled_bytes(tmp_path) == len(files["big"]) + len("first") + len("second")
        assert read(run.use_artifact("data:old").download()) == files
        assert run.use_artifact("data").version is None
        with pytest.raises(epochal.UsageError, match="is offline"):
            run.use_artifact("other")
    sync()
    notes = [(version.download() / "note").read_bytes() for version in client.artifacts(project, "data")]
    assert notes == [b"second", b"first"]

    monkeypatch.setenv("EPOCHAL_MODE", "disabled")
    with start() as run:
        assert read(run.use_artifact("data:old").download(tmp_path / "disabled")) == files
        assert read(run.log_artifact("more", tmp_path / "disabled").wait().download()) == files
    assert [artifact.name for artifact in client.artifacts(project)] == ["data"]


def test_a_resumed_run_keeps_its_version_until_that_moves_again(start, client, project, server, tmp_path):
    def publish(text):
        return client.log_artifact(project, "data", write(tmp_path / "data", {"a": text})).version

    publish(b"0")
    with start() as run:
        assert run.use_artifact("data").version == 0
        with pytest.raises(epochal.ConflictError, match="needs data:v0"):
            client.artifact(project, "data").delete()
    publish(b"1")
    with start() as run:
        assert [run.use_artifact("data:latest").version for _ in range(2)] == [0, 0]
        assert publish(b"2") == run.use_artifact("data").version == 2
        own = run.log_artifact("data", write(tmp_path / "own", {"a": b"own"})).wait()
        publish(b"4")
        assert run.use_artifact("data") == own

        # Another process of the run is logging it.
        log = declare_artifact(server.api, project, "model", {"a": b"a"}, run=run.id, attempt=run.attempt)
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(run.use_artifact, "model")
            with pytest.raises(TimeoutError):
                waiting.result(0.2)
            ok(server.api.post(f"{log}/commit"))
            assert waiting.result().version == 0


def test_a_folder_gives_its_data_and_neither_keys_nor_links(start, tmp_path, caplog):
    outside = write(tmp_path / "outside", {"real.bin": b"real", "id_rsa": b"key"})
    data = write(tmp_path / "data", {"a": b"a", ".env": b"KEY=1", "tls/server.key": b"key", ".git/HEAD": b"x"})
    links = {"file": outside / "real.bin", "folder": outside, "loop": data, "gone": "none", "self": "self"}
    for name, target in (links | {"sly": outside / "id_rsa"}).items():
        (data / name).symlink_to(target)
    with start() as run:
        version = run.log_artifact("data", {"": data, "named/.env": data / ".env"}).wait()
    expected = {"a": b"a", "file": b"real", "folder/real.bin": b"real", "named/.env": b"KEY=1"}
    assert all(word in caplog.text for word in ("'.env'", "'gone'", "'loop'"))

    target = tmp_path / "target"
    target.mkdir()
    (target / "a").symlink_to(outside / "real.bin")
    (target / "named").symlink_to(outside)
    with pytest.raises(epochal.UsageError, match="is a link"):
        version.download(target)
    (target / "named").unlink()
    with ThreadPoolExecutor() as pool:
        assert [read(folder) for folder in list(pool.map(version.download, [target] * 3))] == [expected] * 3
    assert read(outside) == {"real.bin": b"real", "id_rsa": b"key"}


def test_a_bad_artifact_is_dropped_by_name_and_the_run_goes_on(start, client, project, tmp_path, monkeypatch):
    data = write(tmp_path / "data", {"a": b"a"})
    (tmp_path / "bare").mkdir()
    cases = [
        ("a/b", data, {}, "cannot name an artifact"),
        ("x", tmp_path / "none", {}, "No such file"),
        ("x", tmp_path / "bare", {}, "no files"),
        ("x", {"../a": data}, {}, "could leave its folder"),
        ("x", {"a": data / "a", "a/b": data / "a"}, {}, "both a file and a folder"),
        ("x", None, {}, "Give a file"),
        ("x", data, {"aliases": ["v1"]}, "cannot be an alias"),
    ]
    with start() as run:
        for name, path, options, words in cases:
            with pytest.raises(epochal.UsageError, match=words):
                run.log_artifact(name, path, **options).wait()

        def gather_and_change(*arguments, gather=gathering.gather):
            contents = gather(*arguments)
            write(data, {"a": b"b"})
            return contents

        with monkeypatch.context() as patch:
            patch.setattr(gathering, "gather", gather_and_change)
            changed = run.log_artifact("x", data)
        with pytest.raises(epochal.UsageError, match="changed while"):
            changed.wait()
        run.log_artifact("x", data)
        assert run.use_artifact("x").version == 0
    assert (client.run(run.id).status, client.run(run.id).details()["dropped"]) == ("finished", len(cases) + 1)


@pytest.mark.exhaustive
def test_without_room_for_a_copy_it_is_sent_before_the_call_returns(start, client, project, tmp_path, monkeypatch):
    monkeypatch.setattr(logged, "free_bytes", lambda _: 0)
    monkeypatch.setattr(logged, "_FEW_BYTES", 0)
    with start() as run:
        run.log_artifact("data", write(tmp_path / "data", FILES))
        shutil.rmtree(tmp_path / "data")
        assert read(client.artifact(project, "data").download()) == FILES


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(3))
def test_faults_and_an_outage_neither_lose_nor_repeat_a_version(start, client, project, proxy, tmp_path, seed):
    proxy.down = True
    with start() as run:
        for number in range(6):
            run.log_artifact("data", write(tmp_path / "data", {"n": b"%d" % number, "big": large(1) + large(2)}))
            if number == 1:
                proxy.down, proxy.rule = False, chaos(seed, 0.3)
        assert run.use_artifact("data").version == 5
        proxy.rule = None
    assert [(v.download() / "n").read_text() for v in client.artifacts(project, "data")] == list("543210")


@pytest.mark.exhaustive
def test_a_pools_worker_and_a_side_writer_log_too(start, tmp_path):
    with start() as run:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(
                exec, "run.log_artifact('shard', data)", {"run": run, "data": write(tmp_path / "d", FILES)}
            ).result()
        assert read(run.use_artifact("shard").download()) == FILES
        with epochal.attach(run.id) as side:
            side.log_artifact("shard", tmp_path / "d/a.txt")
            assert [file["path"] for file in side.use_artifact("shard").files] == ["a.txt"]


RANKS = """
import pathlib
run = start()
for number in range(2):
    if run.rank == 0:
        time.sleep(0.5)
        pathlib.Path("data").mkdir(exist_ok=True)
        pathlib.Path("data/n").write_text(str(number))
        pathlib.Path("data/big").write_bytes(os.urandom(40 * 2**20))
    run.log_artifact("data", "data")
    folder = run.use_artifact("data").download()
    print("got", (folder / "n").read_text(), sorted(os.listdir(folder)))
run.finish()
"""


@pytest.mark.exhaustive
def test_every_rank_gets_what_rank_0_has_just_logged(script):
    world = {"WORLD_SIZE": 3, "LOCAL_WORLD_SIZE": 3, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    for rank in [script(RANKS, RANK=rank, LOCAL_RANK=rank, **world) for rank in range(3)]:
        assert rank.wait() == 0, rank.output
        assert re.findall("got (.*)", rank.output) == ["0 ['big', 'n']", "1 ['big', 'n']"]


AFTER_A_BARRIER = """
run = start()
if run.rank == 0:
    run.log_artifact("data", "data")
    open("logged", "w").close()
pause("logged")
print("asking", flush=True)
print("got", run.use_artifact("data").version)
run.finish()
"""


@pytest.mark.exhaustive
def test_a_rank_waits_for_what_rank_0_alone_has_logged_in_an_outage(script, client, project, proxy, tmp_path):
    client.log_artifact(project, "data", write(tmp_path / "data", {"a": b"old"}))
    write(tmp_path / "data", {"a": b"new"})
    proxy.rule = always(Fault.DROP_REQUEST, "POST", "artifact-logs")
    world = {"WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    ranks = [script(AFTER_A_BARRIER, RANK=rank, LOCAL_RANK=rank, **world) for rank in range(2)]
    wait_for(lambda: "asking" in ranks[1].output, "rank 1 to ask")
    refused_so_far = proxy.total(proxy.requests, "artifact-logs")
    wait_for(lambda: proxy.total(proxy.requests, "artifact-logs") > refused_so_far + 1, "rank 0 to try again")
    proxy.rule = None
    for rank in ranks:
        assert rank.wait() == 0, rank.output
        assert re.findall("got (.*)", rank.output) == ["1"]
