"""What a job gets: its arguments, variables, token, config and policy, and a console."""

import json
import sys
from pathlib import Path

from tests.support.waiting import wait_for
from tests.worker.jobs import WAIT_FOR_GO, ended, output, wait_until


def test_config_is_filled_into_the_command(jobs):
    config = {"lr": 0.5, "name": "two words", "net": {"sizes": [1, 2]}}
    run = jobs.submit(
        "printf", "%s\\n", "--lr={config.lr}", "{config.name}", "{config.net.sizes}", "{x}", config=config
    )
    assert output(run).splitlines() == ["--lr=0.5", "two words", "[1, 2]", "{x}"]


def test_a_job_gets_the_workers_variables_and_its_own_but_never_the_workers_token(jobs, server):
    script = "import json, os; json.dump(dict(os.environ), open(os.environ['SHARED'] + '/env', 'w'))"
    run = jobs.python(script, env={"MINE": "a=b c"}, secrets={"KEY": "hunter2"})

    assert ended(run) == ("finished", None)
    seen = json.loads((jobs.shared / "env").read_text())
    assert (seen["INHERITED"], seen["MINE"], seen["KEY"]) == ("from the worker", "a=b c", "hunter2")
    assert (seen["EPOCHAL_RUN_ID"], seen["EPOCHAL_ATTEMPT"], seen["CUDA_VISIBLE_DEVICES"]) == (run.id, "1", "")
    assert seen["PATH"].startswith(f"{Path(sys.executable).parent}:")
    assert server.token not in json.dumps(seen)
    assert "EPOCHAL_ADMIN_TOKEN" not in seen


def test_a_jobs_token_reaches_only_its_run_and_ends_with_it(jobs, server):
    other = jobs.shell("true")
    run = jobs.shell(f'printf %s "$EPOCHAL_TOKEN" > "$SHARED/token"; {WAIT_FOR_GO}')
    jobs.wait_for_file()

    with server.http((jobs.shared / "token").read_text()) as api:
        assert api.get(f"/runs/{run.id}").status_code == 200
        assert api.get(f"/runs/{other.id}/console").status_code == 403
        assert api.post("/jobs", json={"project": jobs.project, "command": ["true"]}).status_code == 403
        jobs.go()
        run.wait(60)
        assert api.get(f"/runs/{run.id}").status_code == 401


def test_output_arrives_while_the_job_runs_and_a_secret_is_masked_across_pieces(jobs):
    script = f'printf "key: hunt"; {WAIT_FOR_GO}; echo "er2 $EPOCHAL_TOKEN"; echo "again $KEY" >&2; exit 3'
    run = jobs.shell(script, secrets={"KEY": "hunter2"})

    wait_for(lambda: "".join(run.logs()) == "key: ", "live output")
    assert run.status == "running"
    jobs.go()

    assert output(run) == "key: *** ***\nagain ***\n"
    assert "hunter2" not in json.dumps([run.details(), run.attempts()])


def test_a_scripts_output_is_recorded_once_and_masked(jobs):
    script = "import epochal, os\nwith epochal.init():\n    print('mine', os.environ['KEY'])"
    assert output(jobs.python(script, secrets={"KEY": "hunter2"})) == "mine ***\n"


def test_any_bytes_and_a_flood_can_be_printed(jobs):
    script = r"import sys; sys.stdout.buffer.write(b'\xff\0' + 'é'.encode() * 600_000 + b'end\0'); sys.exit(1)"
    run = jobs.python(script)

    assert output(run) == "\ufffd\0" + "é" * 600_000 + "end\0"
    assert run.details()["error"].endswith("éend")


def test_the_jobs_config_and_policy_win_over_the_scripts_key_by_key(jobs):
    script = """
        import argparse, epochal
        args = argparse.Namespace(lr=1, batch=8)
        policy = {"last": 1, "best": [{"metric": "loss", "mode": "min"}]}
        with epochal.init(project="ignored", id="ignored", config=args, policy=policy) as run:
            print(args.lr, args.batch, run.id)
            for step in range(1, 6):
                run.save({"step": step}, step=step, metrics={"loss": step})
    """
    run = jobs.python(script, config={"lr": 2}, policy={"last": 2})

    assert output(run) == f"2 8 {run.id}\n"
    assert run.config == {"lr": 2, "batch": 8}
    assert [checkpoint.step for checkpoint in run.checkpoints()] == [1, 4, 5]


def test_a_worker_serves_a_queue_named_after_itself(jobs):
    assert ended(jobs.shell("true", queue="common-worker")) == ("finished", None)


def test_a_worker_runs_as_many_jobs_as_it_has_slots(jobs):
    first, second, third = (jobs.shell(WAIT_FOR_GO) for _ in range(3))
    wait_until(second, "running")
    wait_for(lambda: "free slot" in third.details()["waiting"])

    assert (first.status, third.status) == ("running", "queued")
    jobs.go()
    assert [ended(run) for run in (first, second, third)] == [("finished", None)] * 3


def test_python_means_the_chosen_one_whatever_it_is_called(own, start_worker, tmp_path):
    chosen = tmp_path / "bin" / "python3.99"
    chosen.parent.mkdir()
    chosen.write_text('#!/bin/sh\necho "chosen $1"\n')
    chosen.chmod(0o755)
    worker = start_worker("--python", chosen)

    assert output(own.shell("python a; python3 b; python3.99 c")) == "chosen a\nchosen b\nchosen c\n"
    assert "runs only commands" in worker.output
