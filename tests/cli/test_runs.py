"""Commands that show runs and checkpoints."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.rest import Run, ok
from tests.support.waiting import wait_for


def test_runs_lists_the_newest_first(cli, server, project, trained):
    newer = Run.start(server.api, project, name="newer")

    header, first, second = cli("runs", "-p", project).rows
    assert (header[0], header[-1]) == ("Run", "val/accuracy")
    assert (first[:2], second[:2]) == ([newer.id, "newer"], [trained.id, "baseline"])
    assert ("running" in first, "finished" in second, second[-1]) == (True, True, "0.75")
    assert [run["id"] for run in cli("runs", "-p", project, "--json").json] == [newer.id, trained.id]
    assert "--limit 0" in cli("runs", "-p", project, "--limit", "1").err
    assert cli("runs", "-p", project, "--limit", "2").err == ""


def test_show_gives_config_metrics_attempts_and_checkpoints(cli, trained):
    rows = cli("show", trained.id).rows

    assert ["Status", "finished"] in rows
    assert ["lr", "0.01"] in rows
    assert ["val/accuracy", "0.75", "0.5", "0.875", "3", "3"] in rows
    assert {"Attempt", "Checkpoint"} <= {row[0] for row in rows if row}
    assert cli("show", trained.id, "--json").json == trained.view()


def test_values_that_are_not_finite_are_shown_and_the_json_is_strict(cli, server, project):
    run = Run.start(server.api, project)
    run.log("loss", [1], ["NaN"])

    assert ["loss", "nan"] in [row[:2] for row in cli("show", run.id).rows]
    assert cli("show", run.id, "--json").json["summary"]["loss"]["last"] == "NaN"


def test_peoples_text_is_never_markup_or_terminal_codes(cli, server, project):
    run = Run.start(server.api, project, name="[bold]x[/bold] :smile:")
    run.finish("failed", error="\x1b[2Jgone")

    text = cli("show", run.id).text
    assert "[bold]x[/bold] :smile:" in text
    assert "\\x1b[2Jgone" in text


@pytest.mark.parametrize("command", ["runs", "show", "checkpoints"])
def test_tables_fit_a_narrow_terminal_with_whole_ids(cli, monkeypatch, project, trained, command):
    for name, value in {"FORCE_COLOR": "1", "TERM": "unknown", "COLUMNS": "80"}.items():
        monkeypatch.setenv(name, value)
    text = cli(command, *(["-p", project] if command == "runs" else [trained.id])).text

    assert max(map(len, text.splitlines())) <= 80
    assert (trained.id if command == "runs" else trained.checkpoints()[0]["id"]) in text
    assert "val/accuracy" in text


def test_a_narrow_terminal_loses_columns_rather_than_wrapping_rows(cli, monkeypatch, server, project, trained):
    Run.start(server.api, project, name="a-name-of-some-length")
    for name, value in {"FORCE_COLOR": "1", "TERM": "unknown", "COLUMNS": "80"}.items():
        monkeypatch.setenv(name, value)
    header, *rows = cli("runs", "-p", project).rows

    assert (header, len(rows)) == (["Run", "Name", "Status", "Created", "val/accuracy"], 2)


def test_logs_prints_the_output_as_it_was(cli, server, project):
    run = Run.start(server.api, project)
    ok(server.api.post(f"{run.path}/console", json={"attempt": 1, "text": "δ = 1\r[b]\n"}))
    assert cli("logs", run.id).text == "δ = 1\r[b]\n"

    run.finish()
    assert cli("logs", run.id, "--follow").text == "δ = 1\r[b]\n"


def test_checkpoints_says_why_each_is_kept_or_was_pruned(cli, trained):
    _, best, latest = cli("checkpoints", trained.id).text.splitlines()

    assert "val/accuracy" in best
    assert "among the latest" in latest
    assert "no rule" in cli("checkpoints", trained.id, "--pruned").text
    assert [checkpoint["step"] for checkpoint in cli("checkpoints", trained.id, "--json").json] == [2, 3]


@pytest.mark.parametrize(
    ("line", "step"),
    [
        ("{run}", 2),
        ("{run} latest", 3),
        ("{run} step:3", 3),
        ("{run} --metric val/accuracy --mode min", 3),
        ("--project {project} --metric val/accuracy --mode max", 2),
    ],
)
def test_download_takes_a_selector(cli, project, trained, line, step):
    assert "verified" in cli("download", *line.format(run=trained.id, project=project).split()).text

    folder = Path(f"{trained.id}-step-{step}")
    assert (folder / "model.bin").read_text() == f"weights {step}"
    assert (folder / "optimizer.bin").exists()


def test_download_can_take_only_the_weights(cli, trained):
    assert cli("download", trained.id, "--weights", "-o", "out").status == 0
    assert [path.name for path in Path("out").iterdir()] == ["model.bin"]
    assert "Kept steps: 2, 3" in cli("download", trained.id, "step:1").error


def test_an_alias_is_set_listed_used_and_removed(cli, project, trained):
    assert "no aliases" in cli("alias", "-p", project).text
    assert "step 3" in cli("alias", "production", trained.id, "latest").text
    assert cli("alias", "-p", project).rows[1][:3] == ["@production", trained.id, "3"]
    assert "Step 3" in cli("download", "@production", "-p", project).text

    assert "removed" in cli("alias", "@production", "--delete", "-p", project).text
    assert cli("alias", "-p", project, "--json").json == []


def test_pin_and_undo(cli, trained):
    assert "pinned" in cli("pin", trained.id).text
    assert "pinned" in trained.kept()[2]
    assert "pinned" not in cli("pin", trained.id, "--undo").text


@pytest.mark.parametrize(("lag", "is_told"), [(0, False), (42, True)])
def test_a_list_whose_metrics_trail_says_so(cli, monkeypatch, lag, is_told):
    monkeypatch.setattr("epochal._transport.Transport.pages", lambda *_: iter([{"items": [], "summary_lag": lag}]))
    result = cli("runs", "--json")
    assert (result.json, bool(result.err)) == ([], is_told)


def test_save_prints_the_checkpoint_that_answers_it(cli, server, project, trained):
    assert "finished" in cli("save", trained.id).err
    run = Run.start(server.api, project)
    ok(server.api.patch(f"{run.path}/attempts/1", json={"saves_on_request": True}))
    run.save(1)
    assert "no new checkpoint" in cli("save", run.id, "--timeout", "0").err

    def answer():
        wait_for(lambda: server.api.get(f"{run.path}/events").text.count("save_requested") == 2, "the request")
        run.save(2)

    with ThreadPoolExecutor() as pool:
        answering = pool.submit(answer)
        assert cli("save", run.id, "--json", "--timeout", "1m").json["step"] == 2
        answering.result()
