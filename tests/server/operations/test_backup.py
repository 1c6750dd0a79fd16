import shutil
import subprocess
import threading

import pytest

from epochal_server.blobs import collector
from epochal_server.operations.installation import open_existing
from epochal_server.settings import Settings
from tests.support.histograms import send
from tests.support.processes import EPOCHAL, Server, clean_environment
from tests.support.rest import Run, on_disk


@pytest.fixture
def live(new_server):
    with new_server() as server:
        yield server


def admin(server, *arguments):
    """Run a command with the flags that the server was started with."""
    flags = server.command[server.command.index("--data") : -2]
    return epochal(*arguments, *flags, env=server.env)


def epochal(*arguments, env=None):
    env = env or clean_environment()
    return subprocess.run([*EPOCHAL, *map(str, arguments)], env=env, capture_output=True, text=True)


def test_a_backup_taken_while_a_run_saves_and_prunes_serves_whole(live, tmp_path):
    run = Run.start(live.api, "p", config={"lr": 0.1}, policy={"last": 1, "best": [{"metric": "x", "mode": "max"}]})
    run.log("odd", [1, 2, 3], [1.5, "NaN", "-Infinity"])
    send(run, "h", {1: [1, 2], 2: [float("nan")]})
    histograms = live.api.get(f"{run.path}/histograms?name=h").json()["items"]
    run.save(0, {"x": 1e9})
    assert admin(live, "backup", tmp_path / "backup").returncode == 0
    run.save(1, {"x": 0})
    purged = Run.start(live.api, "p")
    purged.log_artifact("data", {"a": b"0"})
    purged.finish()
    assert live.api.delete(purged.path, params={"purge": True}).is_success
    done = threading.Event()

    def train():
        for step in range(2, 100_000):
            run.save(step, {"x": 0})
            if done.is_set():
                return

    trainer = threading.Thread(target=train)
    trainer.start()
    try:
        second = admin(live, "backup", tmp_path / "backup")
    finally:
        done.set()
        trainer.join()
    assert second.returncode == 0, second.stderr

    shutil.copytree(tmp_path / "backup", tmp_path / "restored" / "data")
    with Server(tmp_path / "restored") as restored:
        again = Run(restored.api, run.view())
        best, last = again.checkpoints()
        assert (best["step"], again.view()["config"]) == (0, {"lr": 0.1})
        assert last["step"] >= 1
        # A new run that took the purged one's key would inherit its lineage.
        assert restored.api.get(f"{Run.start(restored.api, 'p').path}/lineage").json()["outputs"] == []
        assert [again.download(c["id"]).content for c in (best, last)] == [run.weights(0), run.weights(last["step"])]
        assert again.curve("odd") == [(1, 1.5), (2, "NaN"), (3, "-Infinity")]
        assert restored.api.get(f"{run.path}/histograms?name=h").json()["items"] == histograms
        assert again.reopen().restore().save(10**6)["state"] == "kept"
        assert admin(restored, "fsck").returncode == 0
        refusal = admin(live, "backup", restored.data)
        assert (refusal.returncode, "earlier backup" in refusal.stderr) == (1, True)


def test_pruned_bytes_stay_while_a_backup_holds_the_collector(tmp_path):
    with Server(tmp_path) as server:
        installation = open_existing(Settings(data=server.data))
        run = Run.start(server.api, "p", policy={"last": 1})
        run.save(1)
        with collector.paused(installation.db):
            run.save(2)
            collector.collect(installation.db, installation.store)
            assert on_disk(server, run.weights(1))
        collector.collect(installation.db, installation.store)
        installation.db.engine.dispose()
        assert not on_disk(server, run.weights(1))


def test_fsck_names_damage_and_strays_and_takes_back_a_mended_blob(live, tmp_path):
    run = Run.start(live.api, "p")
    run.log("loss", range(10), range(10))
    checkpoint = run.save(1)
    assert (sound := admin(live, "fsck")).returncode == 0 and "10 points" in sound.stdout

    (blob,) = on_disk(live, run.weights(1))
    blob.write_bytes(b"rot")
    stray, foreign = blob.with_name(f"{blob.name[:-8]}0badf00d"), blob.with_name("model.pt")
    for file in (stray, foreign):
        file.write_bytes(b"")
    assert "1 blobs are damaged" in admin(live, "backup", tmp_path / "backup").stderr
    found = admin(live, "fsck")
    assert found.returncode == 1
    assert all(word in found.stdout for word in (blob.name, checkpoint["id"], "0badf00d. --repair"))
    assert stray.exists()

    blob.write_bytes(run.weights(1))
    assert admin(live, "fsck", "--repair").returncode == 0
    assert not stray.exists() and foreign.exists()
    assert run.download("latest").content == run.weights(1)


def test_a_wrong_folder_and_an_unfinished_backup_are_refused_in_one_line(tmp_path):
    wrong = epochal("fsck", "--data", tmp_path / "typo")
    assert (wrong.returncode, wrong.stderr.count("\n"), "typo" in wrong.stderr) == (1, 1, True)
    assert not (tmp_path / "typo").exists()

    (tmp_path / "backup.json").write_text('{"version": 1}')
    assert "never finished" in epochal("serve", "--port", 0, "--data", tmp_path).stderr


def test_a_backup_keeps_what_the_store_has_lost_and_repairs_it(live, tmp_path):
    run = Run.start(live.api, "p")
    run.save(1)
    assert admin(live, "backup", tmp_path / "backup").returncode == 0
    on_disk(live, run.weights(1))[0].unlink()
    assert admin(live, "fsck").returncode == 1
    assert "fsck --from" in admin(live, "backup", tmp_path / "backup").stdout
    assert "no problems" in epochal("fsck", "--data", tmp_path / "backup").stdout
    assert "whole again" in admin(live, "fsck", "--from", tmp_path / "backup").stdout
    assert run.download("latest").content == run.weights(1)


def test_an_emptied_or_older_database_destroys_nothing(tmp_path):
    with Server(tmp_path) as server:
        run = Run.start(server.api, "p")
        assert admin(server, "backup", tmp_path / "old").returncode == 0
        run.save(1)
        assert admin(server, "backup", tmp_path / "backup").returncode == 0
    commands = [["backup", tmp_path / "backup"], ["fsck", "--repair"]]

    (server.data / "epochal.db").write_bytes(b"")
    for command in [["serve", "--port", "0"], *commands]:
        done = admin(server, *command)
        assert (done.returncode, "empty" in done.stderr) == (1, True), done.stderr
    shutil.copy(tmp_path / "old/epochal.db", server.data)
    for command in commands:
        done = admin(server, *command)
        assert (done.returncode, "older" in done.stdout + done.stderr) == (1, True), done.stderr
    assert on_disk(server, run.weights(1))
    assert "1 blobs: no problems" in epochal("fsck", "--data", tmp_path / "backup").stdout


def test_repair_waits_a_week_with_whole_blobs_that_an_older_database_does_not_know(tmp_path):
    with Server(tmp_path) as server:
        run = Run.start(server.api, "p")
        run.save(1)
        assert admin(server, "backup", tmp_path / "old").returncode == 0
        run.save(2)
    shutil.copy(tmp_path / "old/epochal.db", server.data)
    assert "in a week" in admin(server, "fsck", "--repair").stdout
    installation = open_existing(Settings(data=server.data))
    collector.collect(installation.db, installation.store)
    installation.db.engine.dispose()
    assert on_disk(server, run.weights(2))
