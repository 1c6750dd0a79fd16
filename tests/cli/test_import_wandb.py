"""Folders that W&B's real client has written."""

import io
import itertools
import json
import math
import shutil
import struct
import subprocess
import sys
import threading
import zlib
from contextlib import suppress
from pathlib import Path

import pytest
from PIL import Image
from wandb.proto.wandb_internal_pb2 import Record

import epochal
from epochal._transport import Transport
from epochal.importers import reading, sources
from epochal.importers.rows import Options
from tests.support import wandb
from tests.support.mangling import mangled

pytestmark = pytest.mark.xdist_group("wandb-import")


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("their-machine")
    wandb.run_script("wandb_to_import.py", folder)
    return folder / "wandb"


@pytest.fixture
def parts(cli, written):
    """The two folders of the run, in a copy."""
    shutil.copytree(written, "wandb", symlinks=True)
    return sorted(Path("wandb").glob("offline-run-*"))


def run_of(report):
    [sent] = report["runs"]
    return epochal.Client().run(sent["id"])


def notes(report):
    return "\n".join(note["text"] for note in report["notes"])


def log_of(*records):
    """Short enough for one block."""
    payloads = [b"\1" + Record(**fields).SerializeToString() for fields in records]
    return b":W&B\xe1\xbe\0" + b"".join(struct.pack("<IH", zlib.crc32(one), len(one) - 1) + one for one in payloads)


def row(step, **values):
    items = [{"key": key, "value_json": json.dumps(value)} for key, value in (values | {"_step": step}).items()]
    return {"history": {"item": items}}


def start(seconds, project="p", **more):
    return {"run": {"run_id": "x", "project": project, "start_time": {"seconds": 1_700_000_000 + seconds}, **more}}


def test_a_resumed_run_comes_whole_and_only_once(imported, parts, written):
    report = imported("wandb")
    run = run_of(report)
    details = run.details()
    assert (run.name, run.status, details["group"], details["notes"]) == ("renamed", "finished", "g", "Why")
    assert sorted(run.tags) == ["a", "imported", "job_type:t"]
    assert run.config == {"lr": 0.1, "model": {"depth": 2}, "api_key": "***", "late": [1, 2]}
    assert run.results == {"best": {"acc": 0.9}, "loss": 0.1 + 0.2}
    assert run.series_definitions == {
        "val/*": {"x": "epoch", "summary": None, "hidden": False},
        "loss": {"x": None, "summary": "min", "hidden": False},
        "epoch": {"x": None, "summary": None, "hidden": True},
    }
    assert run.summary.keys() == {"loss", "nested.nan", "nested.flag", "epoch", "val/acc", "count"}
    loss, count = run.scalars("loss"), run.scalars("count")
    assert (loss.steps.tolist(), loss.values.tolist()) == ([0, 4], [0.1 + 0.2, 2])
    assert (count.steps.tolist(), count.values.tolist()) == (list(range(5, 605)), list(range(600)))
    assert loss.times[0] < loss.times[1] < count.times[0] < (written / parts[1].name / "run-abc.wandb").stat().st_mtime
    assert math.isnan(run.scalars("nested.nan").values[0])
    [histogram] = run.histograms("histogram")
    assert (histogram.step, histogram.edges.tolist(), histogram.counts.tolist()) == (1, [0, 1, 3], [1, 2])
    assert run.histograms("array")[0].counts.sum() == 40

    media = {(item.name, item.index): item for item in run.media() if item.name != "requirements.txt"}
    assert {key: (item.kind, item.step, item.caption) for key, item in media.items()} == {
        ("phase", 0): ("text", 0, None),
        ("one", 0): ("image", 2, "c"),
        ("many", 0): ("image", 2, "x"),
        ("many", 1): ("image", 2, None),
        ("html", 0): ("text", 2, None),
        ("table", 0): ("table", 3, None),
        ("video", 0): ("video", 3, None),
        ("audio", 0): ("audio", 3, None),
        ("long", 0): ("text", 4, None),
        ("sample", 0): ("image", 4, None),
        ("scores.csv", 0): ("file", 0, None),
    }
    assert Image.open(io.BytesIO(media["many", 1].read())).getpixel((0, 0)) == 3
    assert (media["long", 0].read(), media["html", 0].read()) == (b"x" * 70_000, b"<p>")
    assert run.table("table").rows() == [{"n": 1, "text": "=1+1", "image": "Image"}]
    console = "".join(run.logs())
    assert console.startswith("100%\nthe key is ***\na warning\n") and console.endswith("again\n")
    assert "Alert (WARN): Slow: It is.\n" in console
    for part in ("'linked.txt'", "artifacts", "'data'", "tables' cells", "go on from 5"):
        assert part in notes(report)

    shutil.copytree(written, "elsewhere/wandb", symlinks=True)
    shutil.copytree(parts[1], "elsewhere/copy", symlinks=True)
    for path in ("wandb/latest-run", parts[0] / "run-abc.wandb", "elsewhere"):
        assert imported(path)["runs"] == [report["runs"][0] | {"new": 0, "new_files": 0, "new_histograms": 0}]
    assert (run.attempt, "".join(run.logs())) == (1, console)


