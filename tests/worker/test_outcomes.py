"""How jobs end, what is tried again, and what stays on the worker's disk."""

import textwrap

import pytest

from epochal_worker.job.outcome import Ending, classify
from tests.support.waiting import wait_for
from tests.worker.jobs import FAMILY, WAIT_FOR_GO, causes, curve, ended, living


@pytest.mark.parametrize(
    ("ending", "outcome", "cause"),
    [
        (Ending(0), "finished", None),
        (Ending(0, kernel_killed=True, output="out of memory, so halving the batch"), "finished", None),
        (Ending(0, "worker_stopped"), "interrupted", "worker_stopped"),
        (Ending(0, "cancelled"), "cancelled", "cancelled"),
        (Ending(None, "timeout"), "cancelled", "timeout"),
        (Ending(0, "fenced"), "interrupted", "replaced"),
        (Ending(0, stopped_itself=True), "interrupted", "preempted"),
        (Ending(143), "interrupted", "preempted"),
        (Ending(None), "interrupted", "worker_died"),
        (Ending(137), "interrupted", "killed"),
        (Ending(-9, kernel_killed=True), "failed", "out_of_memory"),
        (Ending(1, output="torch.OutOfMemoryError: CUDA out of memory."), "failed", "out_of_memory"),
        (Ending(1, output="out of memory\n" + "later\n" * 10), "failed", "exit_code"),
        (Ending(1, output="api.SignalException: Process 7 got signal: 15\nKeyError: 'later'"), "failed", "exit_code"),
        (Ending(-11), "failed", "signal"),
    ],
)
def test_each_ending_has_its_outcome(ending, outcome, cause):
    report = classify(ending)
    assert (report.outcome, report.cause) == (outcome, cause)


@pytest.mark.parametrize(
    ("command", "cause", "exit_code", "error"),
    [
        (["sh", "-c", "echo it broke; exit 7"], "exit_code", 7, "it broke"),
        (["python", "-c", "bytearray(2**62)"], "out_of_memory", 1, "MemoryError"),
        (["sh", "-c", "ulimit -c 0; kill -SEGV $$"], "signal", -11, "signal 11"),
        (["no-such-program"], "exit_code", 127, "Cannot start 'no-such-program'"),
    ],
)
def test_a_failure_says_why(jobs, command, cause, exit_code, error):
    run = jobs.submit(*command)

    assert ended(run) == ("failed", cause)
    assert (run.attempt, run.details()["exit_code"]) == (1, exit_code)
    assert error in run.details()["error"]


def test_the_worker_reports_the_outcome_and_not_the_script(jobs):
    run = jobs.python("import epochal, sys; epochal.init().finish(); sys.exit(4)")
    assert ended(run) == ("failed", "exit_code")


def test_retries_bound_the_jobs_own_failures(jobs):
    hopeless = jobs.shell("echo MemoryError; exit 1", retries=2)
    lucky = jobs.shell('test "$EPOCHAL_ATTEMPT" = 2', retries=5)

    assert (ended(hopeless), hopeless.attempt) == (("failed", "out_of_memory"), 3)
    assert (ended(lucky), causes(lucky)) == (("finished", None), ["exit_code", None])


def test_signals_from_outside_use_up_no_retry(jobs):
    run = jobs.shell("case $EPOCHAL_ATTEMPT in 1) kill -KILL $$;; 2) kill -TERM $$;; esac")
    assert (ended(run), causes(run)) == (("finished", None), ["killed", "preempted", None])


def test_signals_that_torchrun_hides_behind_exit_code_1_use_up_no_retry(jobs):
    # Loading torch takes seconds, so the first attempt collects all of torchrun's reports, and each attempt gives one.
    script = """
        import os, pathlib, sys, traceback
        attempt, shared = int(os.environ["EPOCHAL_ATTEMPT"]), pathlib.Path(os.environ["SHARED"])
        if attempt == 1:
            from torch.distributed import run
            meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
            for number, end in enumerate(["kill $PPID", "kill -KILL $$", "kill $$", "exit 3"], 1):
                rank = f"[ $RANK = 0 ] || {end}; exec sleep 600".replace("$", "$$")  # torchrun halves them.
                try:
                    run.main([*meeting, "--nproc-per-node=2", "--no-python", "sh", "-c", rank])
                except Exception:
                    (shared / str(number)).write_text(traceback.format_exc())
        sys.exit((shared / str(attempt)).read_text())
    """
    run = jobs.python(script)

    assert (ended(run), causes(run)) == (("failed", "exit_code"), ["preempted", "killed", "preempted", "exit_code"])
    assert [attempt["exit_code"] for attempt in run.attempts()] == [1] * 4


@pytest.mark.exhaustive
def test_a_killed_ranks_fellow_is_not_left_in_its_collective(jobs, tmp_path):
    (code := tmp_path / "code").mkdir()
    (code / "train.py").write_text(
        textwrap.dedent("""
        import os, signal, time, epochal
        run = epochal.init()
        if run.restore({"x": 0}) is None:
            run.should_save
            run.save({"x": 1}, 1)
            run.flush()
            run.should_save
            time.sleep(600) if run.rank == 0 else signal.raise_signal(signal.SIGKILL)
        """)
    )
    command = ["torchrun", "--standalone", "--nproc-per-node=2", "train.py"]
    run = jobs.client.submit(command=command, code=code, project=jobs.project, queue=jobs.queue)

    assert (ended(run), causes(run)) == (("finished", None), ["killed", None])
    assert "forcefully exiting" not in "".join(run.logs())  # As torchrun says when it has waited in vain.


def test_a_job_that_is_always_killed_ends(jobs):
    run = jobs.shell("kill -KILL $$")

    assert (ended(run), run.attempt) == (("failed", "killed"), 10)
    assert "interrupted 10 times" in run.details()["error"]


def test_the_worker_delivers_the_spool_of_a_dead_job_before_its_outcome(jobs):
    script = """
        import os, pathlib, time, epochal
        os.environ["EPOCHAL_URL"] += "/wrong"
        run = epochal.init()
        run.log({"marker".upper(): 5}, step=1)  # The spool also holds this command line.
        spool = pathlib.Path(os.environ["EPOCHAL_JOB"], "spool")
        while not any("marker".upper().encode() in path.read_bytes() for path in spool.rglob("*") if path.is_file()):
            time.sleep(0.02)
        os._exit(1)
    """
    run = jobs.python(script)

    assert ended(run) == ("failed", "exit_code")
    assert curve(run, "MARKER") == [(1, 5)]


def test_no_process_outlives_a_job_that_ends_by_itself(jobs):
    run = jobs.shell(FAMILY + WAIT_FOR_GO)
    family = jobs.family()
    jobs.go()

    assert ended(run) == ("finished", None)
    assert living(family) == []


def test_the_folder_goes_after_a_success_and_stays_after_a_failure(jobs, worker):
    good = jobs.shell("mkdir -p cache/deep; touch cache/deep/file; chmod -R a-w cache")
    bad = jobs.shell("echo clue > core; exit 1")
    assert (ended(good)[0], ended(bad)[0]) == ("finished", "failed")

    wait_for(lambda: not [*worker.folder.glob(f"jobs/{good.id}-*"), *worker.folder.glob(f"jobs/{bad.id}-*")])
    assert not (worker.folder / "kept" / f"{good.id}-1").exists()
    assert (worker.folder / "kept" / f"{bad.id}-1/code/core").read_text() == "clue\n"
