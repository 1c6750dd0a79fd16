"""Summary values, definitions of series, labels and alerts, from a script to the readers."""

import json
import math
import multiprocessing
import subprocess

import numpy as np
import pytest

import epochal
from epochal._tracking.alerting import Throttle
from epochal.protocol import limits
from epochal.protocol.definitions import resolve
from epochal.protocol.describing import RaiseAlert
from tests.support import rest
from tests.support.processes import EPOCHAL
from tests.support.waiting import wait_for

TOKEN = "hf_" + "a1" * 17


def test_what_a_script_says_reaches_readers_and_outlives_a_resume_and_a_fork(start, client, project, run_id, tmp_path):
    def found(text):
        return [run.id for run in client.runs(project, filter=text)]

    (tmp_path / "model.bin").write_bytes(b"weights")
    with start(tags=["old", "kept"], group="g") as run:
        run.define_series("*", x="epoch", summary="last")
        for how in ("min", "max", "mean", "first", "none"):
            run.define_series(f"{how}/*", summary=how)
        for step, value in enumerate([3.0, 1.0, math.nan, 8.0, 4.0]):
            run.log(
                {
                    "epoch": step,
                    "system/own": 1,
                    **{f"{how}/v": value for how in ("min", "max", "mean", "first", "none")},
                },
                step,
            )
            if step == 1:
                run.set_summary({"best": -1, "gone": 0})
                run.save_files(tmp_path / "model.bin", step)
        for best in range(1000):
            run.set_summary({"best": best})
        run.set_summary({"test": {"acc": np.float32(0.5), "by": [1, math.inf]}, "gone": 1, "note": f"see {TOKEN}"})
        run.set_summary({"api_key": "hunter2hunter2", "huge": np.zeros(10**6), "": 1})
        run.update(name="renamed", notes="It helps.", add_tags=["new"], remove_tags=["old"], group="")
        wait_for(lambda: found('summary["max/v"] == 8'))
    with start() as run:
        run.remove_summary("gone")
        run.set_summary({"epoch": "five"})

    handle = client.run(run_id)
    own = {"best": 999, "test": {"acc": 0.5, "by": [1, math.inf]}, "note": "see ***", "api_key": "***", "epoch": "five"}

    assert handle.results == own | {"min/v": 1, "max/v": 8, "mean/v": 4, "first/v": 3}
    details = handle.details()
    assert [details[key] for key in ("name", "notes", "tags", "group")] == [
        "renamed",
        "It helps.",
        ["kept", "new"],
        None,
    ]
    assert details["dropped"] == 2
    assert found('summary.test.acc > 0.4 and summary["mean/v"] == 4 and "see" in summary.note') == [run_id]
    assert found("summary.gone == 1 or config.best == 999") == []

    fork = handle.fork()
    assert fork.series_definitions == handle.series_definitions
    assert fork.series_definitions["*"] == {"x": "epoch", "summary": "last", "hidden": False}
    as_saved = {"best": -1, "gone": 0, "epoch": 1}
    assert fork.results == as_saved | {"min/v": 1, "max/v": 3, "mean/v": 2, "first/v": 3}
    assert found("summary.best == -1") == [fork.id]
    assert [run.id for run in client.runs(project, sort='-summary["mean/v"]')] == [run_id, fork.id]


def test_an_offline_run_says_it_all_when_it_is_sent_and_a_loop_makes_few_alerts(start, client, run_id, monkeypatch):
    monkeypatch.setenv("EPOCHAL_MODE", "offline")
    with start() as run:
        run.set_summary({"score": 7})
        run.update(tags=["far"])
        for step in range(500):
            run.alert("Loss is high", f"At step {step}, with {TOKEN}", "warning")
            run.alert(f"Step {step}")
        run.alert("Out of data", level="error")
        run.alert("Loud", level="fatal")
    monkeypatch.delenv("EPOCHAL_MODE")
    start().finish()

    handle = client.run(run_id)
    assert (handle.results, handle.tags, handle.details()["dropped"]) == ({"score": 7}, ["far"], 1)
    alerts = [event for event in handle.events() if event.kind == "alert"]
    assert len(alerts) == 9
    counts = {level: sum(one.count for one in alerts if one.level == level) for level in ("info", "warning", "error")}
    assert counts == {"info": 500, "warning": 500, "error": 1}
    assert [one.text for one in alerts if one.level == "warning"][-1] == "At step 499, with ***"


@pytest.mark.exhaustive
def test_a_side_writer_sets_values_and_what_no_longer_fits_is_left_out_by_name(start, client, run_id):
    with start() as run:
        run.set_summary({f"k{n}": n for n in range(limits.SUMMARY_VALUES - 1)})
    with epochal.attach(run_id) as writer:
        writer.set_summary({"fits": 1, "beyond": 2, "k0": -1})
    handle = client.run(run_id)
    assert (len(handle.results), handle.results["fits"]) == (limits.SUMMARY_VALUES, 1)
    assert (handle.results["k0"], "beyond" in handle.results) == (-1, False)
    assert "'beyond'" in handle.details()["warnings"][0]


