"""Jobs of two nodes, on workers that share this host and no folder."""

import json
from contextlib import ExitStack

import pytest

import epochal
from tests.support.processes import Worker
from tests.support.waiting import wait_for
from tests.worker.jobs import Jobs, ended, output, unique_queue

TRAINING = """
import os, time, epochal
run = epochal.init()
import torch
torch.distributed.init_process_group("gloo")
state = {"weight": torch.zeros(1)}
restored = run.restore(state)
step = restored.step if restored else 0
if restored:
    print("restored", step, state["weight"].item())
    torch.distributed.barrier()
    if run.rank == 1:
        raise ValueError("only here")
while not run.should_stop:
    share = torch.tensor([run.rank + 1.0])
    torch.distributed.all_reduce(share)
    state["weight"] += share
    step += 1
    open(os.environ["SHARED"] + "/waiting", "w").close()
    time.sleep(0.02)
run.save(state, step=step)
print("saved", step)
"""


@pytest.fixture(scope="module")
def queue(server, tmp_path_factory):
    name = unique_queue()
    with ExitStack() as stack:
        for _ in range(2):
            stack.enter_context(Worker(server, tmp_path_factory.mktemp("node"), "--queue", name, "--slots", "2"))
        yield name


@pytest.fixture
def jobs(server, queue, project, tmp_path):
    with epochal.Client(server.url, server.token) as client:
        jobs = Jobs(client, project, queue, tmp_path / "shared")
        yield jobs
        jobs.go()


def test_two_jobs_share_hosts_and_each_node_has_its_variables_and_system_series(jobs):
    script = """
        import json, os, socket, time
        names = "NNODES NODE_RANK MASTER_ADDR MASTER_PORT PET_NNODES PET_NPROC_PER_NODE GLOO_SOCKET_IFNAME RANK"
        if os.environ["NODE_RANK"] == "0":
            held = socket.socket()
            held.bind(("", int(os.environ["MASTER_PORT"])))
        with open("%(SHARED)s/%(EPOCHAL_RUN_ID)s-%(NODE_RANK)s" % os.environ, "w") as file:
            json.dump([os.environ.get(name) for name in names.split()], file)
        while not os.path.exists(os.environ["SHARED"] + "/go"):
            time.sleep(0.05)
    """
    first = jobs.python(script, nodes=2, env={"EPOCHAL_SYSTEM_SECONDS": "0.2"})
    second = jobs.python(script, nodes=2, env={"PET_NPROC_PER_NODE": "3", "NODE_RANK": "7"})
    wait_for(lambda: len(list(jobs.shared.iterdir())) == 4, "all four nodes")
    series = {"system/node0/cpu_percent", "system/node1/cpu_percent", "system/node1/process_memory_bytes"}
    wait_for(lambda: series <= set(first.details()["summary"]), "each node's series")
    jobs.go()

    ports = set()
    for run, ranks in ((first, "1"), (second, "3")):
        assert ended(run) == ("finished", None)
        seen = [json.loads((jobs.shared / f"{run.id}-{node}").read_text()) for node in "01"]
        ports.add(port := seen[0][3])
        assert seen == [["2", node, "127.0.0.1", port, "2", ranks, "lo", None] for node in "01"]
    assert len(ports) == 2


@pytest.mark.slow
def test_ranks_save_together_at_a_cancel_restore_together_and_the_one_that_fails_is_named(jobs, tmp_path):
    (code := tmp_path / "code").mkdir()
    (code / "train.py").write_text(TRAINING)
    run = jobs.submit("torchrun", "train.py", nodes=2, code=code, grace=600)
    jobs.wait_for_file()
    run.cancel()
    assert ended(run) == ("cancelled", "cancelled")
    step = run.checkpoint("latest").step
    assert output(run).count(f"saved {step}\n") == 2

    run.resume()
    assert ended(run) == ("failed", "exit_code")
    assert output(run).count(f"restored {step} {3.0 * step}\n") == 2
    where, _, traceback = run.details()["error"].partition("\n")
    assert "node 1" in where and "rank 1" in where and "ValueError: only here" in traceback
