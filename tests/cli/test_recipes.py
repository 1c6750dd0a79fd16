import re
import socket
import sys
from pathlib import Path

import pytest

import epochal
from tests.support.processes import Server, Worker

ROOT = Path(__file__).parents[2]

SHAPES = '''
"""Has settings of [bold]every[/bold] shape.

A second paragraph.
"""
from enum import Enum
from typing import Literal
from pydantic import BaseModel, Field

class Name(Enum):
    adam = "adam"
    sgd = "sgd"

class Optimizer(BaseModel):
    name: Name = Name.adam
    lr: float = Field(0.1, gt=0, description="Its rate.")

class Tree(BaseModel):
    left: "Tree | None" = None

class Config(BaseModel):
    data: str = Field(description="Where the\\ndata is.\\x1b[2J")
    steps: int | None = Field(None, ge=1, description="Null is the preset's.")
    version: Literal["1", "two"] = "1"
    size: tuple[int, float] = (3, 0.5)
    words: list[str | None] = []
    optimizer: Optimizer = Optimizer(lr=0.5)
    tree: Tree | None = None

def train(config): pass
'''


def columns(text):
    return [re.split(r"\s{2,}", line.strip()) for line in text.splitlines()]


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A user's package, with the recipe that the docs show. It hides torch, so no time goes on the built-in recipes."""
    page = (ROOT / "docs/guides/recipe.md").read_text()
    site = tmp_path / "site"
    files = {
        "my_package/__init__.py": "",
        "my_package/descend.py": re.search(r"```python\n(.*?)```", page, re.DOTALL).group(1),
        "my_package/shapes.py": SHAPES,
        "my_package-1.dist-info/METADATA": "Name: my-package\nVersion: 1\n",
        "my_package-1.dist-info/entry_points.txt": (
            "[epochal.recipes]\ndescend = my_package.descend\nshapes = my_package.shapes\n"
        ),
        "torch.py": "raise ModuleNotFoundError(name='torch')",
    }
    for name, text in files.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(text)
    monkeypatch.setenv("PYTHONPATH", str(site))


def test_it_lists_what_the_workers_offer(cli, worker, server):
    offered = server.api.get("/recipes").json()["items"]
    listed = cli("recipes")
    assert listed.err == ""
    assert [row[0] for row in listed.rows] == ["Recipe", *(recipe["name"] for recipe in offered)]
    assert cli("recipes", "--json").json == offered
    assert "Did you mean 'classify'?" in cli("recipes", "clasify").error

    for recipe in offered:
        assert cli("recipes", recipe["name"], "--json").json == recipe
        shown = {row[0].split(".")[0] for row in columns(cli("recipes", recipe["name"]).text)}
        assert shown >= recipe["config_schema"]["properties"].keys()
    assert ["device", "auto, cpu or cuda", "auto"] in [row[:3] for row in columns(cli("recipes", "classify").text)]


def test_a_wrong_token_is_not_taken_for_a_missing_server(cli, monkeypatch):
    monkeypatch.setenv("EPOCHAL_TOKEN", "wrong")
    assert "token" in cli("recipes").error


def test_with_no_server_it_describes_what_is_installed(unconfigured, package, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("EPOCHAL_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        shown = unconfigured("recipes", "shapes")
    assert "reach" in shown.err
    assert sys.executable in shown.err
    assert columns(shown.text) == [
        ["shapes: Has settings of [bold]every[/bold] shape."],
        [""],
        ["A second paragraph."],
        [""],
        ["Setting", "Type", "Default", "Meaning"],
        ["data", "string", "required", r"Where the data is.\x1b[2J"],
        ["steps", "integer >= 1 or null", "null", "Null is the preset's."],
        ["version", '"1" or two', '"1"'],
        ["size", "[integer, number]", "[3,0.5]"],
        ["words", "list of (string or null)", "[]"],
        ["optimizer.name", "adam or sgd", "adam"],
        ["optimizer.lr", "number > 0", "0.5", "Its rate."],
        ["tree", "object or null", "null"],
        ["tree.left", "object or null", "null"],
    ]


@pytest.mark.exhaustive
def test_a_package_adds_a_recipe_that_is_listed_and_runs_as_a_job(unconfigured, package, monkeypatch, tmp_path):
    with Server(tmp_path / "server") as server:
        monkeypatch.setenv("EPOCHAL_URL", server.url)
        monkeypatch.setenv("EPOCHAL_TOKEN", server.token)
        before = unconfigured("recipes", "--json")
        assert "worker" in before.err

        with Worker(server, tmp_path / "worker"), epochal.Client() as client:
            # From here on, only the worker has the package.
            monkeypatch.delenv("PYTHONPATH")
            assert unconfigured("recipes", "--json").json == before.json
            assert columns(unconfigured("recipes").text)[1:] == [
                ["descend", "Finds the minimum of a parabola by gradient descent."],
                ["shapes", "Has settings of [bold]every[/bold] shape."],
            ]
            assert "Did you mean 'steps'?" in unconfigured("submit", "descend", "step=3").error

            run = client.run(unconfigured("submit", "descend", "steps=3", "lr=0.25").text.strip()).wait(120)
            assert run.status == "finished", "".join(run.logs())
            assert run.scalars("loss").values.tolist() == [1 / 4, 1 / 16, 1 / 64]
            state = {"x": None}
            run.checkpoint("best").load(state)
            assert state == {"x": 1 / 8}
