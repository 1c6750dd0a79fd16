"""`epochal usage` and `epochal timeline`."""

import re
import sqlite3
import time
from contextlib import closing

from pytest import approx

import epochal
from tests.server.runs.test_usage import HOUR, iso
from tests.support.rest import Run, unique
from tests.support.waiting import wait_for


def test_usage_follows_a_run_that_changes_after_it_was_booked(cli, server, project):
    def row(*flags):
        return next(row[1:] for row in cli("usage", "--by", "project", *flags).rows if row[0] == project)

    def is_booked():
        with closing(sqlite3.connect(next(server.data.glob("*.db")))) as db:
            return db.execute("SELECT booked FROM runs WHERE id = ?", [run.id]).fetchone()[0]

    def parts(*flags):
        items = cli("usage", "--by", "project", "--json", *flags).json["items"]
        return next({p: round(h, 1) for p, h in r["parts"].items() if h > 0.05} for r in items if r["name"] == project)

    run = Run.start(server.api, project, created=iso(time.time() - 4 * HOUR))
    run.finish("failed")
    wait_for(is_booked, "the run to be booked")
    assert parts() == {"redone": 4}
    run.save(1, saved=iso(time.time() - 3 * HOUR))
    assert parts() == {"kept": 1, "redone": 3}

    run = Run.start(server.api, project := unique(), created=iso(time.time() - 4 * HOUR))
    run.save(1, saved=iso(time.time() - 3 * HOUR))
    run.finish("cancelled")
    wait_for(is_booked, "the run to be booked")
    assert (parts(), parts("--since", "90m"), row()[-1]) == ({"kept": 4}, {"kept": 1.5}, "100.0%")
    run.reopen().restore()
    assert parts() == {"kept": 1, "redone": 3}
    for command in (["timeline"], ["show", "--all"]):
        assert "resumed from step 1" in (text := cli(*command, run.id).text) and re.search(r"2[45]\.\d% goodput", text)
    for unclear in ("yesterday", "2026", "20260131", "1767225600", "1M"):
        assert "--since" in cli("usage", "--since", unclear).error
    assert "--by" in cli("usage", "--by", "host").error


def test_an_offline_run_keeps_its_own_times(cli, project, tmp_path, monkeypatch):
    monkeypatch.setenv("EPOCHAL_MODE", "offline")
    (folder := tmp_path / "state").mkdir()
    (folder / "model.bin").write_bytes(b"weights")
    with epochal.init(project=project) as run:
        run.save_files(folder, step=1)
        saved = time.time()
        run.flush()
        time.sleep(0.3)
        restoring = time.time()
        assert run.restore_files(folder).step == 1
    monkeypatch.delenv("EPOCHAL_MODE")
    assert cli("sync").status == 0
    found = cli("timeline", run.id, "--json").json
    assert restoring - saved - 0.05 <= found["parts"]["redone"] <= found["seconds"]
    assert sum(found["parts"].values()) == approx(found["seconds"])
