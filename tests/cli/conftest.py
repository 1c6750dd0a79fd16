import io
import json
import sys
from dataclasses import dataclass

import pytest

from epochal.cli import main
from tests.support.processes import Server, Worker
from tests.support.rest import Run


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def text(self):
        assert self.status == 0, self.err
        return self.out

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def rows(self):
        return [line.split() for line in self.text.splitlines()]

    @property
    def error(self):
        """The one line that a refused command prints."""
        assert (self.status != 0, self.out, self.err.count("\n"), self.err[:7]) == (True, "", 1, "Error: "), self
        return self.err


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Not the one that other tests share: a worker that has connected changes what a server accepts."""
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture(scope="session")
def worker(server, tmp_path_factory):
    with Worker(server, tmp_path_factory.mktemp("worker"), "--name", "bench") as worker:
        yield worker


@pytest.fixture
def unconfigured(monkeypatch, capsys, tmp_path):
    """Runs `epochal ARGUMENTS` in this process, in an empty folder, with no variables but EPOCHAL_HOME."""
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")

    def run(*arguments, stdin=""):
        monkeypatch.setattr(sys, "argv", ["epochal", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        with pytest.raises(SystemExit) as exit_:
            main()
        return Result(exit_.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def cli(unconfigured, server, monkeypatch):
    monkeypatch.setenv("EPOCHAL_URL", server.url)
    monkeypatch.setenv("EPOCHAL_TOKEN", server.token)
    return unconfigured


@pytest.fixture
def trained(server, project):
    """A finished run whose best checkpoint is step 2, whose latest is step 3, and whose step 1 was pruned."""
    policy = {"best": [{"metric": "val/accuracy", "mode": "max"}]}
    run = Run.start(server.api, project, name="baseline", config={"lr": 0.01}, policy=policy)
    for step, accuracy in [(1, 0.5), (2, 0.875), (3, 0.75)]:
        run.log("val/accuracy", [step], [accuracy])
        run.save(step, files={"model.bin": f"weights {step}".encode(), "optimizer.bin": b"moments"})
    run.finish()
    return run


@pytest.fixture
def imported(cli, project):
    """Imports a path. Gives the report, in which `by_name` has each run."""

    def run(path, *flags, status=0):
        result = cli("import", path, "--project", project, "--json", *flags)
        assert result.status == status, result
        report = json.loads(result.out)
        return report | {"by_name": {run["name"]: run for run in report["runs"]}}

    return run
