"""What is decided about a job's nodes, as pure functions."""

import pytest

from epochal import UsageError
from epochal._client.console import Lines
from epochal.protocol.files import RunFile
from epochal.protocol.nodes import Contact, first_cause
from epochal.protocol.runs import FinishAttempt, Job
from epochal_worker.job import addresses, distributed, outputs
from epochal_worker.job.outcome import Ending, NodeEnding, classify
from epochal_worker.job.peers import targets

GLOO = "RuntimeError: [/pytorch/third_party/gloo/gloo/transport/tcp/pair.cc:547] Connection closed by peer [10.0.0.2]"
WATCHDOG = "[rank2]:[E101 ProcessGroupNCCL.cpp:685] [Rank 2] Watchdog caught collective operation timeout: WorkNCCL\n"
OWN = "ValueError: bad batch"


def raised(*exceptions, rank=None):
    chained = "\n\nDuring handling of the above exception, another exception occurred:\n\n"
    text = chained.join(f'Traceback (most recent call last):\n  File "t.py", line 1\n{one}' for one in exceptions)
    return "".join(f"{'' if rank is None else f'[rank{rank}]: '}{line}\n" for line in text.splitlines())


def summary(rank, code=1):
    reason = f"Signal {-code} (SIG{'KILL' if code == -9 else 'SEGV'}) received by PID 7" if code < 0 else "To enable"
    return raised("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ") + (
        f"====\nt.py FAILED\nRoot Cause (first observed failure):\n[0]:\n  rank      : {rank} (local_rank: 0)\n"
        f"  exitcode  : {code} (pid: 7)\n  traceback : {reason}\n====\n"
    )


@pytest.mark.parametrize(
    ("output", "told", "expected"),
    [
        (raised(OWN, rank=3) + summary(3), None, ("failed", "exit_code", 3)),
        (raised(GLOO, rank=2) + summary(2), None, ("failed", "peer_failed", 2)),
        (raised(OWN, rank=3) + raised(GLOO, rank=2) + summary(2), None, ("failed", "exit_code", 3)),
        (raised(OWN, GLOO, rank=3) + summary(3), None, ("failed", "exit_code", 3)),
        (raised(GLOO, OWN, rank=3) + summary(3), None, ("failed", "peer_failed", 3)),
        (raised(OWN) + raised(GLOO, rank=2) + summary(2), None, ("failed", "peer_failed", 2)),
        (raised(OWN) + raised(GLOO) + summary(3), None, ("failed", "exit_code", 3)),
        (raised(GLOO, rank=2) + summary(3, -11), None, ("failed", "exit_code", 3)),
        (raised(GLOO, rank=2) + summary(3, -9), None, ("interrupted", "killed", 3)),
        (WATCHDOG + summary(2, -6), None, ("failed", "peer_failed", 2)),
        (
            raised(f"epochal._errors.RankError: Rank 1 failed: {raised(OWN)}", rank=0),
            None,
            ("failed", "peer_failed", 0),
        ),
        (raised("torch.distributed.DistNetworkError: address already in use"), None, ("failed", "exit_code", None)),
        (raised("torch.OutOfMemoryError: CUDA out of memory.", rank=3), "peer_stopped", ("failed", "out_of_memory", 3)),
        (raised(GLOO, rank=2), "peer_stopped", ("interrupted", "peer_stopped", None)),
        (raised(OWN, rank=2), "cancelled", ("cancelled", "cancelled", None)),
    ],
)
def test_a_node_names_the_rank_that_failed_by_itself(output, told, expected):
    report = classify(Ending(1, told, output=output, among=NodeEnding(1, output=output)))
    assert (report.outcome, report.cause, report.rank, report.node) == (*expected, 1)


def test_an_exception_that_is_not_printed_yet_counts():
    report = classify(Ending(None, "peer_stopped", among=NodeEnding(0, errors={0: raised(OWN)})))
    assert (report.outcome, report.rank) == ("failed", 0) and OWN in report.error


