import json
import re
from pathlib import Path

import pytest

from epochal import UsageError
from epochal.cli.sweep_file import SweepFile

TEXT = """\
command: python train.py --lr {config.lr} --title 'a b'
metric: précision 🎯
mode: max
method: random
trials: 5
parameters:
  lr: {log_uniform: [1e-3, 1E-1]}
  net.norm:
    values: [no, on, 2024-01-02, true, 1e3]
env: {THREADS: 1, VERSION: 1.10}
timeout: 90m
"""
BILLION_ALIASES = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30))


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "s.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return SweepFile(tmp_path / "s.yaml").request

    return read


@pytest.mark.parametrize("inputs", ["input: [model=a:best]", "input: model=a:best", "inputs: {model: 'a:best'}"])
def test_each_job_flag_is_a_key(read, inputs):
    request = read(f"{TEXT}gpus: 0.25\nnodes: 1\nenvironment: worker\nafter: 0123456789e1\n{inputs}")
    assert (request.gpus, request.environment, request.after) == (0.25, "worker", ["0123456789e1"])
    assert request.inputs == {"model": "a:best"}


def test_values_are_read_as_they_were_meant(read, monkeypatch):
    monkeypatch.setenv("KEY", "hunter2")
    request = read(TEXT + "secrets: [KEY]\nconfig: {a: &a {x: 1, y: 2}, b: {<<: *a, y: 3}, c: {1.10: x}}")
    assert request.command == ["python", "train.py", "--lr", "{config.lr}", "--title", "a b"]
    assert request.parameters["lr"].log_uniform == [0.001, 0.1]
    assert request.parameters["net.norm"].values == ["no", "on", "2024-01-02", True, 1000.0]
    assert (request.env, request.timeout) == ({"THREADS": "1", "VERSION": "1.10"}, 5400)
    assert (request.secrets, request.config["b"]) == ({"KEY": "hunter2"}, {"x": 1, "y": 3})
    assert request.config["c"] == {"1.10": "x"}
    assert SweepFile(Path(__file__).parents[2] / "examples" / "sweep.yaml").request.recipe == "classify"


def test_other_encodings_and_json_read_the_same(read):
    plain = read(TEXT)
    windows = TEXT.replace("\n", "\r\n")
    as_json = json.dumps(plain.model_dump(exclude_unset=True), indent="\t")
    for content in (windows, windows.encode("utf-8-sig"), windows.encode("utf-16"), as_json):
        assert read(content) == plain


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("trials", "trails", "line 5: trails:...'trials'"),
        ("trials: 5", "", "s.yaml: trials:"),
        ("mode: max", "", "s.yaml: mode:"),
        ("mode: max", "mode: highest", "line 3: mode:...'min'"),
        ("  net.norm:", "  lr:", "line 8:...'lr'"),
        ("{THREADS: 1,", "{<<: {A: b}, VERSION: 1,", "line 10:...'VERSION'"),
        ("  net.norm:", "  lr.x:", "line 8: parameters.lr.x:...'lr'"),
        ("  net.norm:", "\tnet.norm:", "line 8:...YAML"),
        ("1e-3,", "0,", "line 7: parameters.lr.log_uniform:...0"),
        ("1e-3,", "1,", "line 7: parameters.lr.log_uniform:...[low, high]"),
        ("1E-1", "x", "line 7: parameters.lr.log_uniform[1]:...'x'"),
        ("{log_uniform: [1e-3, 1E-1]}", "0.1", "line 7: parameters.lr:"),
        ("on,", "no,", 'line 9: parameters.net.norm.values:..."no"'),
        ("on,", "!!python/name:os.getcwd '',", "line 9:...YAML"),
        ("on,", "&a [*a],", "aliases"),
        (
            "timeout: 90m",
            BILLION_ALIASES,
            "aliases",
        ),
        ("command: ", "command:\xa0", "no-break spaces"),
        ("random", "grid", "line 7: parameters.lr:...grid"),
        ("config.lr", "config.rate", "line 1: command:...{config.rate}"),
        ("'a b'", "'a b", "line 1: command:"),
        ("90m", "soon", "line 11: timeout:"),
        ("timeout: 90m", "secrets: {KEY: x}", "line 11: secrets:"),
        (TEXT, "", "line 1:"),
    ],
)
def test_a_wrong_file_is_refused_with_its_line_and_key(read, old, new, words):
    with pytest.raises(UsageError) as refusal:
        read(TEXT.replace(old, new))
    assert re.search(".*".join(map(re.escape, words.split("..."))), str(refusal.value))