@pytest.mark.exhaustive
def test_a_run_grows_from_failed_over_cut_off_to_finished(imported, parts):
    log = parts[1] / "run-abc.wandb"
    whole = log.read_bytes()
    log.write_bytes(b"")
    report = imported("wandb", "--max-file-size", "5")
    run = run_of(report)
    assert (run.status, run.media("scores.csv")) == ("failed", [])
    assert "before its first record" in notes(report) and "scores.csv" in notes(report)

    log.write_bytes(whole[:40_001])
    report = imported("wandb")
    assert run.status == "lost" and 0 < len(run.scalars("count")) < 600 and not report["runs"][0]["replaced"]

    log.write_bytes(whole)
    shutil.rmtree(parts[0] / "files/media")
    (parts[0] / "files/scores.csv").write_text("changed")
    assert not imported("wandb")["runs"][0]["replaced"]
    assert (run.status, run.scalars("count").values.tolist()) == ("finished", list(range(600)))
    assert [item.read() for item in run.media("scores.csv")] == [b"step,score\n1,1\n", b"changed"]
    assert len(run.media("one")) == len(run.media("sample")) == "".join(run.logs()).count("again\n") == 1


def test_no_record_reads_a_file_outside_its_folder(imported):
    Image.new("L", (2, 2)).save(secret := Path("secret.png").absolute())
    (media := Path("run/files/media")).mkdir(parents=True)
    (media / "link.png").symlink_to(secret)
    (media / "up").symlink_to(secret.parent)
    (media.parent / "saved").symlink_to(secret.parent)
    shutil.copy(secret, media / "own.png")
    paths = [str(secret), "../../secret.png", "..\\..\\secret.png", "media/link.png", "media/up/secret.png", "\0", 7]
    records = [row(0, own={"_type": "image-file", "path": "media\\own.png"})]
    for path in paths:
        for kind in ("image-file", "html-file", "table-file", "plotly-file"):
            records.append(row(1, bad={"_type": kind, "path": path}))
        records.append(row(1, bad={"_type": "images/separated", "filenames": ["media/own.png", path]}))
        records.append({"files": {"files": [{"path": str(path)}]}})
    Path("run/run-x.wandb").write_bytes(log_of(start(0), *records))
    report = imported("run")
    assert [item.name for item in run_of(report).media()] == ["own"]
    assert "leads out of the run's folder" in notes(report) and "'saved'" in notes(report)


def test_projects_rewinds_and_steps_that_the_script_gave(cli, project):
    gave_steps = {"telemetry": {"feature": {"set_step_log": True}}}
    rewind = {"branch_point": {"run": "x", "metric": "_step", "value": 0}}
    folders = {
        "a": [start(0, project), row(0, x=0), row(1, x=1)],
        "b": [start(1, project, **rewind), row(1, x=2)],
        "c": [start(2, project), gave_steps, row(0, x=3), {"exit": {"exit_code": 255}}],
        "d": [start(3, f"{project}-2"), row(0, x=4)],
    }
    for name, records in folders.items():
        Path("all", name).mkdir(parents=True)
        Path("all", name, "run-x.wandb").write_bytes(log_of(*records))
    assert cli("import", "all").status == 0
    [run], [other] = (epochal.Client().runs(name) for name in (project, f"{project}-2"))
    assert (run.status, run.to_pandas()["x"].reset_index().to_numpy().tolist()) == (
        "cancelled",
        [[0, 0], [0, 3], [1, 2]],
    )
    assert other.scalars("x").values.tolist() == [4]


