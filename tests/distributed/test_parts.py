"""Each rank's part of a checkpoint, on its way to the server. The last rank has a disk of its own."""

import hashlib
import os
import re
import signal
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import epochal
from tests.distributed.launcher import saved_steps
from tests.support.processes import EPOCHAL
from tests.support.proxy import Fault, Proxy, always
from tests.support.waiting import wait_for

COUNT = 200_000
SETUP = f"""
from epochal import _blobs
from epochal._tracking import writing
size, sent, send = int(os.environ["WORLD_SIZE"]), [], _blobs.send
if rank == size - 1:
    os.environ.update(EPOCHAL_HOME="elsewhere")
os.environ["LOCAL_WORLD_SIZE"] = "1"
def counting(transport, pool, project, blobs, *rest):
    send(transport, pool, project, blobs, *rest)
    sent.extend(blob.size for blob in blobs.values())
_blobs.send = counting
def state(step, count={COUNT}):
    return {{"own": epochal.per_rank(numpy.full(count, step + rank / 4))}}
def held(run):
    own = state(0)
    return run.restore(own).step, own["own"].value[-1]
"""


@pytest.fixture
def ranks(launch):
    return lambda source, **options: launch.script(SETUP + textwrap.dedent(source), **options)


def staged(folder):
    """The files of checkpoints that wait on any host."""
    return sorted(str(path.relative_to(folder)) for path in folder.glob("*/spool/*/*/checkpoints/*/files/*"))


def sync(launch, home):
    done = subprocess.run([*EPOCHAL, "sync"], env=launch.env | {"EPOCHAL_HOME": str(home)}, capture_output=True)
    assert done.returncode == 0, done.stderr


def kill_in_the_upload(started, folder):
    """All are stopped first, so that none hears of another's death."""
    wait_for(lambda: len(list(folder.glob("uploading*"))) == 2)
    for rank in started.ranks:
        os.kill(rank.pid, signal.SIGSTOP)
    for rank in started.ranks:
        rank.kill()


def own_values(checkpoint, folder):
    files = sorted(checkpoint.download(folder / checkpoint.id).glob("epochal.rank.*"))
    return [value for file in files for array in load_file(file).values() for value in np.unique(array)]


def test_ranks_upload_their_own_parts_and_share_their_errors(ranks, client, project, tmp_path):
    said = (
        ranks(
            """
        import resource
        with epochal.init(id=ID, project=ID) as run:
            run.save(state(1), 1)
            say(held(run), round(sum(sent) / 1_600_000))

            Path(f"host{rank}").mkdir()
            Path(f"host{rank}/shard{rank}").write_bytes(bytes([rank]) * 17_600_000)
            sent.clear()
            run.save_files(f"host{rank}", 2)
            run.flush(60), run.should_stop
            say(round(sum(sent) / 1_600_000))

            say(caught(lambda: run.save({"own": epochal.per_rank(open if rank == 1 else 0)}, 3)))
            limits = resource.getrlimit(resource.RLIMIT_FSIZE)
            if rank == 2:
                resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
            run.save(state(4), 4)
            run.flush(60), run.should_stop
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            say(caught(lambda: run.save(state(5), 5)))

            run.save(state(6), 6)
            if rank == 0:  # The others leave at once, and are not waited for.
                run.save({"alone": 1}, 7)

        run = epochal.init(id=ID + "-full")
        if rank == 2:
            resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
        run.save(state(1), 1)
        say(caught(run.finish))
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

        if rank:
            del os.environ["EPOCHAL_TOKEN"]
        sent.clear()
        epochal.init(id=ID + "-tokenless").save(state(8), 8)
        """,
            size=3,
        )
        .wait()
        .said
    )

    for rank, (restored, files, refused, full, at_finish) in enumerate(said):
        assert (restored, files) == ([[1, 1 + rank / 4], 1], [11])
        assert re.match("CheckpointError: On rank 1: .*'own'", refused[0])
        assert re.match("CheckpointError: .*step 4 .*On rank 2: .*too large", full[0])
        assert re.match("CheckpointError: .*step 1 .*On rank 2: .*too large", at_finish[0])
    run = client.run(project)
    assert [checkpoint.step for checkpoint in run.checkpoints()] == [1, 2, 5, 6, 7]
    assert own_values(run.checkpoint(6), tmp_path) == [6, 6.25, 6.5]
    assert {file.path: file.sha256 for file in run.checkpoint(2)._info.files} == {
        f"shard{rank}": hashlib.sha256(bytes([rank]) * 17_600_000).hexdigest() for rank in range(3)
    }
    assert own_values(client.run(f"{project}-tokenless").checkpoint(8), tmp_path) == [8, 8.25, 8.5]
    assert (client.run(f"{project}-full").status, staged(tmp_path)) == ("failed", [])


