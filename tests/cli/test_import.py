import json
import math
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from tensorboardX import SummaryWriter
from tensorboardX.summary import hparams

import epochal
from epochal._transport import Transport
from epochal.importers import logs, reading, sending, staging
from tests.support import events
from tests.support.processes import EPOCHAL, Process
from tests.support.proxy import Proxy
from tests.support.rest import Run
from tests.support.waiting import wait_for


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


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
    assert sync(changed * 3, b) == (1, False, {"a": [1, 1, 1], "b": [1, 2]})


def test_runs_keep_their_dates_also_as_their_logs_grow(server, imported):
    def dates(path):
        run = server.api.get(f"/runs/{imported(path)['runs'][0]['id']}").json()
        return run["created"], run["ended"], run["duration"]

    rows = "step,timestamp,a\n1,2019-05-01T10:00:00Z,1\n2,,2\n3,2019-05-01T11:00:00Z,3\n"
    assert dates(write("a.csv", rows)) == ("2019-05-01T10:00:00Z", "2019-05-01T11:00:00Z", 3600)
    rows += "4,2019-05-01T12:00:00Z,4\n"
    assert dates(write("a.csv", rows)) == ("2019-05-01T10:00:00Z", "2019-05-01T12:00:00Z", 7200)

    opened = events.framed(events.Event(wall_time=events.TIME - 60.25, file_version="2").SerializeToString())
    board = write("board/events.out.tfevents.1.host", opened + events.scalars("a", [1]))
    assert dates(board) == ("2023-11-14T22:12:20Z", "2023-11-14T22:13:20.250000Z", 60.25)

    state = write("trainer_state.json", json.dumps({"log_history": [{"step": 1, "train_runtime": 100}]}))
    os.utime(state, (0, 1_600_000_000))
    assert dates(state) == ("2020-09-13T12:25:00Z", "2020-09-13T12:26:40Z", 100)


def test_a_log_is_read_again_only_if_it_or_its_run_has_changed(server, imported, monkeypatch, tmp_path):
    staged, reads = reading.staged, []
    monkeypatch.setattr(reading, "staged", lambda *arguments: reads.append(1) or staged(*arguments))

    def sync(*flags):
        reads.clear()
        report = imported("metrics.csv", *flags)
        assert "'x' on line 3" in report["notes"][-1]["text"]
        return len(reads), report["runs"][0]["points"], report["runs"][0]["new"]

    write("metrics.csv", "step,a\n1,1\n2,x\n")
    monkeypatch.setattr(logs, "_CLOCK_TICK_SECONDS", 3600)
    assert [sync(), sync()] == [(1, 1, 1), (1, 1, 0)]
    monkeypatch.setattr(logs, "_CLOCK_TICK_SECONDS", -3600)
    assert [sync(), sync(), sync("--recheck")] == [(1, 1, 0), (0, 1, 0), (1, 1, 0)]
    write("metrics.csv", "step,a\n1,1\n2,x\n3,3\n")
    assert [sync(), sync()] == [(1, 2, 1), (0, 2, 0)]
    write("hparams.yaml", "lr: 1")
    assert sync() == (1, 2, 0)
    [receipt] = (tmp_path / "home/imports").iterdir()
    receipt.write_text("{")
    assert sync() == (1, 2, 0)
    server.api.delete(f"/runs/{imported('metrics.csv')['runs'][0]['id']}?purge=true").raise_for_status()
    assert [sync(), sync("--number-rows")] == [(1, 2, 2), (1, 5, 5)]


