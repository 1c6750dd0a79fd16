import pytest

import epochal
from epochal.protocol.runs import FinishAttempt
from epochal_worker.agent.slurm import commands, options, verdict
from epochal_worker.agent.slurm.cluster import Cluster
from epochal_worker.agent.slurm.files import SlurmFiles

FINISHED = FinishAttempt(outcome="finished", exit_code=0)
KILLED = FinishAttempt(outcome="interrupted", cause="killed")
TIMED_OUT = FinishAttempt(outcome="cancelled", cause="timeout")


@pytest.mark.parametrize(
    ("state", "began", "seen", "log", "expected"),
    [
        ("COMPLETED", True, FINISHED, "", ("finished", None)),
        (None, True, FINISHED, "", ("finished", None)),
        ("TIMEOUT", True, FINISHED, "", ("interrupted", "time_limit")),
        ("PREEMPTED", True, None, "", ("interrupted", "preempted")),
        ("PREEMPTED", True, TIMED_OUT, "", ("cancelled", "timeout")),
        ("NODE_FAIL", True, None, "", ("interrupted", "node_failed")),
        ("CANCELLED", False, None, "", ("cancelled", "cancelled")),
        ("OUT_OF_MEMORY", True, KILLED, "", ("failed", "out_of_memory")),
        ("OUT_OF_MEMORY", True, FINISHED, "", ("finished", None)),
        ("FAILED", True, None, "", ("interrupted", "killed")),
        ("FAILED", False, None, "", ("failed", "setup")),
        (None, False, None, "No module named epochal_worker", ("failed", "setup")),
        (None, False, None, "", ("interrupted", "killed")),
    ],
)
def test_slurms_word_and_the_nodes_make_the_outcome(state, began, seen, log, expected):
    report = verdict.decide("7", state, began, seen, log)
    assert (report.outcome, report.cause) == expected


@pytest.mark.parametrize(
    ("texts", "gpus", "expected"),
    [
        (["-p gpu", "--comment='a b'"], 2, ["-p", "gpu", "--comment=a b", "--gres=gpu:2"]),
        (["--gres=gpu:a100:{gpus}"], 2, ["--gres=gpu:a100:2"]),
        (["--gres=gpu:a100:{gpus}"], 0, []),
    ],
)
def test_the_options_of_a_job(texts, gpus, expected):
    assert options.for_job(options.parse(texts), gpus, 60) == ["--nodes=1", *expected, "--signal=B:USR1@70"]


@pytest.mark.parametrize("text", ["gpu", "--array=1-9", "-Jname", "--comment='open", "-G {gpus}"])
def test_options_that_cannot_work_are_refused(text):
    with pytest.raises(epochal.EpochalError, match="--sbatch"):
        options.parse([text])


def test_slurms_times_are_read():
    assert [commands.seconds(text) for text in ("0:59", "1:00:01", "2-00:01:00", "UNLIMITED")] == [
        59,
        3601,
        172860,
        None,
    ]


def test_a_missing_command_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(commands.Unavailable, match="sbatch is not on the worker's PATH"):
        Cluster([], tmp_path).find("any", since=0)


def test_only_one_slurm_job_begins_an_attempt(tmp_path):
    files = SlurmFiles(tmp_path)
    files.folder.mkdir()
    assert [files.begin(slurm_id) for slurm_id in ("7", "8", "7")] == [True, False, False]
    assert files.began.read_text() == "7"