def test_ddp_ranks_share_the_upload_of_a_script_that_just_ends(ranks, client, project, tmp_path):
    started = ranks(
        """
        import atexit
        os.environ["EPOCHAL_HOME"] = str(Path("home").absolute())
        atexit.register(lambda: say(round(sum(sent) / 2**22)))
        torch.distributed.init_process_group("gloo")
        run = epochal.init(id=ID, project=ID)
        layers = torch.nn.Sequential(torch.nn.Linear(1024, 1024), torch.nn.Linear(1024, 1024))
        model = torch.nn.parallel.DistributedDataParallel(layers)
        torch.save(layers[1].weight.data, f"weight{rank}.pt")
        run.save({"model": model}, 1)
        torch.distributed.destroy_process_group()
        """
    ).wait()
    assert started.said == [[[1]], [[1]]]
    checkpoint = client.run(project).checkpoint(1)
    file = checkpoint.download(tmp_path / "got") / "model.safetensors"
    assert np.array_equal(load_file(file)["1.weight"], torch.load(tmp_path / "weight0.pt"))
    assert hashlib.sha256(file.read_bytes()).hexdigest() in {one.sha256 for one in checkpoint._info.files}


def test_offline_and_in_an_outage_rank_0_ends_up_with_all_parts(ranks, launch, server, client, project, tmp_path):
    with Proxy(server) as proxy:
        proxy.rule = always(Fault.DROP_REQUEST, "PUT", "/blobs")
        said = (
            ranks(
                """
            os.environ["EPOCHAL_MODE"] = "offline"
            with epochal.init(id=ID + "-offline", project=ID) as run:
                run.save(state(1), 1)
                say(held(run))
            os.environ["EPOCHAL_MODE"] = "online"
            with epochal.init(id=ID, project=ID) as run:
                run.save(state(2), 2)
            """,
                EPOCHAL_URL=proxy.url,
                EPOCHAL_EXIT_TIMEOUT="0.1",
            )
            .wait()
            .said
        )
        assert said == [[[[1, 1]]], [[[1, 1.25]]]]
        assert {path.partition("/")[0] for path in staged(tmp_path)} == {"home"}
        proxy.rule = None
        sync(launch, tmp_path / "home")
    assert own_values(client.run(f"{project}-offline").checkpoint(1), tmp_path) == [1, 1.25]
    assert (own_values(client.run(project).checkpoint(2), tmp_path), staged(tmp_path)) == ([2, 2.25], [])


def test_a_stop_brings_the_last_parts_to_rank_0_at_once(ranks, launch, client, project, tmp_path):
    started = ranks(
        """
        from epochal._tracking.ranks import collector
        collector._STALL_SECONDS = 1000
        _blobs.send = lambda *_: time.sleep(1000)
        with epochal.init(id=ID, project=ID) as run:
            run.should_stop
            signal.raise_signal(signal.SIGTERM)
            assert run.should_stop
            run.save(state(1), 1)
        """
    )
    assert started.ranks[1].wait() == 0
    started.ranks[0].kill()
    sync(launch, tmp_path / "home")
    assert (own_values(client.run(project).checkpoint(1), tmp_path), staged(tmp_path)) == ([1, 1.25], [])


def test_the_next_launch_completes_what_a_kill_left_on_both_hosts(ranks, tmp_path):
    killed = ranks(
        """
        from epochal._tracking.ranks import collector
        collector._STALL_SECONDS = 1000
        _blobs.send = lambda *_: (Path(f"uploading{rank}").touch(), time.sleep(1000))
        epochal.init(id=ID, project=ID).save(state(1), 1)
        """
    )
    kill_in_the_upload(killed, tmp_path)
    said = ranks('say(held(epochal.init(id=ID, project=ID, resume="must")))').wait().said
    assert (said, staged(tmp_path)) == ([[[[1, 1]]], [[[1, 1.25]]]], [])


