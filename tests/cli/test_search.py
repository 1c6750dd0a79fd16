"""Choosing runs with --filter and --sort, and deleting them."""

from pathlib import Path

from tests.support.rest import Run


def test_runs_filters_sorts_and_shows_the_metric(cli, server, project, trained):
    other = Run.start(server.api, project, name="other", config={"lr": 0.1})
    other.log("val/accuracy", [1], [0.5])
    other.finish()

    _, first, second = cli("runs", "-p", project, "--sort", '-max("val/accuracy")').rows
    assert (first[0], first[-1], second[0]) == (trained.id, "0.875", other.id)
    assert [run["id"] for run in cli("runs", "-p", project, "--filter", "config.lr > 0.05", "--json").json] == [
        other.id
    ]
    assert "matches" in cli("runs", "-p", project, "--filter", "config.lr > 1").text
    assert "position 1" in cli("runs", "--filter", "lr > 1").error


def test_download_takes_the_best_among_matching_runs(cli, server, project, trained):
    Run.start(server.api, project).save(1, {"val/accuracy": 0.99})
    assert cli("download", "-p", project, "--filter", "config.lr == 0.01", "-o", "out").status == 0
    assert Path("out/model.bin").read_bytes() == b"weights 2"


def test_delete_undelete_and_purge(cli, project, trained):
    def trash():
        return [item["run"] for item in cli("trash", "--json").json if item["project"] == project]

    assert "trash" in cli("delete", trained.id).text
    assert trash() == [trained.id]
    assert [trained.id, "baseline", project] in [row[:3] for row in cli("trash").rows]
    assert "undelete" in cli("show", trained.id).error
    assert "is back" in cli("undelete", trained.id).text

    assert "trash" in cli("delete", "-p", project).text
    assert trash() == [None]
    assert "is back" in cli("undelete", "-p", project).text

    assert "not both" in cli("delete", trained.id, "-p", project).error
    assert "Purged" in cli("delete", trained.id, "--purge").text
    assert "no run" in cli("undelete", trained.id).error
