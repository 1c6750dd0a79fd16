import csv
import io
import json
import math
import os
from pathlib import Path

import numpy as np
import pandas
import pyarrow.parquet
import pytest

from epochal._client.run_handle import RunHandle
from epochal._errors import UnreachableError
from tests.support.rest import Run

VALUES = [1, "NaN", "Infinity", "-Infinity", -0.1 - 0.2]
READERS = {
    "csv": lambda path: pandas.read_csv(path, dtype={"run": str}, converters={"time": float, "value": float}),
    "jsonl": lambda path: pandas.DataFrame(map(json.loads, Path(path).read_text().splitlines())).astype(
        {"value": float}
    ),
    "parquet": pandas.read_parquet,
}


@pytest.fixture
def run(server, project):
    return Run.start(server.api, project)


@pytest.mark.parametrize("kind", READERS)
def test_points_read_back_equal(cli, run, kind):
    steps = [-1, 0, 0, 7, 2**53 - 1]
    run.log("huber[δ=1.3]", steps, VALUES)
    assert cli("export", run.id, "-o", f"out/points.{kind}").text == ""

    table = READERS[kind](f"out/points.{kind}")
    assert (list(table), table["value"].dtype) == (["run", "name", "step", "time", "value"], float)
    assert (set(table["run"]), set(table["name"]), list(table["step"])) == ({run.id}, {"huber[δ=1.3]"}, steps)
    assert list(table["time"]) == run.scalars("huber[δ=1.3]")["times"]
    np.testing.assert_array_equal(table["value"], np.array(VALUES, float))


def test_a_series_of_several_pages_is_whole(cli, run):
    count = 120_000
    run.log("x", range(count), range(count))
    assert run.scalars("x")["next_cursor"]
    assert cli("export", run.id, "-o", "x.parquet").status == 0
    assert list(pandas.read_parquet("x.parquet")["value"]) == list(range(count))


def test_formulas_stay_text(cli, server, project):
    texts = ["=1+1", "+1", "-x", "@SUM(A1)", " =1", "'quoted"]
    run = Run.start(server.api, project, name="=2+2", config={"a": "\t=1", "b": -1, "c": 'x";=1'})
    for text in texts:
        run.log(text, [-1], [-2.5])
    run.finish()

    rows = list(csv.DictReader(io.StringIO(cli("export", run.id).text)))
    assert {(row["name"], row["step"], row["value"]) for row in rows} == {(f"'{t}", "-1", "-2.5") for t in texts}
    (row,) = csv.DictReader(io.StringIO(cli("export", run.id, "--summary").text))
    assert [row[key] for key in ("name", "config.a", "config.b", "config.c")] == ["'=2+2", "'\t=1", "-1", 'x";=1']
    lines = cli("export", run.id, "--format", "jsonl").text.splitlines()
    assert {json.loads(line)["name"] for line in lines} == set(texts)


def test_a_summary_has_one_typed_row_a_run(cli, server, project, monkeypatch):
    monkeypatch.setattr("epochal._client.export._ROWS_A_PAGE", 2)
    configs = [
        {"n": 1, "clip": 1, "mixed": "a", "deep": {"on": True}, "seed": 2**64 + 1},
        {"n": 2, "clip": "Infinity", "mixed": 2, "sizes": [1, 2], "none": {}},
        {"n": 3, "clip": 0.5},
        {"n": 4},
    ]
    for config in configs:
        run = Run.start(server.api, project, config=config)
        run.log("loss", [1, 2], [config["n"], "-Infinity"])
        run.finish()
    chosen = ["-p", project, "--filter", "config.n < 4", "--sort", "config.n", "--summary"]
    assert cli("export", *chosen, "-o", "runs.parquet").status == 0

    table = pyarrow.parquet.read_table("runs.parquet").to_pydict()
    assert {name.removeprefix("config."): table[name] for name in table if name.startswith("config.")} == {
        "n": [1, 2, 3],
        "clip": [1, math.inf, 0.5],
        "mixed": ["a", "2", None],
        "deep.on": [True, None, None],
        "seed": [str(2**64 + 1), None, None],
        "sizes": [None, "[1, 2]", None],
        "none": [None, "{}", None],
    }
    assert (table["max(loss)"], table["last(loss)"]) == ([1, 2, 3], [-math.inf] * 3)
    lines = cli("export", *chosen, "--format", "jsonl").text.splitlines()
    assert [json.loads(line)["config.clip"] for line in lines] == [1, "Infinity", 0.5]


@pytest.mark.parametrize("kind", READERS)
def test_a_failure_leaves_the_old_file_and_no_other(cli, run, monkeypatch, kind):
    run.log("x", [1], [1])
    whole = RunHandle._scalar_pages

    def cut(*arguments):
        yield from whole(*arguments)
        raise UnreachableError("The link was cut.")

    monkeypatch.setattr(RunHandle, "_scalar_pages", cut)
    path = Path(f"x.{kind}")
    path.write_text("old")
    assert "cut" in cli("export", run.id, "-o", path).error
    assert (list(Path().iterdir()), path.read_text()) == ([path], "old")


def test_a_pipe_or_a_link_is_written_through(cli, run):
    run.log("x", [1], [1])
    os.mkfifo("pipe.jsonl")
    with os.fdopen(os.open("pipe.jsonl", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        assert cli("export", run.id, "-o", "pipe.jsonl").status == 0
        assert json.loads(pipe.read())["name"] == "x"
    Path("link.jsonl").symlink_to("target")
    assert cli("export", run.id, "-o", "link.jsonl").status == 0
    assert json.loads(Path("target").read_text())["name"] == "x"


def test_choosing_series_and_mistakes(cli, run, project):
    run.log("loss", [1], [1])
    run.log("acc", [1], [1])
    assert json.loads(cli("export", run.id, run.id, "--metric", "acc", "--format", "jsonl").text)["name"] == "acc"
    for arguments, words in [
        ([], "Name runs"),
        ([run.id, "--metric", "los"], "'loss'"),
        ([run.id, "-o", "x.xlsx"], "--format"),
        ([run.id, "-o", ".", "--format", "csv"], "folder"),
        ([run.id, "absent", "-o", "x.csv"], "no run"),
        (["-p", project, "--filter", 'name == "z"'], "No run matches"),
        (["-p", project, "--filter", "name = 1"], "position 6"),
    ]:
        assert words in cli("export", *arguments).error
    assert list(Path().iterdir()) == []
