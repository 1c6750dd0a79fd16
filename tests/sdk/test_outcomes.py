"""Each run has its own true outcome, with no `with` block."""

import os
import signal
from textwrap import dedent

import pytest

from tests.support.waiting import wait_for

TASK = """
def task(number):
    run = epochal.init(PROJECT, name=str(number))
    run.log({"loss": 1})
    if number % 2:
        raise ValueError("bad task")
"""
LOOPS = {
    "pool": """
        import multiprocessing
        with multiprocessing.Pool(1) as pool:
            for result in [pool.apply_async(task, (number,)) for number in range(COUNT)]:
                result.wait()
    """,
    "executor": """
        from concurrent.futures import ProcessPoolExecutor
        with ProcessPoolExecutor(1) as pool:
            futures = [pool.submit(task, number) for number in range(COUNT)]
        futures[1].result()
    """,
    "loop": """
        for number in range(COUNT):
            try:
                task(number)
            except ValueError:
                pass
    """,
    "flat": """
        def train(run, number):
            run.log({"loss": 1})
            assert number % 2 == 0
        for number in range(COUNT):
            try:
                train(epochal.init(PROJECT, name=str(number)), number)
            except AssertionError:
                continue
    """,
    "printing": """
        for number in range(COUNT):
            try:
                run = epochal.init(PROJECT, name=str(number))
                assert number % 2 == 0
            except AssertionError as error:
                print("skipped", error)
    """,
    "finally": """
        for number in range(COUNT):
            run = epochal.init(PROJECT, name=str(number))
            try:
                assert number % 2 == 0
            except AssertionError as error:
                print("skipped", error)
            finally:
                run.finish()
    """,
    "threads": """
        import threading
        from concurrent.futures import ThreadPoolExecutor
        together = threading.Barrier(COUNT)
        def work(number):
            with epochal.init(PROJECT, name=str(number)) as run:
                together.wait()
                run.log({"loss": 1})
                assert number % 2 == 0
        with ThreadPoolExecutor(COUNT) as pool:
            [pool.submit(work, number) for number in range(COUNT)]
    """,
    "hydra": """
        import hydra
        sys.argv[1:] = ["-m", f"+number=range({COUNT})"]
        hydra.main(version_base=None)(lambda cfg: task(cfg.number))()
    """,
}


@pytest.mark.parametrize("count", [3, 4])
@pytest.mark.parametrize("loop", LOOPS)
def test_in_a_loop_of_runs_only_the_failed_ones_are_blamed(script, client, project, loop, count):
    script(f"PROJECT, COUNT = {project!r}, {count}\n{TASK}{dedent(LOOPS[loop])}").wait()
    assert {run.name: run.status for run in client.runs(project)} == {
        str(number): "failed" if number % 2 else "finished" for number in range(count)
    }


@pytest.mark.parametrize(
    ("source", "status", "code"),
    [
        ("start()\nraise SystemExit(1)", "failed", 1),
        ("def main():\n start()\n return 3\nraise SystemExit(main())", "failed", 3),
        ("def main():\n start()\nraise SystemExit(main())", "finished", None),
        ("def main():\n start()\n sys.exit(0)\nmain()", "finished", None),
        ("start()\ntry: sys.exit(2)\nexcept SystemExit as error: print(error.code)", "finished", None),
        ("run = start()\ntry: 1 / 0\nfinally: run.finish()", "failed", None),
        ("run = start()\ntry: raise KeyboardInterrupt\nfinally: run.finish()", "cancelled", None),
        ("try: 1 / 0\nexcept Exception: start().finish()", "finished", None),
        ("start()\ntry: 1 / 0\nexcept Exception: print('no plot')", "finished", None),
        ("with open(__file__):\n start()\n try: 1 / 0\n except Exception: print('no plot')", "finished", None),
        ("try:\n start()\n try: 1 / 0\n except Exception: print('skip')\nexcept OSError: pass", "finished", None),
        ("def train(): raise KeyboardInterrupt\ntry:\n start()\n train()\nexcept: print('bye')", "cancelled", None),
        ("def train():\n start()\n sys.exit(0)\ntry: train()\nexcept SystemExit: print('done')", "finished", None),
        ("try:\n run = start()\n 1 / 0\nexcept Exception: print('no data')\nrun.log({'a': 1})", "finished", None),
        ("def setup(): return start()\ndef main():\n setup()\n 1 / 0\nmain()", "failed", None),
    ],
)
def test_how_it_ends(script, client, run_id, source, status, code):
    script(source).wait()
    details = client.run(run_id).details()
    assert (details["status"], details["exit_code"]) == (status, code)


