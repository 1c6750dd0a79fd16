"""Jobs of two nodes, whose workers are on hosts of their own."""

import pytest

import epochal
from tests.support.processes import Server, Worker
from tests.support.waiting import wait_for
from tests.worker.jobs import Jobs, causes, ended

pytestmark = pytest.mark.slow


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
