"""Going from one run to the next: rerun, resume, update, code, queue, compare and show."""

from pathlib import Path

import pytest
from rich.cells import cell_len

import epochal
from tests.support.rest import Run, ok, unique

BROKEN = "echo job >> log.txt; echo '# patched by the job' >> train.sh; echo 1 > made; echo 1 > new.txt; exit 1\n"
FIXED = "cat log.txt made new.txt; echo lr $1\n"


def files(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_job_is_fixed_resumed_rerun_and_compared(cli, worker, project, tmp_path):
    Path("train.sh").write_text(BROKEN)
    Path("log.txt").write_text("code\n")
    failed = cli("submit", "-p", project, "--name", project, "-f", "lr=1", "--", "sh", "train.sh", "{config.lr}")
    run_id = failed.out.split()[0]
    Path("train.sh").write_text(FIXED)
    Path("new.txt").write_text("new\n")

    said = cli("resume", project, "--code", ".", "--retries", "2", "-f").text.splitlines()
    assert said == [run_id, "code", "job", "1", "new", "lr 1"]
    assert cli("code", run_id[:6], "--attempt", "1", "-o", tmp_path / "first").status == 0
    assert files(tmp_path / "first") == {"train.sh": BROKEN, "log.txt": "code\n"}
    assert "train.sh" in cli("code", project, "-o", tmp_path / "first").error
    assert files(tmp_path / "first") == {"train.sh": BROKEN, "log.txt": "code\n"}
    assert cli("code", project, "-o", ".").status == 0

    Path("made").write_text("2\n")
    again, *said = cli("rerun", project, "lr=2", "--code", ".", "--timeout", "1h", "-f").text.splitlines()
    assert said == ["code", "2", "new", "lr 2"]
    found = cli("compare", project, f"{project}-rerun", "--json").json
    assert found["config"] == {"lr": {run_id: 1, again: 2}}
    assert (list(found["files"]), found["resources"]) == (["made"], {"timeout": {again: 3600}})
    assert ["lr", "1", "2"] in cli("compare", run_id, again).rows


def test_a_scripts_code_and_packages_are_what_it_reported(cli, server, project):
    runs = [Run.start(server.api, project, config={"n": n, "on": on}) for n, on in [(1, 1), (1.0, True)]]
    assert cli("code", runs[0].id).error
    for run, torch, loss in zip(runs, ["2.5", "2.6"], [0.5, "NaN"], strict=True):
        reported = {"git": {"commit": "abc", "diff": f"+{torch}\r\n"}, "packages": {"torch": torch, "numpy": "2"}}
        ok(server.api.patch(run.attempt_path, json={"environment": reported}))
        run.log("loss", [1], [loss])
    first, second = (run.id for run in runs)

    assert cli("code", first, "-o", "out").status == 0
    assert (Path("out/commit.txt").read_text(), Path("out/changes.patch").read_bytes()) == ("commit abc\n", b"+2.5\r\n")
    found = cli("compare", first, second, "--json").json
    assert (list(found["config"]), list(found["code"]), list(found["packages"])) == (["on"], ["diff"], ["torch"])
    assert [one["last"] for one in found["metrics"]["loss"].values()] == [0.5, "NaN"]
    assert ["torch", "2.5", "2.6"] in cli("compare", first, second).rows
    assert cli("compare", first, first).error and cli("rerun", first).error


def test_the_queue_follows_updates_and_cancel_finds_all_before_it_stops_any(cli, project):
    a, b, twin = (unique() for _ in range(3))
    submit = ["submit", "-p", project, "--queue", "nowhere", "--name"]
    ids = [cli(*submit, name, "--", "true").text.strip() for name in (a, b, twin, twin)]

    assert cli("update", b, "--priority", "5", "--gpus", "2", "--nodes", "3", "--tag", "urgent").status == 0
    listed = cli("queue", "-p", project, "--json").json
    assert [run["id"] for run in listed] == [ids[1], ids[0], *ids[2:]]
    assert (listed[0]["tags"], listed[0]["job"]["queue"]) == (["urgent"], "nowhere")
    row = cli("queue", "-p", project).text.splitlines()[1]
    assert "3 x 2" in row and listed[0]["waiting"] in row

    assert all(run_id in cli("cancel", a, twin).error for run_id in ids[2:])
    assert cli("cancel", a, "nothing").error and cli("update", a).error
    assert len(cli("queue", "-p", project, "--json").json) == 4
    assert len(cli("cancel", a, b, ids[2], ids[3][:8]).rows) == 4
    assert cli("queue", "-p", project, "--json").json == []
    for command in ("checkpoints", "files", "logs", "export", "delete", "undelete"):
        assert cli(command, a).status == 0, command


def test_a_handle_changes_only_what_it_is_given(server, project):
    with epochal.Client(server.url, server.token) as client:
        job = client.submit(command=["true"], project=project, queue="nowhere", timeout=5, env={"A": "1"}, name=project)
        again = client.find_run(project).rerun(env={"B": "2"}, gpus=0.5).update(timeout=None, name="again")

        assert again.details()["job"] == job.details()["job"] | {
            "env": {"A": "1", "B": "2"},
            "gpus": 0.5,
            "timeout": None,
        }
        assert [run.id for run in client.queue(project)] == [job.id, again.id]
        with pytest.raises(epochal.UsageError, match="priority"):
            job.update(priorty=1)
        for change in (job.update, job.rerun, job.resume):
            with pytest.raises(epochal.UsageError, match="'B'"):
                change(unset=["A", "B"])
        assert job.update(unset=["A"]).details()["job"]["env"] == {}
        with pytest.raises(epochal.NotFoundError):
            client.run(job.id[:8])


def test_show_fits_a_screen_whatever_the_run_holds(cli, server, project):
    config = {f"key{n}" * 9: "值" * 90 for n in range(300)}
    job = {"gpus": 2, "queue": "nowhere", "config": config, "tags": ["t" * 200], "command": ["x" * 500]}
    run = Run(server.api, ok(server.api.post("/jobs", json={"project": project, "name": "n" * 200, **job})))
    run.cancel()
    for _ in range(49):
        run.reopen().finish("failed")
    run = run.reopen()
    series = {f"layer{n}/" * 12: {"values": [-n / 7e9]} for n in range(500)} | {"val/loss": {"values": [1]}}
    ok(server.api.post(f"{run.path}/scalars", json={"attempt": run.attempt, "series": series}))
    newest = [run.save(step, dict.fromkeys(list(series)[:6], 1 / 3)) for step in range(8)][-1]
    run.finish("failed", error="Traceback\n" + f"  File {'f' * 200}\n" * 50 + "ValueError: the cause")

    text = cli("show", run.id).text
    lines = text.splitlines()
    assert len(lines) <= 40 and max(map(cell_len, lines)) <= 80, text
    assert all(part in text for part in (run.id, "2 GPUs", "ValueError: the cause", "val/loss", newest["id"], "--all"))
    everything = cli("show", run.id, "--all").text
    assert all(name in everything for name in [*series, *config, "Traceback"])
