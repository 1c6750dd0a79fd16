from contextlib import ExitStack

import pytest

import epochal
from tests.support.processes import Server, Worker
from tests.support.proxy import Proxy
from tests.support.slurm import Slurm
from tests.worker.jobs import Jobs, unique_queue


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Not the one that other tests share: a worker that has connected changes what a server accepts."""
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture(scope="session")
def worker(server, tmp_path_factory):
    """For the tests that do nothing to the worker itself."""
    variables = {"INHERITED": "from the worker", "COPY_OF_TOKEN": server.token, "EPOCHAL_ADMIN_TOKEN": "another"}
    flags = ("--queue", "common", "--slots", "2", "--name", "common-worker")
    with Worker(server, tmp_path_factory.mktemp("worker"), *flags, **variables) as worker:
        yield worker


@pytest.fixture(scope="module")
def slurm():
    with Slurm() as slurm:
        yield slurm


@pytest.fixture
def jobs(server, worker, project, tmp_path):
    """Jobs for the shared worker. A module may bring another `worker`, with a queue of its own."""
    queue = worker.command[worker.command.index("--queue") + 1]
    with epochal.Client(server.url, server.token) as client:
        jobs = Jobs(client, project, queue, tmp_path / "shared")
        yield jobs
        jobs.go()


@pytest.fixture
def proxy(server):
    with Proxy(server) as proxy:
        yield proxy


@pytest.fixture
def own(server, project, tmp_path):
    """Jobs for the workers of `start_worker`."""
    with epochal.Client(server.url, server.token) as client:
        yield Jobs(client, project, unique_queue(), tmp_path / "shared")


@pytest.fixture
def start_worker(server, own, tmp_path):
    with ExitStack() as stack:

        def start(*flags, name="first", **variables):
            flags = ("--queue", own.queue, "--name", f"{own.queue}-{name}", *flags)
            return stack.enter_context(Worker(server, tmp_path / name, *flags, **variables))

        yield start
        own.go()


@pytest.fixture
def saved_input(server, project, tmp_path, monkeypatch):
    """Names a checkpoint whose `model.bin` holds "weights"."""
    monkeypatch.setenv("EPOCHAL_URL", server.url)
    monkeypatch.setenv("EPOCHAL_TOKEN", server.token)
    (model := tmp_path / "model.bin").write_text("weights")
    with epochal.init(project) as run:
        run.save_files(model, step=1)
        assert run.inputs == {}
    return f"{run.id}:latest"
