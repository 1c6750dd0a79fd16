"""Spools that outlive their process: offline runs, outages at exit, and attempts that were fenced."""

import re
import shutil
import subprocess
import sys
import time
from datetime import datetime

import numpy as np
import pytest

import epochal
from tests.support.processes import EPOCHAL, Server
from tests.support.proxy import Fault, always
from tests.support.rest import Run
from tests.support.waiting import wait_for


def fork_named_in(output):
    return re.search(r"the new run (\w+)", output)[1]


def test_a_server_that_is_down_at_exit(script, sync, proxy, client, run_id, curve, kept, spooled, tmp_path):
    source = """
        run = start()
        pause("down")
        run.log({"loss": 1}, 1)
        run.save({"w": np.ones(1)}, 1)
    """
    process = script(source, EPOCHAL_EXIT_TIMEOUT=0.3)
    process.wait_for_output("waiting for down")
    proxy.down = True
    (tmp_path / "down").touch()
    assert process.wait() == 0 and "epochal sync" in process.output and len(spooled()) == 1
    proxy.down = False
    assert f"Sent run {run_id}" in sync(run_id)
    assert (client.run(run_id).status, curve("loss"), kept(), spooled()) == ("finished", [(1, 1)], [1], [])


def test_offline_attempts_restore_from_the_spool_and_are_numbered_at_sync(
    start, sync, proxy, client, curve, kept, spooled, monkeypatch
):
    monkeypatch.setenv("EPOCHAL_MODE", "offline")
    with start() as run:
        assert run.restore({"w": np.zeros(1)}) is None
        run.log({"loss": 1}, 1)
        run.save({"w": np.ones(1)}, 1)
        run.log({"loss": -2, "tail": 0}, 2)
    with start(resume="must") as run:
        state = {"w": np.zeros(1)}
        assert run.restore(state).step == state["w"][0] == 1
        run.log({"loss": 2}, 2)
        run.save(state, 2)
        assert run.flush() is False
    with epochal.attach(run.id) as side:
        side.log({"acc": 5}, 2)
    assert not proxy.requests
    sync()
    handle = client.run(run.id)
    assert (handle.attempt, handle.status, kept(), spooled()) == (2, "finished", [1, 2], [])
    assert (curve("loss"), curve("tail", superseded=True), curve("acc")) == ([(1, 1), (2, 2)], [(2, 0)], [(2, 5)])


def test_offline_restore_passes_over_a_damaged_staged_checkpoint(start, spooled, monkeypatch, caplog):
    monkeypatch.setenv("EPOCHAL_MODE", "offline")
    with start() as run:
        for step in (1, 2):
            run.save({"w": np.full(1, step)}, step)
    max(spooled()[0].rglob("w.safetensors")).write_bytes(b"rot")
    with start() as run:
        state = {"w": np.zeros(1)}
        assert run.restore(state).step == state["w"][0] == 1
    assert "step 2 is damaged" in caplog.text


def test_resuming_first_sends_what_this_machine_has_spooled(start, proxy, abandon, curve, spooled):
    run = start()
    proxy.down = True
    run.log({"loss": 1}, 1)
    run.save({"w": np.ones(1)}, 1)
    abandon(run)
    proxy.down = False
    with start() as run:
        assert (run.restore({"w": np.zeros(1)}).step, run.attempt) == (1, 2)
    assert (curve("loss"), spooled()) == ([(1, 1)], [])


def test_a_fenced_script_is_told_to_stop_and_its_spool_becomes_a_fork(
    start, sync, server, proxy, project, client, curve, kept, spooled
):
    with start() as run:
        run.log({"loss": 1}, 1)
        proxy.rule = always(Fault.DROP_REQUEST, "PUT", "/blobs/")
        run.save({"w": np.full(1, 1)}, 1)
        wait_for(lambda: proxy.faults)
        Run.start(server.api, project, id=run.id, resume="must").log("loss", [2], [-2])
        run.log({"loss": 2}, 2)
        run.save({"w": np.full(1, 2)}, 2)
        wait_for(lambda: run.should_stop)
    assert len(spooled()) == 1
    proxy.rule = None
    fork = fork_named_in(sync())
    assert (curve("loss"), client.run(run.id).status) == ([(1, 1), (2, -2)], "running")
    assert (curve("loss", fork), kept(fork), spooled()) == ([(1, 1), (2, 2)], [1, 2], [])


def test_the_fork_of_a_fenced_spool_honours_a_rewind_that_was_never_sent(start, sync, server, proxy, project, curve):
    with start() as run:
        run.log({"loss": 1}, 1)
        run.save({"w": np.ones(1)}, 1)
        run.log({"loss": -3}, 3)
    with start() as run:
        # The newer attempt begins just as the rewind is on its way.
        proxy.rule = lambda _, path: path.endswith("/rewind") and fence()

        def fence():
            Run.start(server.api, project, id=run.id, resume="must")

        run.restore({"w": np.zeros(1)})
        run.log({"loss": 2}, 2)
    proxy.rule = None
    assert curve("loss", fork_named_in(sync())) == [(1, 1), (2, 2)]


