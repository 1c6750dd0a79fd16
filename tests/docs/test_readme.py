"""The README's examples, run as they are written."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from tests.support.processes import Server, Worker
from tests.support.programs import require_program
from tests.support.rest import ok

ROOT = Path(__file__).parents[2]


def example(heading):
    section = (ROOT / "README.md").read_text().split(f"## {heading}\n")[1]
    return re.search(r"```\w+\n(.*?)```", section, re.DOTALL).group(1)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("readme")
    with Server(folder) as server, Worker(server, folder):
        yield server


def run(server, folder, *command):
    env = server.client_environment(folder / "home")
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_main_job_in_curl(served, tmp_path):
    require_program("curl")
    output = run(served, tmp_path, "bash", "-eo", "pipefail", "-c", example("The main job in curl"))
    assert "best:val/accuracy" in output
    assert load_file(tmp_path / "model.safetensors")["0.weight"].shape == (256, 64)


def test_the_main_job_in_python(served, tmp_path):
    output = run(served, tmp_path, sys.executable, "-c", example("The main job in Python"))
    assert output.startswith("finished")
    assert output.count("best:val/accuracy") == 2
    assert load_file(tmp_path / "best" / "model.safetensors")["0.weight"].shape == (256, 64)


def test_the_training_loop(served, tmp_path):
    run(served, tmp_path, sys.executable, "-c", example("Your own training loop"))
    found = ok(served.api.get("/runs/first"))
    assert (found["status"], found["summary"]["loss"]["count"], found["warnings"]) == ("finished", 500, [])
    assert [c["step"] for c in ok(served.api.get("/runs/first/checkpoints"))["items"]][-2:] == [400, 500]


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