def test_sigkill_while_points_are_on_their_way(server, project, imported, client, tmp_path):
    steps = range(sending._BATCH_POINTS // 10 + 10_000)
    rows = (f"{step}{f',{step}' * 10}\n" for step in steps)
    path = write("wide.csv", "step,a,b,c,d,e,f,g,h,i,j\n" + "".join(rows)).absolute()

    def kill(method, route):
        if route.endswith("/batch"):
            process.kill()

    with Proxy(server) as proxy:
        proxy.rule = kill
        environment = server.client_environment(tmp_path / "home", EPOCHAL_URL=proxy.url)
        with Process([*EPOCHAL, "import", path, "--project", project], environment, tmp_path / "log") as process:
            assert process.wait() == -signal.SIGKILL
        [run] = client.runs(project)
        held = wait_for(lambda: sum(series["count"] for series in client.run(run.id).summary.values()))
    [again] = imported(path)["runs"]
    assert (again["id"], again["replaced"]) == (run.id, False) and 0 < again["new"] == 10 * len(steps) - held
    run = client.run(run.id)
    assert run.status == "finished" and points(run, "j") == list(zip(steps, steps, strict=True))


@pytest.mark.slow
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

    for writes in range(1, 6):
        for base, count in ((0, 8), (0, 14), (100, 8)):  # A new run, a log that has grown, and one that is rewritten.
            expected = [(step // 3, base + step) for step in range(count)]
            rows = ["step,a,b\n", *(f"{step},{value},nan\n" for step, value in expected)]
            die_after(writes, write(f"{writes}.csv", "".join(rows[:-1])))
            run = client.run(imported(write(f"{writes}.csv", "".join(rows)))["runs"][0]["id"])
            assert (points(run, "a"), run.summary["b"]["count"], run.status) == (expected, count, "finished")


def test_a_run_that_a_script_continued_is_left_alone(server, imported, client, project):
    [run] = imported(write("a.csv", "step,a\n1,1\n"))["runs"]
    Run.start(server.api, project, id=run["id"], resume="must")
    assert "running elsewhere" in imported("a.csv", status=1)["failed"][0]["text"]
    body = {"attempt": 2, "series": {"b": {"values": [1]}}}
    server.api.post(f"/runs/{run['id']}/scalars", json=body).raise_for_status()
    assert "continued" in imported("a.csv", status=1)["failed"][0]["text"]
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
    assert "missing" in cli("import", "missing", "--project", "p").error
    assert "event file" in cli("import", ".", "--project", "p").error
    assert "project" in cli("import", ".", "--project", "a/b").error
    assert "with --project" in cli("import", ".").error
    assert "MLflow" in cli("import", ".", "--experiment", "e").error
    assert "mlflow server --backend-store-uri" in cli("import", write("mlruns/meta.yaml", "").parent).error
    for module in ("logs", "reading", "events", "records"):
        monkeypatch.delitem(sys.modules, f"epochal.importers.{module}", raising=False)
        monkeypatch.delattr(f"epochal.importers.{module}", raising=False)
    monkeypatch.setitem(sys.modules, "google_crc32c", None)
    assert "epochal[import]" in cli("import", ".", "--project", "p").error


def test_real_logs(imported, client):
    if not (folder := os.environ.get("EPOCHAL_TEST_SAMPLES")):
        pytest.skip("EPOCHAL_TEST_SAMPLES names no folder of samples")
    report = imported(folder)
    runs = {name: client.run(run["id"]) for name, run in report["by_name"].items()}
    assert {*runs, "cut-off"} == {path.name for path in Path(folder).iterdir() if path.is_dir()} and len(runs) == 5
    notes = {(Path(note["source"]).name, note["text"]) for note in report["notes"]}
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


def test_logs_under_other_names_and_an_export_of_several_runs(imported, client):
    write("detr/log.txt", "".join(json.dumps({"loss": 4 - epoch, "epoch": epoch}) + "\n" for epoch in range(3)))
    write("detr/notes.txt", "{not a log")
    for path in ("detr", "detr/log.txt"):
        (run,) = imported(path)["runs"]
        assert list(client.run(run["id"]).scalars("loss").values) == [4, 3, 2]
    for name in ("training_iteration", "iter_num", "train/global_step", "globalStep", "num_updates"):
        (run,) = imported(write("steps.csv", f"loss,{name}\n0.5,7\n"), "--recheck")["runs"]
        assert list(client.run(run["id"]).scalars("loss").steps) == [7]

    names = [f"sweep - {number}" for number in range(8)]
    header = [f'"{name} - val/loss{end}"' for name in names for end in ("", "__MIN", "__MAX")]
    row = [str(number) for number in range(8) for _ in range(3)]
    found = imported(write("wandb_export.csv", f'"Step",{",".join(header)}\n5,{",".join(row)}\n'))["by_name"]
    summaries = {name: client.run(run["id"]).summary for name, run in found.items()}
    assert {name: {key: s["last"] for key, s in summary.items()} for name, summary in summaries.items()} == {
        name: {"val/loss": number} for number, name in enumerate(names)
    }
    assert "Nothing" in imported(write("none/table.csv", "a,b\n1,2\n").parent, status=1)["failed"][0]["text"]
