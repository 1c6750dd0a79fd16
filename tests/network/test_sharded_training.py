"""The FSDP2 example on two hosts that share no folder."""

import json
import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import epochal
from tests.support.processes import Server, clean_environment
from tests.support.programs import require_program
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

EXAMPLE = str(Path(__file__).parents[2] / "examples/fsdp.py")


def same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.fixture
def starter():
    command = [sys.executable, "-u", Path(__file__).with_name("watched_fsdp.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(
        command, env=clean_environment(OMP_NUM_THREADS=1), start_new_session=True, **pipes
    ) as process:
        yield process
        os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.timeout(300)
def test_a_killed_run_resumes_exactly_and_its_checkpoint_loads_anywhere(network, starter, tmp_path):
    curl = require_program("curl")
    hub, near, far = map(network.host, ("server", "near", "far"))
    ports = iter(range(29500, 29600))

    def launch(name, hosts, flags="", **env):
        """Each launch has new folders, so nothing comes from a host's own copy."""
        env |= {"MASTER_ADDR": near.address, "MASTER_PORT": next(ports), "WORLD_SIZE": len(hosts)}
        argv = [EXAMPLE, *f"--id sorter --width 32 --save-every 2 --steps 4 {flags}".split()]
        ranks = []
        for rank, host in enumerate(hosts):
            (folder := tmp_path / name / host.address).mkdir(parents=True, exist_ok=True)
            own = env | {"RANK": rank, "LOCAL_RANK": hosts[:rank].count(host), "GLOO_SOCKET_IFNAME": "eth0"}
            own, output = server.client_environment(folder / "home", **own), tmp_path / name / f"{rank}.log"
            ranks.append({"namespace": host.namespace, "env": own, "folder": folder, "output": output, "argv": argv})
        print(json.dumps(ranks, default=str), file=starter.stdin)
        return json.loads(starter.stdout.readline())

    def ends_with(code):
        codes = json.loads(starter.stdout.readline())
        assert set(codes) == {code}, "\n".join(path.read_text() for path in sorted(tmp_path.glob("*/?.log")))

    def gathered(name, file):
        return torch.load(tmp_path / name / near.address / file)

    with (
        hub.entered(),
        Server(tmp_path / "server", "--host", hub.address) as server,
        epochal.Client(server.url, server.token) as client,
    ):
        pids = launch("first", [near, near, far, far], KILL=4)
        wait_for(lambda: len(list(tmp_path.glob("first/*/waiting-*"))) == 4, "step 4", timeout=120)
        wait_for(client.run("sorter").checkpoints, "the checkpoint of step 2")
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        ends_with(-signal.SIGKILL)
        undisturbed = gathered("first", "killed.pt")

        launch("again", [near, near, far, far])
        ends_with(0)
        assert (tmp_path / "again" / near.address / "restored-2.pt").exists()
        checkpoint = client.run("sorter").checkpoint(4)
        launch("three", [near, far, far])
        ends_with(0)
        same(gathered("three", "restored-4.pt"), undisturbed)
        launch("grid", [near, near, far, far], "--tensor-parallel 2 --steps 5")
        ends_with(0)
        same(gathered("grid", "restored-4.pt"), undisturbed)

        model = runpy.run_path(EXAMPLE)["Sorter"](32, 2)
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
