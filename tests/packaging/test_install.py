"""Installs Epochal as a user would, into clean environments, always building from a copy of the checkout."""

import os
import re
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import httpx
import pytest
import tomllib

from tests.support.processes import EPOCHAL, Server, Worker, clean_environment
from tests.support.programs import require_program
from tests.support.waiting import wait_for

pytestmark = pytest.mark.timeout(600)

ROOT = Path(__file__).parents[2]
JOB = """
import pathlib, sys, epochal
assert epochal.__file__.startswith(sys.argv[1]), epochal.__file__
with epochal.init() as run:
    pathlib.Path("answer.txt").write_text("42")
    run.save_files("answer.txt", step=1, metrics={"score": 0.5})
"""


def run(*command, cwd, status=0, **env):
    env = clean_environment(**env, EPOCHAL_TEST_COLD=1)
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done


class Environment:
    def __init__(self, folder):
        self.folder, self.prefix = folder, folder / "venv"
        self.python, self.epochal = self.prefix / "bin" / "python", self.prefix / "bin" / "epochal"
        venv.create(self.prefix, symlinks=True)

    def run(self, *command, **options):
        return run(*command, cwd=self.folder, EPOCHAL_HOME=self.folder / "home", **options)

    def install(self, requirement, **env):
        pip = [sys.executable, "-m", "pip", "--python", self.python]
        return self.run(*pip, "install", "--no-compile", requirement, **env)

    def adopt(self, process):
        """Make a server or worker run from this environment."""
        process.command[: len(EPOCHAL)] = [str(self.epochal)]
        process.cwd = self.folder
        return process


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path)