def test_damage_loses_only_its_block(parts):
    def counts(content):
        (log := parts[1] / "run-abc.wandb").write_bytes(content)
        with reading.staged(sources.Source("wandb", [log], log, ""), Options()) as stage:
            [run] = stage.runs.values()
            return [value for block in stage.blocks(run) for value in block["value"]], "".join(stage.notes())

    whole = (parts[1] / "run-abc.wandb").read_bytes()
    found, said = counts(whole[:40_000] + b"\xff" * 9 + whole[40_009:])
    assert (found[0], found[-1]) == (0, 599) and 300 < len(found) < 600 and "to byte 65,536" in said
    assert "mid-record" in counts(whole[:-1])[1]
    with pytest.raises(epochal.EpochalError, match="format 1"):
        counts(whole[:6] + b"\1" + whole[7:])


@pytest.mark.exhaustive
def test_mangled_records_are_skipped_or_read(imported):
    values = {"n": {"a": 1}, "h": {"_type": "histogram", "values": [1], "bins": [0, 1]}, "_timestamp": 1.7e9}
    values |= {"i": {"_type": "images/separated", "filenames": ["a"], "captions": ["b"]}, "big": 10**400}
    shapes = [row(1, **values), {"metric": {"name": "n", "step_metric": "e"}}, start(0, tags=["t"], display_name="n")]
    shapes.append({"summary": {"update": [{"nested_key": ["a", "b"], "value_json": '{"c": [1]}'}]}})
    Path("run").mkdir()
    for number, shape in enumerate(shapes):
        payloads = [b"\1" + one for one in mangled(Record(**shape).SerializeToString(), 100)]
        framed = b"".join(struct.pack("<IH", zlib.crc32(one), len(one) - 1) + one for one in payloads)
        Path(f"run/run-{number}.wandb").write_bytes(log_of(start(number), row(0, x=1)) + framed)
    assert len(imported("run")["runs"]) == len(shapes)


@pytest.mark.exhaustive
def test_it_starts_no_process_reaches_only_the_server_and_explains_a_missing_package(parts, server, project):
    def command(preamble, path):
        script = f"import sys\n{preamble}\nfrom epochal.cli import main\nmain()"
        words = [sys.executable, "-c", script, "import", path, "--project", project]
        env = server.client_environment(Path("home").absolute(), **wandb.offline_variables(Path.cwd()))
        return subprocess.run(words, env=env, capture_output=True, text=True)

    watch = "sys.addaudithook(lambda name, a: name in ('socket.connect', 'subprocess.Popen') and print('SAW', a[1]))"
    done = command(watch, "wandb")
    port = server.url.rpartition(":")[2]
    assert done.returncode == 0
    assert {line for line in done.stdout.splitlines() if "SAW" in line} == {f"SAW ('127.0.0.1', {port})"}
    missing = command("sys.modules['wandb'] = None", "wandb")
    assert missing.returncode and "epochal[wandb]" in missing.stderr
    Path("metrics.csv").write_text("step,a\n1,1\n")
    mixed = command("sys.modules['wandb'] = None", ".")
    assert mixed.returncode == 0 and "epochal[wandb]" in mixed.stdout


@pytest.mark.exhaustive
def test_an_import_that_dies_at_any_write_is_completed_by_the_next(cli, project, monkeypatch):
    histogram = {"_type": "histogram", "values": [1], "bins": [0, 1]}
    records = [row(0, x=1, h=histogram, text="a"), row(0, h=histogram, text="b"), {"output_raw": {"line": "said\n"}}]
    Path("run/files").mkdir(parents=True)
    Path("run/files/saved.txt").write_text("saved")
    Path("run/run-x.wandb").write_bytes(log_of(start(0), *records, {"exit": {"exit_code": 0}}))
    call, left = Transport.call, 0

    class Killed(BaseException):
        pass

    def dying(transport, method, *args, **more):
        nonlocal left
        reply = call(transport, method, *args, **more)
        if method != "GET" and threading.current_thread() is threading.main_thread() and not (left := left - 1):
            raise Killed
        return reply

    monkeypatch.setattr(Transport, "call", dying)
    for writes in itertools.count(1):
        left, name = writes, f"{project}-{writes}"
        with suppress(Killed):
            cli("import", "run", "--project", name)
            break
        assert cli("import", "run", "--project", name).status == 0
        [run] = epochal.Client().runs(name)
        assert (run.status, run.attempt, len(run.scalars("x")), len(run.histograms("h"))) == ("finished", 1, 1, 2)
        assert ([item.read() for item in run.media()], "".join(run.logs())) == ([b"saved", b"a", b"b"], "said\n")
    assert writes > 10
