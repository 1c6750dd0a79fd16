"""Commands that start, stop and place jobs, with a real worker."""

import signal
from pathlib import Path

import pytest

from tests.support.processes import EPOCHAL, Process
from tests.support.rest import Run, ok
from tests.support.waiting import wait_for

SCRIPT = """
import epochal

with epochal.init(config={"add": 1}) as run:
    state = {"total": 0}
    restored = run.restore(state)
    step = restored.step + 1 if restored else 1
    state["total"] += run.config["add"]
    run.log(state, step=step)
    run.save(state, step=step)
    print("total", state["total"])
"""

pytestmark = pytest.mark.usefixtures("worker")


def view(server, run_id):
    return ok(server.api.get(f"/runs/{run_id}"))


def test_submit_passes_on_every_flag_and_prints_only_the_id(cli, server, project, monkeypatch):
    monkeypatch.setenv("KEY", "hunter2")
    flags = (
        f"--project {project} --name n --tag a --tag b --group g --gpus 2 --queue nowhere --priority 3 --retries 4"
        " --timeout 2h --grace 5m --env A=b=c --secret KEY --keep-last 3 --keep-best val:acc:max:2"
        " --outputs *.pt --outputs logs --preemptible --stall 15m --on-nan rollback --rollback-set lr=0.001"
    )
    result = cli("submit", "classify", "lr=1e-2", *flags.split())
    run = view(server, result.text.strip())

    assert (run["project"], run["name"], run["tags"], run["group"]) == (project, "n", ["a", "b"], "g")
    assert run["config"] == {"lr": 0.01}
    assert (run["policy"]["last"], run["policy"]["best"]) == (3, [{"metric": "val:acc", "mode": "max", "keep": 2}])
    assert run["job"] == {
        "recipe": "classify",
        "command": None,
        "code": None,
        "env": {"A": "b=c"},
        "secrets": ["KEY"],
        "stored_secrets": {},
        "gpus": 2,
        "queue": "nowhere",
        "priority": 3,
        "retries": 4,
        "timeout": 7200,
        "outputs": ["*.pt", "logs"],
        "grace": 300,
        "nodes": 1,
        "environment": "auto",
        "after": [],
        "inputs": {},
        "preemptible": True,
        "stall": 900,
        "on_nan": "rollback",
        "rollback_set": {"lr": 0.001},
        "rollbacks": 3,
    }
    assert "'nowhere'" in result.err
    assert cli("cancel", run["id"]).text == f"Run {run['id']} is cancelled.\n"


def test_submit_runs_a_command_in_this_folder_and_follows_it(cli):
    Path("say.sh").write_text('echo "$@"')
    result = cli("submit", "--follow", "lr=0.5", "--", "sh", "say.sh", "--name", "{config.lr}", "--", "a=b")

    run_id, said = result.text.splitlines()
    assert said == "--name 0.5 -- a=b"
    assert result.err.endswith(f"Run {run_id} is finished.\n")


def test_following_a_job_that_fails_exits_with_1(cli):
    result = cli("submit", "-f", "--", "sh", "-c", "exit 3")
    assert (result.status, result.err.endswith("is failed (exit code 3).\n")) == (1, True)


def test_ctrl_c_while_following_leaves_the_job_running_until_it_is_cancelled(cli, server, tmp_path):
    command = [*EPOCHAL, "submit", "-f", "--", "sh", "-c", "echo started; sleep 600"]
    with Process(command, server.client_environment(tmp_path), tmp_path / "log", cwd=Path.cwd()) as follower:
        follower.wait_for_output("started")
        follower.popen.send_signal(signal.SIGINT)
        assert follower.wait() == 130
    run_id = follower.output.split()[0]

    assert f"epochal cancel {run_id}" in follower.output
    assert cli("workers").rows[1][:2] == ["bench", "busy"]
    assert "told to stop" in cli("cancel", run_id).text
    wait_for(lambda: view(server, run_id)["status"] == "cancelled")


def test_resume_and_fork_go_on_from_a_checkpoint(cli, server):
    Path("train.py").write_text(SCRIPT)
    run_id = cli("submit", "-f", "--", "python", "train.py").rows[0][0]

    assert cli("resume", run_id, "-f").rows == [[run_id], ["total", "1"], ["total", "2"]]

    (fork_id,), *_, total = cli("fork", run_id, "step:1", "add=10", "--name", "bolder", "-f").rows
    assert total == ["total", "11"]
    assert Run(server.api, view(server, fork_id)).curve("total") == [(1, 1), (2, 11)]
    assert Run(server.api, view(server, run_id)).curve("total") == [(1, 1), (2, 2)]
    assert f"{run_id} at step 1" in cli("show", fork_id).text


def test_a_plain_scripts_run_says_how_to_go_on(cli, trained):
    assert 'resume="must"' in cli("resume", trained.id).error
    assert 'resume="must"' in cli("fork", trained.id).err


def test_workers_can_be_listed_and_drained(cli):
    (listed,) = cli("workers", "--json").json
    assert (listed["name"], listed["queues"]) == ("bench", ["default", "bench"])

    assert "draining" in cli("drain", "bench").text
    assert cli("workers").rows[1][:2] == ["bench", "draining"]
    assert "takes jobs again" in cli("drain", listed["id"], "--undo").text
    assert not cli("workers", "--json").json[0]["draining"]
    assert "is cleared" in cli("clear", "bench").text


def test_a_second_worker_needs_its_own_folder(cli, worker):
    assert str(worker.folder) in cli("worker", "--dir", worker.folder).error