def test_a_collectives_error_in_a_partition_is_an_interruption():
    report = classify(Ending(1, among=NodeEnding(0, output=raised(GLOO, rank=0), trouble="Node 1 is silent.")))
    assert (report.outcome, report.cause) == ("interrupted", "unreachable")


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("failed peer_failed", "failed out_of_memory"),
        ("failed exit_code", "interrupted worker_died"),
        ("failed unreachable", "interrupted lease_expired"),
        ("failed peer_failed", "interrupted unreachable"),
        ("interrupted preempted", "cancelled timeout"),
        ("interrupted preempted", "interrupted worker_stopped"),
    ],
)
def test_an_ending_that_explains_an_earlier_one_is_the_cause(earlier, later):
    words = [text.split() for text in (earlier, later)]
    endings = [FinishAttempt(outcome=outcome, cause=cause, node=node) for node, (outcome, cause) in enumerate(words)]
    verdict = first_cause(endings, ["a", "b"])
    assert [verdict.outcome, verdict.cause] == words[1]


@pytest.mark.parametrize(
    ("command", "gpus", "more"),
    [
        ("python train.py", 1, {}),
        ("accelerate launch train.py", 4, {"PET_NPROC_PER_NODE": "4"}),
        ("torchrun train.py", 4, {"PET_NPROC_PER_NODE": "4", "PET_MASTER_PORT": "5"}),
        ("torchrun --nnodes 2 --master-addr a train.py", 0.5, {}),
        ("sh -c ${MASTER_PORT}", 0, {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "5"}),
    ],
)
def test_a_job_of_one_node_gets_only_what_its_launcher_needs(command, gpus, more):
    assert distributed.on_one_node(command.split(), gpus, lambda: 5) == {"NNODES": "1", "NODE_RANK": "0", **more}


def test_torchrun_gets_an_ipv6_address_in_brackets_and_the_jobs_own_port():
    job = Job.model_construct(gpus=8, env={"MASTER_PORT": "7"})
    given = distributed.on_several_nodes(1, [Contact(address="::1", port=5)] * 2, job, {"GLOO_SOCKET_IFNAME": "ib0"})
    names = ("MASTER_ADDR", "PET_MASTER_ADDR", "PET_MASTER_PORT", "PET_NPROC_PER_NODE", "GLOO_SOCKET_IFNAME")
    assert [given[name] for name in names] == ["::1", "[::1]", "7", "8", "ib0"]


@pytest.mark.parametrize("address", ["", "0.0.0.0", "::", "10.0.0.1:29500", "http://a", "10.0.0.256", "a b"])
def test_an_address_that_no_node_could_call_is_refused(address):
    with pytest.raises(UsageError):
        addresses.check(address)


def test_every_node_calls_node_0_and_only_a_few_others():
    assert [targets(node, 2) for node in (0, 1)] == [{1}, {0}]
    assert all(0 in targets(node, 1024) and len(targets(node, 1024)) <= 8 for node in range(1, 1024))


def test_lines_of_nodes_are_never_mixed():
    lines, pieces = Lines(), [(0, "a"), (1, "b\r\nc"), (0, "a\n\r5%\r9%")]
    shown = "".join(lines.feed(*piece) for piece in pieces) + lines.finish()
    assert shown == "[node 1] b\r\n[node 0] aa\n\r[node 0] 5%\r[node 0] 9%\n[node 1] c\n"


def test_a_node_that_was_lost_gets_the_newer_model_and_keeps_its_other_files():
    stored = [RunFile.model_construct(path=path, node=0, attempt=2) for path in ("last.ckpt", "part.pt", "a/b", "c")]
    stored += [RunFile.model_construct(path=f"node-1/{path}", node=1, attempt=1) for path in ("part.pt", "a")]
    stored += [RunFile.model_construct(path="node-1/last.ckpt", node=1, attempt=1, outdated=True)]
    assert {file.path for file in outputs.for_node(stored, 1)} == {"last.ckpt", "node-1/part.pt", "node-1/a", "c"}
