import contextlib
import os
import sys
import textwrap

import pytest

import epochal
from epochal._tracking import process
from tests.support.processes import EPOCHAL, Process, Server
from tests.support.proxy import Proxy
from tests.support.rest import unique


@pytest.fixture(scope="session")
def hasty_server(tmp_path_factory):
    """Its leases expire in two seconds."""
    with Server(tmp_path_factory.mktemp("hasty"), EPOCHAL_LEASE_SECONDS=2) as server:
        yield server


@pytest.fixture
def proxy(server, isolated_client, monkeypatch):
    """The link through which this process, and the scripts that it starts, reach the server."""
    with Proxy(server, delay=0.05) as proxy:
        monkeypatch.setenv("EPOCHAL_URL", proxy.url)
        monkeypatch.setenv("EPOCHAL_TOKEN", server.token)
        yield proxy
        monkeypatch.setenv("EPOCHAL_EXIT_TIMEOUT", "0")
        for writer in process.writers():
            with contextlib.suppress(epochal.EpochalError):
                writer.finish()


@pytest.fixture
def client(server):
    """It bypasses the proxy."""
    with epochal.Client(server.url, server.token) as client:
        yield client


@pytest.fixture
def run_id():
    return unique("r")


@pytest.fixture
def start(proxy, project, run_id):
    """Starts the next attempt of the test's run, in this process."""
    return lambda **options: epochal.init(**{"project": project, "id": run_id, "resume": "allow"} | options)


@pytest.fixture
def curve(client, run_id):
    def read(name, run=run_id, **options):
        series = client.run(run).scalars(name, **options)
        return list(zip(series.steps.tolist(), series.values.tolist(), strict=True))

    return read


@pytest.fixture
def kept(client, run_id):
    return lambda run=run_id: [checkpoint.step for checkpoint in client.run(run).checkpoints()]


@pytest.fixture
def spooled(tmp_path):
    """The spool folders of this machine."""
    return lambda: sorted((tmp_path / "home/spool").glob("*/*"))


@pytest.fixture
def abandon(monkeypatch):
    """Finishes a run without waiting for the server."""

    def finish(run):
        with monkeypatch.context() as patch:
            patch.setenv("EPOCHAL_EXIT_TIMEOUT", "0")
            run.finish()

    return finish


@pytest.fixture
def script(proxy, project, run_id, tmp_path):
    """Starts source code in a process group of its own. The code can call `start` and `pause`."""
    preamble = (
        "import os, signal, sys, time\n"
        "import numpy as np\n"
        "import epochal\n"
        "if __name__ == '__main__':\n"
        "    os.setpgid(0, 0)\n"
        "    signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"def start(**options): return epochal.init({project!r}, id={run_id!r}, resume='allow', **options)\n"
        "def pause(until):\n"
        "    print('waiting for', until, flush=True)\n"
        "    while not os.path.exists(until): time.sleep(0.02)\n"
    )
    with contextlib.ExitStack() as stack:

        def launch(source, *arguments, **env):
            path = tmp_path / f"{unique('train')}.py"
            path.write_text(preamble + textwrap.dedent(source))
            environment = {**os.environ, "OMP_NUM_THREADS": "1", **{name: str(value) for name, value in env.items()}}
            command = [sys.executable, path, *arguments]
            return stack.enter_context(Process(command, environment, path.with_suffix(".txt"), cwd=tmp_path))

        yield launch


@pytest.fixture
def sync(proxy, tmp_path):
    """Runs `epochal sync`, and returns what it printed."""

    def run(*arguments, status=0):
        with Process([*EPOCHAL, "sync", *arguments], dict(os.environ), tmp_path / "sync.txt") as command:
            assert command.wait() == status, command.output
        return command.output

    return run


@pytest.fixture
def round_trip(start):
    """Saves one state, and restores it into another in the next attempt. Returns the checkpoint."""

    def save_and_restore(saved, loaded):
        with start() as run:
            run.save(saved, 1)
        with start() as run:
            return run.restore(loaded)

    return save_and_restore