def test_an_alert_that_had_to_wait_goes_out_after_a_minute():
    throttle, alerts = Throttle(), [RaiseAlert(key=f"k{n}", title="t") for n in range(3)]
    assert [throttle.offer(alert, now) for now, alert in enumerate(alerts)] == [alerts[0], None, None]
    assert throttle.release(59, at_end=False) is None
    assert throttle.release(60, at_end=False).count == 2
    assert throttle.release(200, at_end=True) is None


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("train/loss", ("epoch", "last", False)),
        ("val/loss", ("tokens", "min", False)),
        ("val/acc", ("tokens", "last", True)),
        ("val/f1[a]", ("time", "last", True)),
        ("val/f1a", ("tokens", "last", True)),
        ("epoch", (None, "last", False)),
    ],
)
def test_a_series_own_definition_wins_and_then_the_newest_glob(name, expected):
    given = {
        "val/loss": (None, "min", False),
        "*": ("epoch", "last", False),
        "val/*": ("tokens", None, True),
        "*[a]": ("time", None, False),
    }
    definitions = {key: dict(zip(("x", "summary", "hidden"), fields, strict=True)) for key, fields in given.items()}
    assert tuple(resolve(definitions, [name])[name].values()) == expected


@pytest.mark.exhaustive
def test_a_colleague_cannot_speak_for_a_run_but_their_points_go_on(start, server, client, run_id, curve, monkeypatch):
    with start() as run:
        run.set_summary({"score": 1})
    monkeypatch.setenv("EPOCHAL_TOKEN", rest.new_token(server.api, "colleague", "log", "read"))
    with pytest.raises(epochal.SpoolError, match="belongs to"), epochal.attach(run_id) as writer:
        writer.update(name="mine")
        writer.set_summary({"score": 2})
        writer.log({"eval": 3}, 0)
    assert (client.run(run_id).results, client.run(run_id).name, curve("eval")) == ({"score": 1}, run_id, [(0, 3)])


@pytest.mark.exhaustive
def test_a_pools_worker_sets_values_and_the_commands_show_them(start, server, project, run_id):
    with start() as run, multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply(run.set_summary, [{"test": {"acc": 0.625}}])

    def output(*words):
        done = subprocess.run([*EPOCHAL, *words], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert "test.acc=0.625" in output("show", run_id)
    assert "0.625" in output("runs", "--project", project, "--sort", "summary.test.acc")
    assert json.loads(output("export", "-p", project, "--summary", "--format", "jsonl"))["summary.test.acc"] == 0.625


@pytest.mark.exhaustive
def test_the_mean_and_the_first_of_a_long_series_follow_a_rewind(start, client, run_id, tmp_path):
    (tmp_path / "model.bin").write_bytes(b"weights")
    values = np.random.default_rng(0).normal(5, 2, 20_000)
    with start() as run:
        run.define_series("a", summary="mean")
        run.define_series("b", summary="first")
        for step, value in enumerate(values, -3000):
            run.log({"a": value, "b": value}, step)
            if step == 9999:
                run.save_files(tmp_path / "model.bin", step)
    assert client.run(run_id).results == {"a": pytest.approx(values.mean()), "b": values[0]}
    with start() as run:
        run.restore_files(tmp_path / "restored")
    (listed,) = client.runs(client.run(run_id).project)
    assert listed.results == {"a": pytest.approx(values[:13_000].mean()), "b": values[0]}


def test_a_run_that_is_read_alone_has_the_number_of_every_acknowledged_point(server, project):
    run = rest.Run.start(server.api, project)
    rest.ok(run.api.patch(f"{run.path}/description", json={"definitions": {"a": {"summary": "mean"}}}))
    for step in range(3):
        run.log("a", [step], [2 * step])
        assert run.view()["results"] == {"a": step}


def test_the_fork_of_a_fenced_attempt_has_no_later_attempts_values(server, project):
    run = rest.Run.start(server.api, project)
    rest.ok(run.api.patch(f"{run.path}/description", json={"summary": {"score": 1}}))
    rest.ok(run.api.post("/runs", json={"project": project, "id": run.id, "resume": "allow", "takeover": True}))
    rest.ok(run.api.patch(f"{run.path}/description", json={"summary": {"score": 2}}))
    forks = [rest.ok(run.api.post(f"{run.path}/attempts/{number}/fork")) for number in (1, 2)]
    assert [rest.ok(run.api.get(f"/runs/{fork['id']}"))["results"] for fork in forks] == [{"score": 1}, {"score": 2}]
