import re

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


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("Unable to contact slurm controller (connect failure)", commands.Unavailable),
        ("QOSMaxSubmitJobPerUserLimit", commands.Unavailable),
        ("AssocGrpSubmitJobsLimit", commands.Unavailable),
        ("Required partition not available (inactive or drain)", commands.Unavailable),
        ("Requested operation is presently disabled", commands.Unavailable),
        ("QOSMaxWallDurationPerJobLimit", commands.Refused),
        ("Invalid partition name specified", commands.Refused),
    ],
)
def test_only_a_refusal_that_will_last_fails_a_job(message, kind):
    with pytest.raises(kind, match=re.escape(message)):
        commands.run("sh", "-c", 'echo "sbatch: error: $0" >&2; exit 1', message)


def test_an_order_of_a_newer_format_is_refused_by_name(tmp_path):
    files = SlurmFiles(tmp_path)
    files.folder.mkdir()
    files.order.write_text('{"version": 3}')
    with pytest.raises(epochal.EpochalError, match="format 3"):
        files.read_order()


def test_a_missing_command_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(commands.Unavailable, match=r"sbatch.*PATH"):
        Cluster([], tmp_path).find("any", since=0)


def test_only_one_slurm_job_begins_an_attempt(tmp_path):
    files = SlurmFiles(tmp_path)
    files.folder.mkdir()
    assert [files.begin(slurm_id) for slurm_id in ("7", "8", "7")] == [True, False, False]
    assert files.began.read_text() == "7"


def test_several_nodes_get_their_gpus_each():
    words = options.for_job(options.parse(["-N 1 --gpus=a100:{gpus}"]), 4, 60, nodes=3)
    assert words[:-1] == ["--ntasks-per-node=1", "-N", "1", "--gpus-per-node=a100:4", "--nodes=3"]


@pytest.mark.parametrize(
    ("endings", "hosts", "expected"),
    [
        ([(1, "finished", None), (0, "finished", None)], ["a", "b"], ("finished", None, None)),
        ([(0, "interrupted", "peer_stopped"), (1, "failed", "exit_code")], ["a", "b"], ("failed", "exit_code", "(b)")),
        ([(0, "finished", None)], ["a", "b"], ("interrupted", "killed", "(b)")),
        ([(0, "interrupted", "preempted")], ["a", "b"], ("interrupted", "killed", "(b)")),
        ([], ["a", None], ("failed", "setup", "node 1")),
        ([(0, "interrupted", "peer_stopped"), (1, "finished", None)], ["a", "b"], ("interrupted", "node_failed", None)),
    ],
)
def test_the_nodes_words_and_silences_make_one(endings, hosts, expected):
    words = [FinishAttempt(node=node, outcome=outcome, cause=cause) for node, outcome, cause in endings]
    report = verdict.of_nodes(words, hosts, "")
    assert (report.outcome, report.cause, report.node) == (*expected[:2], None)
    assert (expected[2] or "") in (report.error or "")