def test_a_part_outlasts_a_hand_over_that_fails_and_a_hard_exit(ranks, client, project, tmp_path):
    ranks(
        """
        import errno, threading
        from epochal._spool import parts
        from epochal._tracking.ranks import collector
        write, write_snapshot = parts.write_range, writing.write_snapshot
        def over_quota(path, *rest):
            if threading.current_thread().name == "epochal-channel":
                Path("refused").touch()
                raise OSError(errno.EDQUOT, "Disk quota exceeded")
            write(path, *rest)
        parts.write_range, collector._STALL_SECONDS = over_quota, 0
        _blobs.send = lambda *given: (wait_for(Path("refused").exists), time.sleep(0.1), send(*given))
        with epochal.init(id=ID, project=ID) as run:
            run.save(state(1), 1)

        parts.write_range = write
        writing.write_snapshot = lambda *given: (time.sleep(0.2), write_snapshot(*given))[1]
        with epochal.init(id=ID + "-exit", project=ID) as run:
            run.save(state(2), 2)
            if rank:
                os._exit(7)
        """
    ).wait(0, 7)
    assert own_values(client.run(project).checkpoint(1), tmp_path) == [1, 1.25]
    assert (own_values(client.run(f"{project}-exit").checkpoint(2), tmp_path), staged(tmp_path)) == ([2, 2.25], [])


@pytest.mark.exhaustive
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_children_of_multiprocessing_may_end_right_after_a_save(launch, client, project, tmp_path, method):
    source = f"""
        import time, numpy, epochal, torch.multiprocessing
        def train(rank):
            run = epochal.init(id="{project}", project="{project}", rank=rank, world_size=3)
            run.save({{"own": epochal.per_rank(numpy.full(4_000_000, rank))}}, 1)
            if not rank:
                run.save({{"alone": 1}}, 2)
        if __name__ == "__main__":
            torch.multiprocessing.start_processes(train, nprocs=3, start_method="{method}")
    """
    (tmp_path / "train.py").write_text(textwrap.dedent(source))
    subprocess.run([sys.executable, "train.py"], env=launch.env, cwd=tmp_path, check=True, timeout=120)
    run = client.run(project)
    assert (run.status, saved_steps(run), own_values(run.checkpoint(1), tmp_path)) == ("finished", [1, 2], [0, 1, 2])


@pytest.mark.exhaustive
@pytest.mark.parametrize("is_fenced", [False, True])
def test_one_sync_sends_what_a_kill_left_in_a_shared_home(ranks, launch, client, project, tmp_path, is_fenced):
    killed = ranks(
        """
        from epochal._tracking.ranks import collector
        os.environ["EPOCHAL_HOME"] = str(Path("home").absolute())
        socket.gethostname = lambda: f"host{rank}"
        collector._STALL_SECONDS = 1000
        _blobs.send = lambda *_: (Path(f"uploading{rank}").touch(), time.sleep(1000))
        epochal.init(id=ID, project=ID).save(state(1), 1)
        """
    )
    kill_in_the_upload(killed, tmp_path)
    if is_fenced:
        ranks('epochal.init(id=ID, project=ID, resume="must")', size=1).wait()
    sync(launch, tmp_path / "home")
    (run,) = [run for run in client.runs(project) if (run.id != project) == is_fenced]
    assert (own_values(run.checkpoint(1), tmp_path), staged(tmp_path)) == ([1, 1.25], [])


