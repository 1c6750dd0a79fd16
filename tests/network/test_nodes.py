"""Jobs of two nodes, whose workers are on hosts of their own."""

import re

import pytest

import epochal
from tests.support.processes import Server, Worker
from tests.support.waiting import wait_for
from tests.worker.jobs import Jobs, causes, ended

pytestmark = pytest.mark.exhaustive

RANKS = """
import os, time, epochal
run = epochal.init()
import torch
torch.distributed.init_process_group("gloo")
torch.distributed.all_reduce(ranks := torch.ones(1))
run.log({"ranks": ranks})
run.flush()
run.should_stop
if crash := os.environ.get("CRASH"):
    os.abort() if os.environ["RANK"] == crash else time.sleep(600 * (run.rank == 2))
torch.distributed.barrier()
"""


def test_nodes_find_their_addresses_and_end_when_they_lose_each_other(network, tmp_path):
    hub, near, far = map(network.host, ("server", "near", "far"))
    quick = {"EPOCHAL_PEER_TIMEOUT": 2}
    with hub.entered(), Server(tmp_path / "server", "--host", "0.0.0.0") as server:
        url = f"http://{hub.address}:{server.port}"

        def worker(host, name, *queues, url=url):
            flags = [word for queue in queues for word in ("--queue", queue)]
            return host.adopt(Worker(server, tmp_path / name, *flags, EPOCHAL_URL=url, **quick))

        with (
            worker(hub, "beside", "mixed", url=f"http://127.0.0.1:{server.port}"),
            worker(near, "near", "mixed", "apart"),
            worker(far, "far", "apart"),
            epochal.Client(url, server.token) as client,
        ):
            jobs = Jobs(client, "p", "apart", tmp_path / "shared")
            # One worker reaches the server by loopback, which is of no use to the other.
            mixed = jobs.shell("echo $PET_LOCAL_ADDR $GLOO_SOCKET_IFNAME", nodes=2, queue="mixed")
            assert ended(mixed) == ("finished", None)
            assert {"".join(mixed.logs(node=node)) for node in (0, 1)} == {
                f"{one.address} eth0\n" for one in (hub, near)
            }

            # The partition interrupts the first attempt, and the second cannot start across it.
            run = jobs.shell('touch "$SHARED/$EPOCHAL_ATTEMPT-$NODE_RANK"; sleep 600', nodes=2, grace=600)
            wait_for(lambda: len(list(jobs.shared.iterdir())) == 2, "both nodes")
            near.isolate(True)
            far.isolate(True)
            assert ended(run) == ("failed", "unreachable")
            assert causes(run) == ["unreachable"] * 2
            assert near.address in (error := run.details()["error"]) and far.address in error
            assert len(list(jobs.shared.iterdir())) == 2


@pytest.mark.timeout(900)
def test_torchrun_as_people_call_it_needs_no_names_for_the_hosts(network, tmp_path):
    hub, first, second = map(network.host, ("server", "first", "second"))
    (code := tmp_path / "code").mkdir()
    (code / "train.py").write_text(RANKS)
    with (
        hub.entered(),
        Server(tmp_path / "server", "--host", hub.address) as server,
        first.adopt(Worker(server, tmp_path / "first")),
        second.adopt(Worker(server, tmp_path / "second")),
        epochal.Client(server.url, server.token) as client,
    ):
        jobs = Jobs(client, "p", "default", tmp_path / "shared")

        def torchrun(flags, **env):
            return jobs.shell(f"torchrun {flags} train.py", nodes=2, code=code, env=env, grace=600).wait(300)

        c10d = torchrun("--nnodes $NNODES --rdzv-backend c10d --rdzv-endpoint $MASTER_ADDR:$MASTER_PORT")
        assert (ended(c10d), c10d.summary["ranks"]["last"]) == (("finished", None), 2)
        assert ended(torchrun("--standalone")) == ("failed", "setup")
        crashed = torchrun("--nproc-per-node 2", CRASH="3")
        assert (ended(crashed), crashed.summary["ranks"]["last"]) == (("failed", "exit_code"), 4)
        assert re.match(r"On node 1 .*rank 3", crashed.details()["error"])