def test_offline_attempts_whose_id_was_taken_meanwhile_go_to_one_new_run(
    start, sync, server, project, run_id, client, curve, monkeypatch
):
    monkeypatch.setenv("EPOCHAL_MODE", "offline")
    for step, resume in enumerate(["never", "must"]):
        with start(resume=resume) as run:
            run.log({"loss": step}, step)
    Run.start(server.api, project, id=run_id).finish()
    fork = fork_named_in(sync())
    assert (curve("loss", fork), client.run(fork).name) == ([(0, 0), (1, 1)], run_id)
    assert (client.run(run_id).attempt, client.run(run_id).summary) == (1, {})


def test_a_run_that_had_nothing_to_resume_during_an_outage_is_not_stuck(start, sync, proxy, abandon, curve, spooled):
    proxy.down = True
    run = start(resume="must")
    run.log({"loss": 1}, 1)
    abandon(run)
    proxy.down = False
    assert (curve("loss", fork_named_in(sync())), spooled()) == ([(1, 1)], [])


def test_sync_leaves_a_living_attempt_and_those_after_it_alone(script, start, sync, proxy, spooled, monkeypatch):
    monkeypatch.setenv("EPOCHAL_MODE", "offline")
    script("start(); pause('never')").wait_for_output("waiting for")
    start().finish()
    assert "still being recorded" in sync()
    assert len(spooled()) == 2 and not proxy.requests


def test_sync_reports_damage_and_newer_formats_and_sends_the_rest(start, sync, curve, spooled, monkeypatch, tmp_path):
    monkeypatch.setenv("EPOCHAL_MODE", "offline")
    with start() as run:
        for step in range(3):
            run.log({f"name{step}": step}, step)
            run.flush()
    [segment] = spooled()[0].glob("*.log")
    segment.write_bytes(segment.read_bytes().replace(b"name1", b"nameX"))
    start(id="newer").finish()
    (spooled()[0] / "meta.json").write_text('{"version": 3}')

    output = sync(status=1)
    assert "are damaged" in output and "newer Epochal" in output and "Traceback" not in output
    assert (curve("name0"), curve("name2")) == ([(0, 0)], [(2, 2)])
    assert [folder.parent.name for folder in spooled()] == ["newer"]
    assert len(list((tmp_path / "home/damaged").iterdir())) == 1


@pytest.mark.parametrize("mode", ["online", "offline"])
def test_a_full_disk_is_loud_and_loses_nothing_that_can_be_sent(script, curve, mode):
    source = """
        import resource
        run = start()
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        for step in range(5000):
            run.log({"loss": step}, step)
        run.finish()
    """
    process = script(source, EPOCHAL_MODE=mode)
    assert process.wait() == (mode == "offline"), process.output
    assert "Cannot write" in process.output
    if mode == "online":
        assert curve("loss") == [(n, n) for n in range(5000)]
    else:
        assert "SpoolError: Records are lost" in process.output


def test_an_offline_run_keeps_its_times_however_late_it_is_sent(start, sync, client, monkeypatch):
    monkeypatch.setenv("EPOCHAL_MODE", "offline")
    began = time.time()
    with start() as run:
        run.save({"w": np.ones(1)}, 1, metrics={"acc": 0.5})
    ended = time.time()
    monkeypatch.delenv("EPOCHAL_MODE")
    sync(run.id)
    handle = client.run(run.id)
    created, finished = (datetime.fromisoformat(handle.details()[key]).timestamp() for key in ("created", "ended"))
    assert began - 1e-3 <= created <= handle.scalars("acc").times[0] <= finished <= ended + 1e-3


def test_runs_and_attempts_that_began_after_a_restored_backup_arrive(tmp_path, monkeypatch):
    with Server(tmp_path / "live") as server:
        monkeypatch.setenv("EPOCHAL_URL", server.url)
        monkeypatch.setenv("EPOCHAL_TOKEN", server.token)
        with epochal.init("p", id="old") as run:
            run.log({"loss": 1}, 1)
        subprocess.run([*EPOCHAL, "backup", tmp_path / "backup", "--data", server.data], check=True)
        source = (
            "import epochal, sys; run = epochal.init('p', id=sys.argv[1], resume='allow', config={'lr': 1});"
            " print(flush=True); input(); run.log({'loss': 2}, 2); run.save({}, 2)"
        )
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        scripts = [subprocess.Popen([sys.executable, "-c", source, name], **pipes) for name in ("old", "new")]
        for script in scripts:
            script.stdout.readline()
        server.stop()
        shutil.rmtree(server.data)
        (tmp_path / "backup").rename(server.data)
        server.start()
        for script in scripts:
            script.communicate(b"\n")
        subprocess.run([*EPOCHAL, "sync"], check=True)
        with epochal.Client() as client:
            found = {
                run.name: (run.status, list(run.scalars("loss").values), len(run.checkpoints()))
                for run in client.runs()
            }
    assert found == {"old": ("finished", [1], 0), "old-attempt-1": ("finished", [1, 2], 1), "new": ("finished", [2], 1)}


def test_a_live_spool_is_left_alone_where_flock_is_local_to_a_node(script, sync, spooled, curve, tmp_path):
    process = script("run = start(); pause('go'); run.log({'loss': 1}, 1)")
    process.wait_for_output("waiting for")
    (spooled()[0] / "lock").unlink()  # The next process gets a lock of its own, as on another node.
    assert "still being recorded" in sync()
    (tmp_path / "go").touch()
    assert (process.wait(), curve("loss")) == (0, [(1, 1)])
