"""Against the real slurmctld and slurmd."""

import psutil
import pytest

from tests.support.processes import Worker
from tests.support.waiting import wait_for
from tests.support.wheels import wheel
from tests.worker.jobs import (
    TRAINING,
    WAIT_FOR_GO,
    WHOLE_CURVE,
    causes,
    curve,
    ended,
    output,
    wait_for_reason,
    wait_until,
)

COUNT = 'echo "$EPOCHAL_RUN_ID" >> "$SHARED/starts"'


@pytest.fixture(scope="module")
def worker(slurm, server, tmp_path_factory):
    flags = ("--slurm", "--sbatch", "-p other", "--queue", "slurm", "--name", "login")
    with Worker(server, tmp_path_factory.mktemp("it's $slurm"), *flags, SLURM_CONF=slurm.config) as worker:
        yield worker


def test_jobs_wait_in_slurm_and_run_once_whatever_becomes_of_the_worker(jobs, slurm, worker, server, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "note").write_text("from the snapshot\n")
    script = f'{COUNT}; {WAIT_FOR_GO}; cat note; echo "$KEY $CUDA_VISIBLE_DEVICES $SLURM_JOB_PARTITION $0"'
    first = jobs.submit("sh", "-c", script, "$(id)", code=tmp_path / "code", gpus=2, secrets={"KEY": "s3cr3t-value"})
    jobs.wait_for_file()
    second, cancelled = jobs.shell(f"{COUNT}; echo broken; exit 3", gpus=0.5), jobs.shell(COUNT, gpus=1)
    refused = jobs.shell(COUNT, gpus=3)
    for run in (second, cancelled):
        wait_for_reason(run, "is pending: ")
    assert (first.status, second.status) == ("running", "queued")
    assert ended(refused) == ("failed", "slurm_refused")
    assert "Requested node configuration is not available" in refused.details()["error"]
    shown = [" ".join(process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"])]
    assert not any("s3cr3t-value" in line for line in shown)
    saved = [path.read_bytes() for path in (slurm.folder / "state").glob("hash.*/*/*")]
    assert saved
    assert not any(secret in data for data in saved for secret in (b"s3cr3t-value", server.token.encode()))

    worker.stop()
    assert first.status == "running"
    assert cancelled.cancel().status == "cancelled"
    # As if it had died before it could note the id.
    (worker.folder / "jobs" / f"{second.id}-1" / "slurm" / "submitted").unlink()
    worker.start()
    wait_for(lambda: slurm.jobs(cancelled)[0][1] == "CANCELLED", "Slurm to cancel it")
    wait_for_reason(second, "is pending: ")
    worker.kill()
    jobs.go()
    wait_for(lambda: [state for _, state in slurm.jobs(second)] == ["COMPLETED"], "both to end with no worker")
    worker.start()

    assert (ended(first), output(first)) == (("finished", None), "from the snapshot\n*** 0,1 other $(id)\n")
    assert (ended(second), second.details()["error"]) == (("failed", "exit_code"), "broken")
    assert (jobs.shared / "starts").read_text().split() == [first.id, second.id]
    assert [run.attempt for run in (first, second)] == [1, 1]


def test_a_time_limit_and_a_preemption_save_and_queue_it_again(jobs, slurm, worker):
    run = jobs.python(
        TRAINING.replace("step == 3:", "step in (2, 3, 4):").replace("/waiting", '/waiting" + str(step) + "')
    )
    jobs.wait_for_file("waiting2")
    slurm.run("scancel", "--batch", "--signal=USR1", slurm.jobs(run)[0][0])
    jobs.wait_for_file("waiting3")
    slurm.run("scontrol", "requeue", slurm.jobs(run)[1][0])
    jobs.wait_for_file("waiting4")
    assert len(list((worker.folder / "copies").rglob("weight.safetensors"))) == 1
    jobs.go()

    assert ended(run) == ("finished", None)
    assert causes(run) == ["time_limit", "preempted", None]
    assert [attempt["restored_step"] for attempt in run.attempts()] == [None, 2, 3]
    assert curve(run) == WHOLE_CURVE
    assert [state for _, state in slurm.jobs(run)] == ["COMPLETED", "CANCELLED", "COMPLETED"]


@pytest.mark.exhaustive
def test_a_controller_that_is_down_is_waited_out_and_a_cancel_leaves_the_grace(jobs, slurm):
    slurm.controller.stop()
    run = jobs.shell(f"trap 'echo saved; exit 0' TERM; {WAIT_FOR_GO}")
    wait_for_reason(run, "Unable to contact slurm controller")
    slurm.controller.start()
    jobs.wait_for_file()
    run.cancel()

    wait_until(run, "cancelled")
    assert (causes(run), output(run).split()[-1]) == (["cancelled"], "saved")


def test_outputs_are_stored_and_put_back(jobs):
    run = jobs.shell("echo attempt >> count; [ $(wc -l < count) = 2 ]", retries=1)
    assert (ended(run), run.attempt) == (("finished", None), 2)
    assert (run.download_files(jobs.shared) / "count").read_text() == "attempt\n" * 2


def test_a_job_gets_and_scores_its_input(jobs, saved_input):
    script = "import epochal; epochal.Client().inputs['m'].score({'size': len(open('m/model.bin').read())})"
    run = jobs.python(script, inputs={"m": saved_input})
    assert (ended(run), run.files()) == (("finished", None), [])
    assert jobs.client.run(saved_input.partition(":")[0]).checkpoint("latest").metrics == {"size": 7}


def test_a_node_builds_the_jobs_environment_in_the_workers_cache(jobs, worker, tmp_path):
    wheel(tmp_path / "code/wheels", "alpha", "1")
    (tmp_path / "code/requirements.txt").write_text("--find-links wheels\nalpha")
    run = jobs.shell("alpha && epochal --version", code=tmp_path / "code", env={"PIP_NO_INDEX": "1"})
    assert ended(run) == ("finished", None), output(run)
    assert "alpha 1 " in output(run)
    assert len(list(worker.folder.glob("environments/*/built/*/ready.json"))) == 1
