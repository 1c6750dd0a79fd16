"""The FSDP2 example on two hosts that share no folder."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import epochal
from tests.support.processes import Process, Server
from tests.support.programs import require_program
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

WATCHED = Path(__file__).with_name("watched_fsdp.py")


def same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.timeout(600)
def test_a_killed_run_resumes_exactly_and_its_checkpoint_loads_anywhere(network, tmp_path):
    curl = require_program("curl")
    hub, near, far = map(network.host, ("server", "near", "far"))
    started = []

    def launch(name, hosts, *flags, **env):
        """Each launch has new folders, so nothing comes from a host's own copy."""
        env |= {"MASTER_ADDR": near.address, "MASTER_PORT": 29500 + len(started), "WORLD_SIZE": len(hosts)}
        env |= {"GLOO_SOCKET_IFNAME": "eth0", "OMP_NUM_THREADS": 1}
        command = [sys.executable, WATCHED, "--id", "sorter", "--width", 32, "--save-every", 2, "--steps", 4, *flags]
        for rank, host in enumerate(hosts):
            (folder := tmp_path / name / host.address).mkdir(parents=True, exist_ok=True)
            own = server.client_environment(folder / "home", RANK=rank, LOCAL_RANK=hosts[:rank].count(host), **env)
            started.append(host.adopt(Process(command, own, tmp_path / name / f"{rank}.log", cwd=folder)).start())
        return started[-len(hosts) :]

    def finish(ranks):
        assert [rank.wait() for rank in ranks] == [0] * len(ranks), "\n".join(rank.output for rank in ranks)

    def gathered(name, file):
        return torch.load(tmp_path / name / near.address / file)

    with (
        hub.entered(),
        Server(tmp_path / "server", "--host", hub.address) as server,
        epochal.Client(server.url, server.token) as client,
    ):
        try:
            ranks = launch("first", [near, near, far, far], KILL=4)
            ranks[0].wait_for_output("Waiting to be killed")
            wait_for(client.run("sorter").checkpoints, "the checkpoint of step 2")
            for rank in ranks:
                rank.kill()
            undisturbed = gathered("first", "killed.pt")

            finish(launch("again", [near, near, far, far]))
            assert (tmp_path / "again" / near.address / "restored-2.pt").exists()
            checkpoint = client.run("sorter").checkpoint(4)
            finish(launch("three", [near, far, far]))
            same(gathered("three", "restored-4.pt"), undisturbed)
            finish(launch("grid", [near, near, far, far], "--tensor-parallel", 2, "--steps", 5))
            same(gathered("grid", "restored-4.pt"), undisturbed)
        finally:
            for rank in started:
                rank.kill()

        model = runpy.run_path(str(WATCHED.parents[2] / "examples/fsdp.py"))["Sorter"](32, 2)
        optimizer = torch.optim.AdamW(model.parameters())
        checkpoint.load({"model": model, "optimizer": optimizer})
        moments = {
            f"{key}/{kind}": one for key, p in model.named_parameters() for kind, one in optimizer.state[p].items()
        }
        same(dict(model.state_dict()) | moments, undisturbed)

        address = f"{server.url}/api/v1/runs/sorter/checkpoints/{checkpoint.id}/files/model.safetensors"
        header = f"Authorization: Bearer {server.token}"
        subprocess.run([curl, "-fsS", "--noproxy", "*", "-H", header, "-o", tmp_path / "model", address], check=True)
        same(load_file(tmp_path / "model"), dict(model.state_dict()))
