"""One execution, with a launcher that is told what to do and no server."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from epochal.protocol.runs import FinishAttempt
from epochal_worker.agent import execution, reporting
from epochal_worker.agent.launcher import Allocation
from epochal_worker.agent.workspace import Workspace
from epochal_worker.job.host import Host

RUN = SimpleNamespace(id="run", attempt=1, model_dump_json=lambda: "{}")


def execute(workspace, **launcher):
    launcher = SimpleNamespace(start=lambda _: None, **launcher)
    allocation = Allocation(Host(None, Path(sys.executable)), None, workspace, RUN)
    allocation.open_console = lambda _: SimpleNamespace(recorder=SimpleNamespace(close=lambda: None))
    begun = execution.Execution(SimpleNamespace(launcher=lambda _: launcher), allocation)
    begun.begin(SimpleNamespace(run=RUN, node=0, secrets={}, job=SimpleNamespace(nodes=1, env={})))
    assert begun.done.wait(60)
    return begun


def test_an_unforeseen_error_still_frees_the_slot(tmp_path, monkeypatch):
    def start_inline(_name, work):
        with pytest.raises(ZeroDivisionError):
            work()

    monkeypatch.setattr(execution, "start_thread", start_inline)
    workspace = Workspace(tmp_path)
    workspace.trouble = lambda: 1 / 0
    assert execute(workspace, outlives_worker=False).is_over


def test_a_failure_on_a_full_disk_keeps_the_time_that_its_node_measured(tmp_path, monkeypatch):
    reports, workspace = [], Workspace(tmp_path)
    monkeypatch.setattr(reporting, "conclude", lambda _, report: reports.append(report))
    workspace.trouble = iter([None, "its disk is full"]).__next__
    failure = FinishAttempt(outcome="failed", cause="exit_code", exit_code=1, duration=7)
    assert execute(workspace, outlives_worker=True, watch=lambda: failure).is_over
    assert [(report.outcome, report.cause, report.duration) for report in reports] == [
        ("interrupted", "worker_disk", 7)
    ]
