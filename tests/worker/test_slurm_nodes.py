"""Jobs of two nodes, against a real slurmctld and two real slurmd."""

import re

import psutil
import pytest

from tests.support.processes import Worker
from tests.support.waiting import wait_for
from tests.worker.jobs import WAIT_FOR_GO, causes, ended, output, saved_though_killed, wait_for_reason

HOLD = WAIT_FOR_GO.replace("/waiting", "/waiting-$EPOCHAL_ATTEMPT-$NODE_RANK")
COLLECTIVE = """
import os, torch
torch.distributed.init_process_group("gloo")
torch.distributed.all_reduce(total := torch.ones(1))
print("ranks", int(total))
if os.environ["RANK"] == "1":
    raise ValueError("the second rank is on fire")
torch.distributed.barrier()
"""


@pytest.fixture(scope="module")
def worker(slurm, server, tmp_path_factory):
    flags = ("--slurm", "--sbatch", "-p pair", "--queue", "pair", "--name", "pair-login")
    with Worker(server, tmp_path_factory.mktemp("pair"), *flags, SLURM_CONF=slurm.config) as worker:
        yield worker


def wait_for_both(jobs, attempt=1):
    for node in (0, 1):
        jobs.wait_for_file(f"waiting-{attempt}-{node}")


def test_each_node_has_its_own_folder_console_and_outputs_with_no_worker(jobs, slurm, worker):
    variables = "$SLURMD_NODENAME $PET_NODE_RANK/$PET_NNODES gpu$CUDA_VISIBLE_DEVICES ${SLURM_NTASKS-alone} $KEY"
    script = f'echo $NODE_RANK > mine-$NODE_RANK; {HOLD}; echo "{variables}" $(ls)'
    jobs.client.set_secret("KEY", "s3cr3t-value", project=jobs.project)
    run = jobs.shell(script, nodes=2, gpus=1, secrets=["KEY"])
    wait_for_both(jobs)
    assert not list(worker.folder.rglob("order.json"))
    worker.kill()
    jobs.go()
    wait_for(lambda: [state for _, state in slurm.jobs(run)] == ["COMPLETED"], "it to end with no worker")
    worker.start()

    assert (ended(run), run.attempt) == (("finished", None), 1)
    assert ["".join(run.logs(node=node)) for node in (0, 1)] == [
        "n1 0/2 gpu0 alone *** mine-0\n",
        "n2 1/2 gpu0 alone *** mine-1\n",
    ]
    assert [node["host"] for node in run.attempts()[0]["nodes"]] == ["n1", "n2"]
    assert sorted(path.name for path in run.download_files(jobs.shared / "got").rglob("mine-*")) == ["mine-0", "mine-1"]
    wait_for(lambda: not list((worker.folder / "jobs").iterdir()), "its folder to go")


def test_a_bare_torchrun_joins_the_nodes_and_the_first_failure_is_the_cause(jobs, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "train.py").write_text(COLLECTIVE)
    run = jobs.submit("torchrun", "train.py", code=tmp_path / "code", nodes=2)

    assert ended(run) == ("failed", "exit_code")
    assert output(run).count("ranks 2") == 2
    assert re.search(r"node 1 \(n2\).*rank 1.*the second rank is on fire", run.details()["error"], re.DOTALL)


@pytest.mark.exhaustive
def test_every_node_saves_at_a_time_limit_a_preemption_and_a_cancel(jobs, slurm):
    run = jobs.shell(f"trap 'sleep 0.5; echo saved $EPOCHAL_ATTEMPT $NODE_RANK; exit 0' TERM; {HOLD}", nodes=2)
    wait_for_both(jobs, 1)
    slurm.run("scancel", "--batch", "--signal=USR1", slurm.jobs(run)[0][0])
    wait_for_both(jobs, 2)
    slurm.run("scontrol", "requeue", slurm.jobs(run)[1][0])
    wait_for_both(jobs, 3)
    run.cancel()

    assert (ended(run)[0], causes(run)) == ("cancelled", ["time_limit", "preempted", "cancelled"])
    assert sorted(re.findall(r"saved (\d) (\d)", output(run))) == [(a, node) for a in "123" for node in "01"]


@pytest.mark.exhaustive
def test_a_killed_supervisor_and_a_failed_node_queue_it_again(jobs, slurm):
    run = jobs.shell(f'echo $PPID > "$SHARED/parent-$NODE_RANK"; {HOLD}', nodes=2)
    wait_for_both(jobs, 1)
    psutil.Process(int((jobs.shared / "parent-1").read_text())).parent().kill()
    wait_for_both(jobs, 2)
    slurm.run("scontrol", "update", "NodeName=n2", "State=DOWN", "Reason=test")
    try:
        wait_for(lambda: len(slurm.jobs(run)) == 3, "the third attempt to be submitted")
    finally:
        slurm.run("scontrol", "update", "NodeName=n2", "State=RESUME", check=False)  # It may be back by itself.
    jobs.go()

    assert (ended(run), causes(run)) == (("finished", None), ["killed", "node_failed", None])


def test_more_nodes_than_the_partition_has_gets_its_reason(jobs):
    run = jobs.shell("true", nodes=3)
    wait_for_reason(run, "PartitionNodeLimit")
    assert run.cancel().status == "cancelled"


@pytest.mark.exhaustive
def test_the_worker_completes_a_checkpoint_from_the_folders_of_all_nodes(jobs, tmp_path):
    assert saved_though_killed(jobs, tmp_path) == [0.5, 1.5]
