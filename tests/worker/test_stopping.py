"""Cancel, timeout and grace, and stopping, draining and killing a worker."""

import signal

import psutil

from tests.support.rest import ok, on_disk
from tests.support.waiting import wait_for
from tests.worker.jobs import (
    FAMILY,
    TRAINING,
    WAIT_FOR_GO,
    WHOLE_CURVE,
    causes,
    curve,
    ended,
    living,
    output,
    wait_for_reason,
    wait_until,
)


def test_cancel_ends_grandchildren_in_their_own_sessions(jobs):
    run = jobs.shell(FAMILY + WAIT_FOR_GO, retries=3)
    family = jobs.family()
    run.cancel()

    assert (ended(run), run.attempt) == (("cancelled", "cancelled"), 1)
    assert living(family) == []


def test_a_timeout_cancels_the_job_even_if_it_then_exits_well(jobs):
    run = jobs.shell("trap 'exit 0' TERM; sleep 600 & wait", timeout=0.5, retries=3)
    assert (ended(run), run.attempt) == (("cancelled", "timeout"), 1)


def test_a_job_that_does_not_read_should_stop_gets_sigterm_and_its_grace(jobs):
    slow_save = 'touch "$SHARED/told"; until [ -e "$SHARED/saved" ]; do sleep 0.05; done; echo saved; exit 0'
    run = jobs.shell(f"trap '{slow_save}' TERM; {WAIT_FOR_GO}")
    jobs.wait_for_file()
    run.cancel()
    jobs.wait_for_file("told")

    assert (run.status, run.details()["job"]["grace"]) == ("running", 60)
    (jobs.shared / "saved").touch()
    assert ended(run) == ("cancelled", "cancelled")
    assert output(run).endswith("saved\n")


def test_a_job_that_ignores_the_stop_is_killed_after_its_grace(jobs):
    run = jobs.shell(f"trap '' TERM; {FAMILY}{WAIT_FOR_GO}", grace=0.2)
    family = jobs.family()
    run.cancel()

    assert ended(run) == ("cancelled", "cancelled")
    assert living(family) == []


def test_a_job_that_reads_should_stop_saves_and_gets_no_signal(jobs):
    wrapper = "trap 'echo signalled' TERM; python -c \"$SCRIPT\""
    run = jobs.shell(wrapper, env={"SCRIPT": TRAINING})
    jobs.wait_for_file()
    run.cancel()

    assert ended(run) == ("cancelled", "cancelled")
    assert run.checkpoint("latest").step == 3
    assert "signalled" not in output(run)


def test_stopping_a_busy_worker_lets_the_job_save_and_queues_it_again(own, start_worker, server):
    worker = start_worker()
    run = own.python(TRAINING.replace("zeros(1)", "zeros(7)"))  # No other run shares its blobs.
    own.wait_for_file()
    worker.popen.send_signal(signal.SIGTERM)

    assert worker.wait() == 0
    assert (run.status, causes(run), run.checkpoint("latest").step) == ("queued", ["worker_stopped"], 3)
    assert run.details()["waiting"].startswith("No ")
    assert list((worker.folder / "jobs").iterdir()) == []

    [copy] = (worker.folder / "copies").rglob("weight.safetensors")
    for blob in on_disk(server, copy.read_bytes()):  # Only the host's copy has step 3 now.
        blob.unlink()
    worker.start()
    assert (ended(run), curve(run)) == (("finished", None), WHOLE_CURVE)
    assert run.attempts()[1]["restored_step"] == 3
    assert list((worker.folder / "copies/v1").iterdir()) == []


def test_a_second_ctrl_c_does_not_wait_for_the_grace(own, start_worker):
    worker = start_worker()
    run = own.shell(f"trap '' TERM; {FAMILY}{WAIT_FOR_GO}", grace=600)
    family = own.family()
    worker.popen.send_signal(signal.SIGINT)
    worker.wait_for_output("Stopping run")
    worker.popen.send_signal(signal.SIGINT)

    assert worker.wait() == 0
    assert (run.status, living(family)) == ("queued", [])


def test_a_draining_worker_finishes_what_it_has_and_takes_nothing_new(own, start_worker, server):
    worker = start_worker("--slots", "2")
    address = f"/workers/{(worker.folder / 'id').read_text()}/drain"
    first = own.shell(WAIT_FOR_GO)
    own.wait_for_file()
    ok(server.api.post(address))
    second = own.shell("true")
    own.go()

    assert ended(first) == ("finished", None)
    wait_for_reason(second, "draining")
    ok(server.api.post(address, json={"drain": False}))
    assert ended(second) == ("finished", None)


def test_no_process_survives_sigkill_of_the_worker_and_no_retry_is_used(own, start_worker):
    worker = start_worker()
    flood = 'touch "$SHARED/waiting"; while echo more; do sleep 0.001; done'
    run = own.shell(f'test "$EPOCHAL_ATTEMPT" = 2 && exit; trap "" PIPE; {FAMILY}{flood}; exit 1')
    everything = own.family() + psutil.Process(worker.pid).children()
    worker.kill()

    wait_for(lambda: not living(everything), "the job's processes to end")
    worker.start()
    assert (ended(run), causes(run)) == (("finished", None), ["worker_died", None])


def test_a_job_whose_subreaper_is_killed_is_ended_and_queued_again(own, start_worker):
    worker = start_worker()
    script = f'test "$EPOCHAL_ATTEMPT" = 2 && exit; setsid sleep 600 & echo $! $$ > "$SHARED/pids"; {WAIT_FOR_GO}'
    run = own.shell(script)
    family = own.family()
    (subreaper,) = psutil.Process(worker.pid).children()
    subreaper.kill()

    assert (ended(run), causes(run)) == (("finished", None), ["killed", None])
    assert living(family) == []


def test_a_queued_job_can_be_cancelled_and_never_starts(own, start_worker):
    cancelled = own.shell("true").cancel()
    later = own.shell("true")
    start_worker()

    wait_until(later, "finished")
    assert (cancelled.status, cancelled.attempt) == ("cancelled", 0)


def test_a_preemptible_job_saves_yields_and_goes_on_after_the_urgent_one(own, start_worker):
    start_worker("--slots", "1")
    patient = own.python(TRAINING, preemptible=True)
    own.wait_for_file()
    urgent = own.shell('touch "$SHARED/go"', priority=1)

    assert (ended(urgent), ended(patient)) == (("finished", None), ("finished", None))
    assert (causes(patient), curve(patient)) == (["preempted", None], WHOLE_CURVE)
    assert patient.attempts()[1]["restored_step"] == 3


def test_a_job_that_comes_to_its_end_before_it_hears_of_its_preemption_has_finished(own, start_worker):
    start_worker("--slots", "1")
    script = """
        import os, pathlib, time, epochal
        epochal.init().should_stop
        pathlib.Path(os.environ["SHARED"], "waiting").touch()
        while os.environ["EPOCHAL_ATTEMPT"] == "1" and not pathlib.Path(os.environ["EPOCHAL_JOB"], "stop").exists():
            time.sleep(0.02)
    """
    patient = own.python(script, preemptible=True)
    own.wait_for_file()
    own.shell("true", priority=1)
    assert (ended(patient), causes(patient)) == (("finished", None), [None])
