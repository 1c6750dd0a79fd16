import json
import subprocess
import sys

import pytest

from epochal_worker import launch
from tests.support.processes import clean_environment

NOISY = '''
"""Prints while it is imported."""
import os
from pydantic import BaseModel
print("from Python")
os.write(1, b"from a native library\\n")
class Config(BaseModel):
    word: str = "hello"
def train(config):
    print("trained with", config.word)
'''


@pytest.fixture
def launch_with_plugins(tmp_path):
    """Runs the launcher in a Python that has another package's recipes, good and bad."""
    recipes = {"noisy": NOISY, "needy": "import a_missing_library", "broken": "1 / 0", "hollow": ""}
    for name, source in recipes.items():
        (tmp_path / f"{name}.py").write_text(source)
    info = tmp_path / "plugin-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: plugin\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[epochal.recipes]\n" + "".join(f"{name} = {name}\n" for name in recipes))

    def run(*arguments):
        command = [sys.executable, "-m", "epochal_worker.launch", *arguments]
        return subprocess.run(command, env=clean_environment(PYTHONPATH=tmp_path), capture_output=True, text=True)

    return run


def test_describe_prints_only_json_and_skips_what_does_not_import(launch_with_plugins):
    done = launch_with_plugins("--describe")
    assert done.returncode == 0
    described = json.loads(done.stdout)
    assert described.keys() & {"classify", "noisy", "needy", "broken", "hollow"} == {"classify", "noisy"}
    assert described["noisy"]["description"] == "Prints while it is imported."
    for skipped, why in {"needy": "a_missing_library", "broken": "ZeroDivisionError", "hollow": "Config"}.items():
        (line,) = [line for line in done.stderr.splitlines() if skipped in line]
        assert why in line

    assert [name for name, recipe in described.items() if recipe["several_nodes"]] == ["classify"]

    schema = described["classify"]["config_schema"]
    assert schema["additionalProperties"] is False
    assert all(field["description"] and "default" in field for field in schema["properties"].values())


def test_a_recipe_from_another_package_runs_with_its_config(launch_with_plugins, tmp_path):
    (tmp_path / "config.json").write_text('{"word": "care"}')
    done = launch_with_plugins("noisy", tmp_path / "config.json")
    assert done.returncode == 0
    assert "trained with care" in done.stdout


@pytest.mark.parametrize(
    ("name", "config", "expected"),
    [
        ("clasify", "{}", "Did you mean 'classify'?"),
        ("classify", '{"epoch": 3}', "Did you mean 'epochs'?"),
        ("classify", '{"zzz": 3}', "dataset, epochs"),
        ("classify", '{"lr": -1}', "lr:"),
        ("classify", '{"lr": NaN}', "lr:"),
        ("classify", '{"hidden": [8, 0]}', "hidden[1]"),
        ("classify", '{"dataset": "cats"}', "'digits'"),
        ("classify", "[]", "JSON object"),
        ("classify", "{", ".json"),
        ("classify", None, ".json"),
    ],
)
def test_bad_input_gets_one_line(name, config, expected, tmp_path, capsys):
    file = tmp_path / "config.json"
    if config is not None:
        file.write_text(config)
    assert launch.main([name, str(file)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert expected in line


def test_a_recipe_that_does_not_say_that_it_spans_nodes_never_runs_on_several(capsys):
    assert launch.main(["--ranks", "1", "--several-nodes", "ppo", "config.json"]) == 1
    assert "--nodes" in capsys.readouterr().err
