import json
import math
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from tensorboardX import SummaryWriter
from tensorboardX.summary import hparams

import epochal
from epochal._transport import Transport
from epochal.importers import sending, staging
from tests.support import events
from tests.support.rest import Run


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.fixture
def imported(cli, project):
    """Imports a path. Gives the report, in which `by_name` has each run."""

    def run(path, status=0):
        result = cli("import", path, "--project", project, "--json")
        assert result.status == status, result
        report = json.loads(result.out)
        return report | {"by_name": {run["name"]: run for run in report["runs"]}}

    return run


@pytest.fixture
def client(cli):
    with epochal.Client() as client:
        yield client


def points(run, name):
    series = run.scalars(name)
    return list(zip(series.steps.tolist(), series.values.tolist(), strict=True))


def test_a_folder_of_every_kind_with_a_bad_file(cli, project, imported, client):
    with SummaryWriter("logs/board") as writer:
        for step in range(5):
            writer.add_scalar("loss", step, step, walltime=events.TIME)
    with SummaryWriter("logs/board", purge_step=3, filename_suffix=".resumed") as writer:
        writer.add_scalar("loss", 30, 3, walltime=events.TIME)
        for summary in hparams({"lr": 0.1, "layers": 3, "name": "a", "ema": True}, {}):
            writer.file_writer.add_summary(summary)
    write("logs/lightning/metrics.csv", "epoch,step,loss\n0,9,0.5\n")
    write("logs/lightning/hparams.yaml", "lr: 0.01\n")
    write("logs/bad.csv", "step;a\n1;1,234\n")
    write("logs/data.csv", "image,label\na.png,3\n")
    write("logs/model.pt", "weights")
    Path("logs/latest").symlink_to("board")

    def save(step):
        history = [{"step": at, "loss": 1 / at} for at in range(500, step + 1, 500)]
        write(
            f"logs/hf/checkpoint-{step}/trainer_state.json", json.dumps({"global_step": step, "log_history": history})
        )

    save(500)
    save(1000)
    result = cli("import", "logs", "--project", project)
    assert result.status == 1 and "[5/5]" in result.err
    for part in ("Not imported: logs/bad.csv: On line 2", "logs/data.csv: Skipped.", "checkpoint-500", "1 .pt"):
        assert part in result.out
    runs = {run.name: run for run in client.runs(project)}
    assert {name: run.status for name, run in runs.items()} == dict.fromkeys(["board", "hf", "lightning"], "finished")
    assert points(runs["board"], "loss") == [(0, 0), (1, 1), (2, 2), (3, 30)]
    assert set(runs["board"].scalars("loss").times) == {events.TIME}
    assert runs["board"].config == {"lr": 0.1, "layers": 3, "name": "a", "ema": True}
    assert runs["lightning"].config == {"lr": 0.01}

    save(1500)
    runs["lightning"].delete()
    again = imported("logs", status=1)
    assert {name: run["new"] for name, run in again["by_name"].items()} == {"board": 0, "hf": 1}
    assert "in the trash" in str(again["notes"])
    assert imported(next(Path("logs/board").iterdir()))["runs"] == [again["by_name"]["board"]]


def test_logs_that_grow_add_and_logs_that_change_replace(imported, client):
    def sync(first, second):
        write("run/events.out.tfevents.9.host", first)
        write("run/events.out.tfevents.10.host", second)
        report = imported("run")
        [run] = report["runs"]
        assert run["replaced"] == ("imported anew" in str(report["notes"]))
        handle = client.run(run["id"])
        assert handle.status == "finished"
        return run["new"], run["replaced"], {name: handle.scalars(name).steps.tolist() for name in "ab"}

    a, b = events.scalars("a", [5, 1, 5, 7]), events.scalars("b", [1, 2])
    assert sync(a[:-40], b[:-3]) == (3, False, {"a": [1, 5], "b": [1]})
    assert sync(a, b) == (3, False, {"a": [1, 5, 5, 7], "b": [1, 2]})
    assert sync(a, b) == (0, False, {"a": [1, 5, 5, 7], "b": [1, 2]})
    assert sync(a, events.purge(5) + b) == (3, True, {"a": [1], "b": [1, 2]})
    changed = events.value(1, tag="a", simple_value=9)
    assert sync(changed, b) == (3, True, {"a": [1], "b": [1, 2]})
    assert sync(changed * 2, b) == (1, False, {"a": [1, 1], "b": [1, 2]})


