"""A job of two ranks hangs, turns to NaN, loses its worker and is preempted, and nobody has to do anything."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import epochal
from tests.support.processes import Server, Worker
from tests.support.receiver import Receiver
from tests.support.waiting import wait_for
from tests.worker.jobs import Jobs, causes

pytestmark = [pytest.mark.slow, pytest.mark.timeout(480)]
ALERTS = ["run.restarted", "run.rolled_back", "run.preempted", "run.ended"]


def test_a_job_heals_itself_and_says_what_happened(tmp_path):
    def trains_in(attempt):
        def has_saved():
            assert run.status in ("queued", "running"), "".join(run.logs())
            return any(one._info.attempt == attempt for one in run.checkpoints())

        wait_for(has_saved, f"a checkpoint of attempt {attempt}", timeout=120)

    with (
        Receiver() as receiver,
        Server(tmp_path, EPOCHAL_ALERT_SECONDS=0.5) as server,
        Worker(server, tmp_path, "--slots", "1") as worker,
        epochal.Client(server.url, server.token) as client,
    ):
        server.api.post("/webhooks", json={"url": f"{receiver.url}/night", "events": ALERTS}).raise_for_status()
        jobs = Jobs(client, "night", "default", tmp_path / "shared")
        run = jobs.submit(
            *("torchrun", "--standalone", "--nproc-per-node=2", str(Path(__file__).with_name("bad_night.py"))),
            env={"GLOO_SOCKET_IFNAME": "lo"},
            stall=4,
            on_nan="rollback",
            rollback_set={"lr": 0.1},
            preemptible=True,
        )
        trains_in(1)
        (jobs.shared / "hang").touch()
        trains_in(2)
        (jobs.shared / "nan").touch()
        trains_in(3)
        worker.kill()
        worker.start()
        trains_in(4)
        urgent = jobs.shell('touch "$SHARED/enough"', priority=1)
        assert (urgent.wait(120).status, run.wait(120).status) == ("finished", "finished")

        assert causes(run) == ["stalled", "diverged", "worker_died", "preempted", None]
        weights = load_file(run.checkpoint("latest").download(tmp_path / "got") / "model.safetensors")
        np.testing.assert_allclose(weights["weight"], [[0, 1, 2, 3]], atol=1e-3)
        loss = run.scalars("loss")
        assert loss.steps.tolist() == list(range(1, run.checkpoint("latest").step + 1))
        assert np.isfinite(loss.values).all()
        assert np.isnan(run.scalars("loss", superseded=True).values).any()
        assert run.scalars("lr").values[[0, -1]].tolist() == [0.2, 0.1]
        (stall,) = [event for event in run.events() if event.kind == "stalled"]
        assert stall.differs == [1]
        assert "next_batch" in stall.where

        timeline = run.timeline()
        assert sum(timeline["parts"].values()) == pytest.approx(timeline["seconds"])
        assert timeline["parts"]["stalled"] >= 4 and 0 < timeline["goodput"] < 1
        costs = [entry["cost"] for entry in timeline["entries"] if entry["kind"] == "stopped"]
        assert [bool(cost) for cost in costs] == [True, True, True, True, False]
        assert any("next_batch" in entry["text"] for entry in timeline["entries"])
        for alert in ALERTS:
            receiver.wait_for("/night", alert, run)
