"""Real hangs: their stacks, and the restart."""

import os
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import ExitStack

import psutil
import pytest

import epochal
from epochal._stalls.script import _start_sentinel
from epochal.internal import STALLS_FOLDER, JobFolder, collect_stacks
from epochal_worker.job.stalls import with_stacks
from tests.support.processes import EPOCHAL, Process, Server, Worker
from tests.support.waiting import wait_for
from tests.worker.jobs import Jobs, causes, ended, output, unique_queue

# Rank 1 hangs in C with the GIL, while rank 0 waits for it and a watchdog prints.
HANGING = """
import ctypes, os, threading, time, torch, epochal

def hang_topsecret123():
    ctypes.PyDLL(None).pause()

def watchdog():
    while True:
        print("alive")
        time.sleep(0.1)

run = epochal.init(rank=int(os.environ["NODE_RANK"]), world_size=2)
if run.attempt == 1:
    threading.Thread(target=watchdog, name="watchdog", daemon=True).start()
    run.should_stop
    run.log({"loss": 1.0})
    if run.rank == 1:
        hang_topsecret123()
    run.should_stop
"""


def events(run, kind):
    return [event for event in run.events() if event.kind == kind]


def functions(stack, thread=0):
    return [frame["function"] for frame in stack["threads"][thread]["frames"]]


def check_hang_of_two_nodes(run):
    assert (ended(run), causes(run)) == (("finished", None), ["stalled", None])
    (stall,) = events(run, "stalled")
    assert (stall.restarted, stall.differs, stall.where) == (True, [1], "<string>:5 in hang_***")
    first, second = stall.stacks
    assert [(own["rank"], own["node"], own["state"]) for own in stall.stacks] == [
        (0, 0, "answered"),
        (1, 1, "answered"),
    ]
    assert "should_stop" in functions(first)
    assert "watchdog" in [thread["name"] for thread in first["threads"]]
    assert any("watchdog" in functions(second, index) for index in range(len(second["threads"])))
    assert [event.attempt for event in events(run, "working")] == [1]


def test_a_rank_that_hangs_with_the_gil_on_another_node_is_named_and_restarted(own, start_worker):
    start_worker()
    start_worker(name="second")
    check_hang_of_two_nodes(own.python(HANGING, nodes=2, stall=2, grace=1000, secrets={"KEY": "topsecret123"}))