def test_a_pools_worker_ends_when_sigterm_does_not_wake_its_main_thread(script, client, run_id):
    process = script("""
        import multiprocessing, threading
        def strike():
            main = threading.main_thread().ident
            while sys._current_frames()[main].f_code.co_name != "__enter__":
                time.sleep(0.01)
            signal.pthread_kill(threading.get_ident(), signal.SIGTERM)
        def work():
            start()
            lock = multiprocessing.Lock()
            lock.acquire()
            threading.Thread(target=strike, daemon=True).start()
            with lock:
                pass
        child = multiprocessing.Process(target=work)
        child.start()
        child.join(60)
        child.kill()
        sys.exit(child.exitcode != -signal.SIGTERM)
    """)
    assert process.wait() == 0
    assert client.run(run_id).status != "running"


def test_a_last_save_that_fails_fails_the_script_after_its_files_are_closed(script, client, run_id, tmp_path):
    source = """
        from epochal._spool.staging import Staged
        Staged.seal = None
        notes = open("notes", "w")
        notes.write("kept")
        start().save({}, 1)
    """
    process = script(source, EPOCHAL_TEST_COLD=1)
    assert (process.wait(), (tmp_path / "notes").read_text()) == (1, "kept")
    assert client.run(run_id).details()["cause"] == "undelivered"


def test_a_process_forked_while_git_starts_does_not_hold_up_the_end(script):
    process = script("""
        import subprocess, threading
        starting, fork_exec = threading.Event(), subprocess.Popen._close_pipe_fds
        def slowly(*arguments):
            starting.set()
            time.sleep(0.3)
            fork_exec(*arguments)
        subprocess.Popen._close_pipe_fds = slowly
        with start():
            starting.wait()
            ours, theirs = os.pipe()
            if not os.fork():
                os.close(theirs)
                os.read(ours, 1)
                os._exit(0)
    """)
    assert process.wait() == 0


def test_a_long_error_keeps_its_name(script, client, run_id):
    script("start()\nraise RuntimeError('in loading:' + ' mismatch' * 20_000)").wait()
    assert "RuntimeError: in loading:" in client.run(run_id).details()["error"]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_that_is_handed_the_run_loses_nothing_when_it_ends_its_workers(script, curve, kept, spooled, method):
    process = script(f"""
        import multiprocessing
        def evaluate(run, step):
            run.log({{"score": step}}, step)
            if step == 3:
                run.save({{"w": np.ones(1)}}, step)
        if __name__ == "__main__":
            run = start()
            with multiprocessing.get_context({method!r}).Pool(2) as pool:
                pool.starmap(evaluate, [(run, step) for step in range(20)])
    """)
    assert process.wait() == 0, process.output
    assert (curve("score"), kept(), spooled()) == ([(step, step) for step in range(20)], [3], [])


def test_ctrl_c_inside_save_loses_no_point(script, curve):
    process = script("""
        from epochal._spool import recorder
        encode = recorder.batch.encode
        def interrupted(groups):
            recorder.batch.encode = encode
            signal.pthread_kill(__import__("threading").main_thread().ident, signal.SIGINT)
            time.sleep(0.1)
            return encode(groups)
        run = start()
        try:
            recorder.batch.encode = interrupted
            run.log({"loss": 1}, 1)
            run.save({}, 1)
        except KeyboardInterrupt:
            print("caught")
    """)
    assert (process.wait(), curve("loss")) == (0, [(1, 1)])
    assert "caught" in process.output


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_sigterm_to_every_process_leaves_the_loader_alive_for_the_last_save(script, kept, method):
    process = script(f"""
        import torch
        if __name__ == "__main__":
            run = start()
            loader = torch.utils.data.DataLoader(range(10**6), num_workers=1, multiprocessing_context={method!r})
            batches = iter(loader)
            next(batches), run.should_stop
            pause("go")
            for _ in range(20):
                next(batches)
            run.save({{}}, int(run.should_stop))
    """)
    process.wait_for_output("waiting for go")
    os.killpg(process.pid, signal.SIGTERM)
    wait_for(lambda: "Stopping" in process.output, "the signal")
    (process.cwd / "go").touch()
    assert (process.wait(), kept()) == (0, [1]), process.output