@pytest.fixture
def repository(tmp_path):
    """The checkout as it is now, less what git ignores, as a repository of its own."""
    git, copy = require_program("git"), tmp_path / "repository"
    listed = run(git, "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).stdout
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Copy"]):
        run(git, *arguments, cwd=copy, GIT_CONFIG_GLOBAL=os.devnull)
    return copy


def check_bare_install(environment):
    code = "import sys, epochal, epochal.cli; epochal.init, epochal.Client; print(*sys.modules)"
    imported = set(environment.run(environment.python, "-c", code).stdout.split())
    assert not imported & {"torch", "fastapi", "sqlalchemy", "epochal_server", "epochal_worker"}

    (line,) = environment.run(environment.epochal, "serve", "--port", "0", status=1).stderr.splitlines()
    assert "epochal[server]" in line

    config = environment.folder / "config.json"
    config.write_text("{}")
    launch = [environment.python, "-m", "epochal_worker.launch"]
    (line,) = environment.run(*launch, "classify", config, status=1).stderr.splitlines()
    assert "epochal[recipes]" in line
    described = environment.run(*launch, "--describe")
    assert described.stdout == "{}\n"
    assert [line.split()[3] for line in described.stderr.splitlines()] == ["classify:", "dqn:", "ppo:"]


def check_dashboard(server):
    for path in ("/", "/docs"):
        page = httpx.get(server.url + path).raise_for_status().text
        assets = re.findall(r'(?:src|href)="[./]*(assets/[^"]+)"', page)
        assert any(asset.endswith(".js") for asset in assets), page
        for asset in assets:
            httpx.get(f"{server.url}/{asset}").raise_for_status()


def check_job(server, worker, environment):
    job = {"project": "installed", "command": ["python", "-c", JOB, str(environment.prefix)]}
    path = f"/runs/{server.api.post('/jobs', json=job).raise_for_status().json()['id']}"
    wait_for(lambda: server.api.get(path).json()["status"] not in ("queued", "running"), "the job's end")
    ended = server.api.get(path).json()
    assert ended["status"] == "finished", f"{ended}\n{worker.output}"
    assert ended["summary"]["score"]["last"] == 0.5
    assert server.api.get(f"{path}/checkpoints/latest/files/answer.txt").text == "42"


def check_services(environment):
    with (
        environment.adopt(Server(environment.folder / "server")) as server,
        environment.adopt(Worker(server, environment.folder / "worker")) as worker,
    ):
        check_dashboard(server)
        check_job(server, worker, environment)


@pytest.mark.exhaustive
def test_a_wheel_built_from_the_sdist_works_bare_and_with_extras(repository, environment):
    run(sys.executable, "-m", "build", cwd=repository)
    (wheel,) = (repository / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert not [name for name in archive.namelist() if "node_modules" in name or name.endswith(".pyc")]

    environment.install(str(wheel))
    check_bare_install(environment)
    environment.install(f"{wheel}[server,worker]")
    check_services(environment)


@pytest.mark.exhaustive
def test_the_git_url_installs_on_a_machine_whose_node_is_too_old(repository, environment, tmp_path):
    old = tmp_path / "old-node"
    old.mkdir()
    for program, script in {"node": "echo v18.20.0", "npm": "exit 1"}.items():
        (old / program).write_text(f"#!/bin/sh\n{script}\n")
        (old / program).chmod(0o755)

    environment.install(f"epochal[server,worker] @ git+{repository.as_uri()}", PATH=f"{old}:{os.environ['PATH']}")
    check_services(environment)


# What Windows lacks is taken away, and then the SDK is used.
AS_ON_WINDOWS = """
import asyncio, os, signal, subprocess, sys, warnings, filelock, psutil, numpy
for name in ("fcntl", "termios", "resource", "pwd", "grp"):
    sys.modules[name] = None
del signal.SIGHUP, signal.SIGKILL, signal.SIGUSR1, os.fork, os.getuid, os.setsid, os.killpg
import random, concurrent.futures.thread, multiprocessing.util, logging, threading
del os.register_at_fork
import epochal, epochal.cli
with epochal.init("p") as run:
    run.log({"loss": 1})
    run.save({"w": numpy.ones(2)}, 1)
    run.restore(state := {"w": numpy.zeros(2)})
assert state["w"].all() and epochal.Client().run(run.id).status == "finished"
sys.argv = ["epochal", "runs"]
epochal.cli.main()
"""


def test_the_sdk_needs_nothing_that_only_unix_has(server, tmp_path):
    assert (
        "finished"
        in run(sys.executable, "-c", AS_ON_WINDOWS, cwd=tmp_path, **server.client_environment(tmp_path)).stdout
    )


SERVER_EXTRAS = ("server", "postgres", "s3", "sweeps")
CLIENT_TESTS = [
    *(f"sdk/test_{name}.py" for name in ("state", "torch_state", "device_values", "outcomes", "processes", "media")),
    *("protocol", "importers", "network/test_proxies.py", "worker/test_outcomes.py", "recipes/test_gradients.py"),
    *(f"cli/test_{name}.py" for name in ("arguments", "export", "jobs", "recipes", "runs", "sweep_file")),
]
SERVER_TESTS = ["api/test_heavy_bodies.py", "server/test_main_path.py", "server/sweeps", "network/test_stores.py"]


@pytest.mark.exhaustive
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("side", ["client", "server"])
def test_the_oldest_python_and_the_lowest_versions_that_are_allowed_work(repository, tmp_path, side):
    """Python and torch come from conda-forge, whose torch is for the CPU, and small."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [
        one for name, one in project["optional-dependencies"].items() if (name in SERVER_EXTRAS) == (side == "server")
    ]
    listed = [one for group in (project["dependencies"], *extras) for one in group]
    # W&B's package would raise the lowest version of protobuf.
    floors = [one.replace(">=", "==") for one in listed if not one.startswith(("epochal", "torch", "wandb"))]
    tools = ["pytest-timeout", "pytest-xdist", "hypothesis", "trustme", "tensorboardX", "matplotlib"]

    python = tmp_path / "oldest/bin/python"
    oldest = ["python=3.11"] if side == "server" else ["python=3.10", "pytorch=2.6=cpu_generic*"]
    channel = ["--override-channels", "--channel=conda-forge"]
    run(require_program("micromamba"), "create", "-qy", "-p", python.parents[1], *channel, *oldest, cwd=tmp_path)
    install = [sys.executable, "-m", "uv", "pip", "install", "--python", python]
    run(*install, *floors, *tools, "obstore", "psycopg[binary]", "-e", repository, cwd=tmp_path)

    assert "Usage" in run(python, "-m", "epochal", "--help", cwd=tmp_path).stdout
    tests = [f"tests/{name}" for name in (SERVER_TESTS if side == "server" else CLIENT_TESTS)]
    serving = python if side == "server" else sys.executable
    run(python, "-m", "pytest", "-qn2", "-Wdefault", *tests, cwd=repository, EPOCHAL_TEST_SERVER_PYTHON=serving)