@pytest.mark.parametrize("rank_0_has_room", [pytest.param(True, marks=pytest.mark.exhaustive), False])
def test_what_waits_on_a_disk_that_fills_up_gives_way(ranks, client, project, tmp_path, rank_0_has_room):
    ranks(
        f"""
        from epochal._tracking import waiting
        from epochal._tracking.ranks import collector, contributor
        collector._STALL_SECONDS = {0 if rank_0_has_room else 1000}
        waiting.Room.take_in = lambda *_: {rank_0_has_room}
        used = lambda: sum(path.stat().st_size for path in Path("elsewhere/spool").rglob("*.safetensors"))
        if rank:
            contributor.free_bytes = lambda _: 5_500_000 - used()
        _blobs.send = lambda *given: (wait_for(Path("go").exists), send(*given))
        with epochal.init(id=ID, project=ID) as run:
            for step in range(1, 7):
                run.save(state(step), step)
                run.flush(0), run.should_stop
                if {rank_0_has_room}:
                    wait_for(lambda: not list(Path("home/spool").glob("*/*/checkpoints/*/elsewhere/1")))
                assert used() < 5_500_000
            Path("go").touch()
        """
    ).wait()
    kept = [checkpoint.step for checkpoint in client.run(project).checkpoints()]
    assert (kept, staged(tmp_path)) == ([1, 2, 3, 4, 5, 6] if rank_0_has_room else [1, 5, 6], [])
    assert own_values(client.run(project).checkpoint(6), tmp_path) == [6, 6.25]


FAULTY = """
    from epochal._state import snapshot
    def strike(*_):
        os.kill(os.getpid(), signal.Signals[os.environ["SIGNAL"]])
        time.sleep(1000)
    run = epochal.init(id=ID, project=ID)
    run.save(state(1), 1)
    run.flush(60), run.should_stop
    second = state(int(os.environ["SECOND"]))
    if rank == int(os.environ["VICTIM"]):
        setattr(*{"copy": (snapshot, "capture"), "write": (writing, "write_snapshot"), "upload": (_blobs, "send")}[
            os.environ["STAGE"]
        ], strike)
    else:
        settings = (run._output._contributor if rank else run._output.saver.collector)._settings
        settings.hang_timeout = 1.5 if os.environ["SIGNAL"] == "SIGSTOP" else 120
    def train():
        with run:
            run.save(second, 2)
            while os.environ["THEN"] == "goes on":
                run.should_stop
    say(caught(train))
"""
IN_CI = {(1, "SIGKILL", "upload", "ends"), (1, "SIGSTOP", "write", "ends"), (0, "SIGSTOP", "write", "ends")}


@pytest.mark.parametrize(
    ("victim", "name", "stage", "then"),
    [
        pytest.param(*case, marks=[] if case in IN_CI else [pytest.mark.exhaustive])
        for victim in (0, 1)
        for name in ("SIGKILL", "SIGSTOP")
        for stage in ("copy", "write", "upload")
        for then in ("ends", "goes on")
        if (case := (victim, name, stage, then)) != (0, "SIGSTOP", "upload", "goes on")
    ],
)
def test_a_rank_that_dies_or_hangs_costs_only_that_checkpoint(
    ranks, launch, server, project, tmp_path, victim, name, stage, then
):
    second = int(project[2:], 16)  # No other test's checkpoint has these blobs.
    started = ranks(FAULTY, SECOND=str(second), VICTIM=str(victim), SIGNAL=name, STAGE=stage, THEN=then)
    assert started.ranks[1 - victim].wait() == 0
    ((error,),) = started.said[1 - victim]
    assert re.match(f"(Rank|Checkpoint)Error: .*Rank {victim} (died|was silent)", error)
    started.ranks[victim].kill()
    assert [path for path in staged(tmp_path) if path.startswith(["elsewhere", "home"][victim])] == []

    launch.env["EPOCHAL_HANG_TIMEOUT"] = "1"
    sync(launch, tmp_path / ["home", "elsewhere"][victim])
    assert staged(tmp_path) == []
    with epochal.Client(server.url, server.token) as client:
        run = client.run(project)
        steps = [checkpoint.step for checkpoint in run.checkpoints()]
        # Rank 0's spool still completes it, if the other rank had uploaded its part.
        assert steps == [1] or ((victim, stage), steps) == ((0, "upload"), [1, 2])
        assert [own_values(run.checkpoint(step), tmp_path) for step in steps] == [[1, 1.25], [second, second + 0.25]][
            : len(steps)
        ]
        assert saved_steps(run) in ([1], [1, 2])
    if steps == [1]:
        lost = [np.full(10, value).tobytes() for value in (second + 0.0, second + 0.25)]
        wait_for(lambda: not any(bytes_ in _content(path) for path in server.blob_files() for bytes_ in lost))


def _content(path):
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""