def test_a_script_without_the_sdk_stalls_when_it_is_silent_and_is_left_to_go_on(jobs, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import builtins; builtins.OWN = 'customized'")
    script = """
        import faulthandler, os, signal, time
        def evaluate():
            while not os.path.exists(os.environ["SHARED"] + "/go"):
                time.sleep(0.1)
        faulthandler.register(signal.SIGUSR1)
        if (child := os.fork()) == 0:
            signal.raise_signal(signal.SIGSTOP)
        print(OWN)
        evaluate()
        signal.raise_signal(signal.SIGUSR1)
        time.sleep(1)
    """
    command = ["sh", "-c", 'sleep 600 & python -c "$0" && kill -0 $!', textwrap.dedent(script)]
    run = jobs.submit(*command, env={"PYTHONPATH": str(tmp_path), "EPOCHAL_STALL_SECONDS": "1"})
    (stall,) = wait_for(lambda: events(run, "stalled"), "the stall")
    assert [(own["rank"], own["state"]) for own in stall.stacks] == [(0, "answered"), (None, "stopped")]
    assert (functions(stall.stacks[0]), stall.restarted) == (["evaluate", "<module>"], False)
    jobs.go()
    assert (ended(run), causes(run)) == (("finished", None), [None])
    assert output(run).startswith("customized\n")
    assert output(run).count("most recent call first") == 1  # From its own faulthandler alone.
    assert events(run, "progressing")[0].seconds >= stall.seconds


@pytest.fixture
def script(server, project, tmp_path):
    """Starts a script outside a job, and gives its run."""
    with ExitStack() as stack:
        client = stack.enter_context(epochal.Client(server.url, server.token))

        def start(source, ranks=1, **variables):
            (tmp_path / "train.py").write_text(textwrap.dedent(source))
            variables = {"EPOCHAL_STALL_SECONDS": 1, "PROJECT": project, "WORLD_SIZE": ranks, **variables}
            processes = []
            for rank in range(ranks):
                env = server.client_environment(tmp_path / "home", RANK=rank, MASTER_PORT=os.getpid(), **variables)
                processes.append(Process([sys.executable, "train.py"], env, tmp_path / f"{rank}.log", tmp_path).start())
                stack.callback(processes[-1].kill)
            return client.run(processes[0].wait_for_output(r"Run (\w+) is at")[1]), processes

        yield start


def test_a_script_outside_a_job_records_its_stall_and_says_where_its_ranks_are(server, script, tmp_path):
    source = """
        import os, time, epochal
        def load():
            time.sleep(600)
        run = epochal.init(os.environ["PROJECT"])
        run.should_stop
        run.log({"loss": 1.0})
        if run.rank == 0:
            load()
        run.should_stop
    """
    run, processes = script(source, ranks=3)
    env = server.client_environment(tmp_path / "home")
    (stall,) = wait_for(lambda: events(run, "stalled"), "the stall")
    assert (stall.differs, stall.where, stall.restarted) == ([0], "train.py:4 in load", False)
    shown = subprocess.run([*EPOCHAL, "stacks", run.id], env=env, capture_output=True, text=True, check=True).stdout
    assert shown.startswith("Rank 0 differs from the others, at train.py:4 in load.")
    assert "Ranks 1, 2 (" in shown
    assert "epochal-spool" not in shown
    os.kill(processes[2].pid, signal.SIGSTOP)
    found = run.stacks()
    assert ([own["state"] for own in found["stacks"]], found["differs"]) == (["answered", "answered", "stopped"], [2])


@pytest.mark.exhaustive
def test_a_script_outside_a_job_that_holds_the_gil_is_still_heard_from(script):
    source = """
        import ctypes, os, epochal
        run = epochal.init(os.environ["PROJECT"])
        run.log({"loss": 1.0})
        ctypes.PyDLL(None).pause()
    """
    run, _ = script(source, EPOCHAL_TEST_COLD=1)
    (stall,) = wait_for(lambda: events(run, "stalled"), "the stall")
    assert stall.where == run.stacks()["where"] == "train.py:5 in <module>"


@pytest.mark.exhaustive
def test_a_hang_under_torchrun_without_the_sdk(jobs, tmp_path):
    source = """
        import os, re, torch.distributed as dist
        dist.init_process_group("gloo")
        print("ready")
        if os.environ["EPOCHAL_ATTEMPT"] == "1" and dist.get_rank() == 0:
            re.match("(a*)*b", "a" * 100)
        dist.barrier()
        dist.destroy_process_group()
    """
    (tmp_path / "train.py").write_text(textwrap.dedent(source))
    run = jobs.submit(
        "torchrun", "--nproc-per-node=2", str(tmp_path / "train.py"), stall=4, env={"EPOCHAL_TEST_COLD": "1"}
    )
    assert (ended(run), causes(run)) == (("finished", None), ["stalled", None])
    (stall,) = events(run, "stalled")
    assert ([own["rank"] for own in stall.stacks], stall.differs) == ([0, 1], [0])
    assert stall.where.endswith("train.py:6 in <module>")
    assert "barrier" in functions(stall.stacks[1])


@pytest.mark.exhaustive
def test_a_hang_under_slurm(own, start_worker, slurm):
    start_worker("--slurm", "--sbatch", "-p pair", SLURM_CONF=slurm.config)
    check_hang_of_two_nodes(own.python(HANGING, nodes=2, stall=2, grace=30, secrets={"KEY": "topsecret123"}))


@pytest.mark.exhaustive
def test_waiting_for_the_server_is_no_stall_and_a_hang_is_ended_without_it(tmp_path, project):
    source = """
        import os, pathlib, time, numpy, epochal
        shared = pathlib.Path(os.environ["SHARED"])
        run = epochal.init()
        run.log({"loss": 1.0})
        (shared / f"started{run.attempt}").write_text(str(os.getpid()))
        while not (shared / f"away{run.attempt}").exists():
            run.should_stop
            time.sleep(0.05)
        if run.attempt == 1:
            time.sleep(600)
        run.restore({"weight": numpy.zeros(1)})
    """
    queue = unique_queue()
    with (
        Server(tmp_path / "server") as server,
        Worker(server, tmp_path / "worker", "--queue", queue) as worker,
        epochal.Client(server.url, server.token) as client,
    ):
        jobs = Jobs(client, project, queue, tmp_path / "shared")
        run = jobs.python(source, stall=2)
        jobs.wait_for_file("started1")
        server.kill()
        (jobs.shared / "away1").touch()
        worker.wait_for_output(r"Stopping run \w+ \(stalled\)")
        server.start()
        jobs.wait_for_file("started2")
        server.kill()
        (jobs.shared / "away2").touch()
        time.sleep(6)
        server.start()
        assert (ended(run), causes(run)) == (("finished", None), ["stalled", None])
        assert [event.attempt for event in events(run, "stalled")] == [1]


def test_asking_for_stacks_does_not_read_the_frames_of_a_thread_that_runs(tmp_path):
    """faulthandler would crash on them now and then."""
    source = """
        import ctypes, threading
        def descend(depth):
            return depth and descend(depth - 1)
        def churn():
            while True:
                descend(50)
        def wait_in_c():
            lock, library = ctypes.create_string_buffer(64), ctypes.CDLL(None)
            library.pthread_mutex_lock(lock)
            print(flush=True)
            library.pthread_mutex_lock(lock)
        threading.Thread(target=churn, daemon=True).start()
        wait_in_c()
    """
    env = with_stacks(JobFolder(tmp_path), {})
    with psutil.Popen([sys.executable, "-c", textwrap.dedent(source)], env=env, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            wait_for(lambda: process.cpu_times().user > 0.3 and process.status() == psutil.STATUS_SLEEPING, "the wait")
            (stack,) = collect_stacks(tmp_path / STALLS_FOLDER, [psutil.Process(process.pid)], tmp_path, str)
        finally:
            process.kill()
    assert [(own.name, own.frames[0].function) for own in stack.threads] == [("MainThread", "wait_in_c")]


def test_a_download_through_the_client_is_no_stall(script):
    source = """
        import os, pathlib, numpy, epochal
        from epochal._stalls import progress
        def is_paused():
            return progress.notes(next(pathlib.Path("home").rglob("*.progress")).parent)[0].is_paused
        run = epochal.init(os.environ["PROJECT"])
        run.save({"weight": numpy.ones(1)}, 1)
        run.flush(60)
        seen = set()
        epochal.Client().run(run.id).checkpoint("latest").download("copy", progress=lambda _: seen.add(is_paused()))
        print("Paused:", seen, is_paused(), flush=True)
    """
    _, (process,) = script(source)
    assert process.wait_for_output(r"Paused: (.*)\n")[1] == "{True} False"


def test_the_process_beside_a_script_is_never_its_child(tmp_path):
    def beside():
        return [own for own in psutil.process_iter(["cmdline"]) if str(tmp_path) in (own.info["cmdline"] or ())]

    before = set(psutil.Process().children())
    with _start_sentinel(tmp_path):
        assert set(psutil.Process().children()) <= before
        (sentinel,) = wait_for(beside, "its start")
    wait_for(lambda: sentinel not in beside(), "its end")


def test_the_ranks_of_an_earlier_launch_do_not_count_as_lost(tmp_path):
    with subprocess.Popen(["true"]) as earlier:
        (tmp_path / f"rank-{earlier.pid}").touch()
    JobFolder(tmp_path).note_rank(is_in_run=True)
    assert list(JobFolder(tmp_path).noted_ranks()) == [os.getpid()]
