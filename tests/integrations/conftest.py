import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import epochal
from tests.support.processes import clean_environment

HERE = Path(__file__).parent


@pytest.fixture
def client(server):
    with epochal.Client(server.url, server.token) as client:
        yield client


@pytest.fixture
def curves(client):
    def read(run_id):
        run = client.run(run_id)
        series = {name: run.scalars(name) for name in run.summary}
        return {name: list(zip(s.steps.tolist(), s.values.tolist(), strict=True)) for name, s in series.items()}

    return read


@pytest.fixture(scope="session")
def forker():
    command, env = [sys.executable, HERE / "forker.py"], clean_environment(HF_HUB_OFFLINE=1, CUDA_VISIBLE_DEVICES="")
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process


@pytest.fixture
def train(forker, server, project, tmp_path):
    """Runs a script to its end, each time on a new machine: with an empty folder and an empty spool."""

    def run(script, run_id, ranks=1, exits=0, **settings):
        folder = tmp_path / f"machine-{len(list(tmp_path.glob('machine-*')))}"
        folder.mkdir()
        env = {"EPOCHAL_URL": server.url, "EPOCHAL_TOKEN": server.token, "EPOCHAL_HOME": str(folder / "home")}
        env["SETTINGS"] = json.dumps({"project": project, "id": run_id, **settings})
        places = [{}]
        if ranks > 1:
            with socket.create_server(("127.0.0.1", 0)) as free:
                shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
            shared |= {"WORLD_SIZE": str(ranks), "GLOO_SOCKET_IFNAME": "lo"}
            places = [shared | {"LOCAL_RANK": str(rank)} for rank in range(ranks)]
        path = str(HERE / "scripts" / script)
        requests = [{"script": path, "folder": str(folder), "env": env | place} for place in places]
        print(json.dumps(requests), file=forker.stdin, flush=True)
        codes = json.loads(forker.stdout.readline())
        assert codes == [exits] * ranks, (folder / "output.txt").read_text()
        return folder

    return run