def test_an_import_that_dies_at_any_request_is_completed_by_the_next(cli, project, imported, client, monkeypatch):
    monkeypatch.setattr(staging, "BLOCK_POINTS", 4)
    monkeypatch.setattr(sending, "_BATCH_POINTS", 4)
    call = Transport.call

    class Killed(BaseException):
        pass

    def die_after(writes, path):
        def dying(self, method, *arguments, **keywords):
            nonlocal writes
            reply = call(self, method, *arguments, **keywords)
            writes -= method != "GET"
            if not writes:
                raise Killed
            return reply

        with monkeypatch.context() as patch:
            patch.setattr(Transport, "call", dying)
            patch.setattr("epochal.cli.importing._print", lambda *_: None)
            with pytest.raises(Killed):
                cli("import", path, "--project", project)

    for writes in range(1, 5):
        for base in (0, 100):  # First a new run, and then a rewritten file.
            expected = [(step // 2, base + step) for step in range(7)]
            rows = ["step,a,b\n", *(f"{step},{value},nan\n" for step, value in expected)]
            die_after(writes, write(f"{writes}.csv", "".join(rows[:-1])))
            run = client.run(imported(write(f"{writes}.csv", "".join(rows)))["runs"][0]["id"])
            assert (points(run, "a"), run.summary["b"]["count"], run.status) == (expected, 7, "finished")


def test_a_run_that_a_script_continued_is_left_alone(server, imported, client, project):
    [run] = imported(write("a.csv", "step,a\n1,1\n"))["runs"]
    Run.start(server.api, project, id=run["id"], resume="must")
    server.api.patch(f"/runs/{run['id']}/attempts/2", json={"environment": {"host": "gpu"}}).raise_for_status()
    assert "A script has continued" in imported("a.csv", status=1)["failed"][0]["text"]
    assert points(client.run(run["id"]), "a") == [(1, 1)]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_an_export_imports_back_equal(cli, server, project, imported, client, suffix):
    names = ["=SUM(A1)", "'quoted", " -padded ", 'a,"b";c', "step", "1,5", "损失", "system/cpu", "# x"]
    values = [0.1, "NaN", "Infinity", "-Infinity", -0.0, 5e-324]
    originals = [Run.start(server.api, f"{project}-source", id=f"{prefix}{project}").id for prefix in "-a"]
    for id_ in originals:
        series = {
            "steps": [-1, 0, 0, 1, 2, 2**53 - 1],
            "values": values,
            "times": [0, 1.5, *[1_700_000_000.123457] * 4],
        }
        server.api.post(f"/runs/{id_}/scalars", json={"series": dict.fromkeys(names, series)}).raise_for_status()
    assert cli("export", "--project", f"{project}-source", "-o", f"out.{suffix}").status == 0
    report = imported(f"out.{suffix}")
    assert (sorted(report["by_name"]), report["notes"]) == (originals, [])
    for id_ in originals:
        before, after = client.run(id_), client.run(report["by_name"][id_]["id"])
        assert set(after.summary) == set(names)
        for name in names:
            theirs, ours = before.scalars(name), after.scalars(name)
            for column in ("steps", "values", "times"):
                assert getattr(theirs, column).tobytes() == getattr(ours, column).tobytes()
    assert [(run["new"], run["replaced"]) for run in imported(f"out.{suffix}")["runs"]] == [(0, False)] * 2


def test_refusals(cli, monkeypatch):
    assert "no file or folder" in cli("import", "missing", "--project", "p").error
    assert "holds no event file" in cli("import", ".", "--project", "p").error
    assert "project" in cli("import", ".", "--project", "a/b").error
    for module in ("reading", "events", "records"):
        monkeypatch.delitem(sys.modules, f"epochal.importers.{module}", raising=False)
        monkeypatch.delattr(f"epochal.importers.{module}", raising=False)
    monkeypatch.setitem(sys.modules, "google_crc32c", None)
    assert "epochal[import]" in cli("import", ".", "--project", "p").error


def test_real_logs(imported, client):
    if not (folder := os.environ.get("EPOCHAL_TEST_SAMPLES")):
        pytest.skip("EPOCHAL_TEST_SAMPLES names no folder of samples")
    report = imported(folder)
    runs = {name: client.run(run["id"]) for name, run in report["by_name"].items()}
    notes = {(Path(note["path"]).name, note["text"]) for note in report["notes"]}
    for run, name, count, last in [
        ("tf1-2016", "loss", 2, (3000, 0.0005675135762430727)),
        ("tf2-tensors", "loss", 10, (9, 0.05592838302254677)),
        ("tf2-tensors", "accuracy", 10, (9, 0.9833499789237976)),
        ("hf-trainer", "loss", 7, (3500, 0.9855)),
        ("hf-trainer", "eval_loss", 7, (3500, 0.9403297901153564)),
    ]:
        found = points(runs[run], name)
        assert (len(found), found[-1]) == (count, last)
    assert any(path == "tf1-2016" and "Skipped graphs" in text for path, text in notes)
    for name in ("dup_steps/foo", "dup_steps/bar"):
        steps = runs["repeated-steps"].scalars(name).steps
        assert (len(steps), len(np.unique(steps))) == (210, 200)
    assert "cut-off" not in runs and any(path == "cut-off" and "ends mid-record" in text for path, text in notes)
    counts = {name: summary["count"] for name, summary in runs["lightning-nan"].summary.items()}
    assert counts == dict.fromkeys(["epoch", "train_disc_loss", "train_gen_loss"], 320)
    first, *rest = points(runs["lightning-nan"], "train_disc_loss")
    assert first == (0, 1.6226933508321501e24) and all(math.isnan(value) for _, value in rest)
