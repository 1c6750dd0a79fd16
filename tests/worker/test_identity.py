"""A worker's token can change, and a worker that is gone can be forgotten."""

import subprocess

import pytest

import epochal
from tests.support.processes import EPOCHAL, Process, Server, Worker
from tests.support.rest import new_token, ok, refused
from tests.worker.jobs import TRAINING, Jobs, ended, wait_until


@pytest.mark.exhaustive
def test_a_killed_worker_goes_from_the_admins_token_to_its_own_and_to_another_once_forgotten(tmp_path):
    with Server(tmp_path, EPOCHAL_LEASE_SECONDS=4) as server, epochal.Client(server.url, server.token) as client:
        jobs = Jobs(client, "p", "default", tmp_path / "shared")
        with Worker(server, tmp_path, "--name", "box") as worker:
            run = jobs.python(TRAINING)
            jobs.wait_for_file()
            (listed,) = ok(server.api.get("/workers"))["items"]
            refused(server.api.delete(f"/workers/{listed['id']}"), 409, "Stop it first")
            worker.kill()

            worker.env["EPOCHAL_TOKEN"] = new_token(server.api, "gpu-1", "work", projects=["p"])
            (jobs.shared / "waiting").unlink()
            worker.start()
            jobs.wait_for_file()
            worker.kill()

            wait_until(run, "queued")
            worker.env["EPOCHAL_TOKEN"] = new_token(server.api, "stranger", "work")
            assert Process.start(worker).wait() == 1 and "`epochal forget box`" in worker.output
            assert run.details()["status"] == "queued"

            environment = server.client_environment(tmp_path / "home")
            subprocess.run([*EPOCHAL, "forget", "box"], env=environment, check=True)
            assert ok(server.api.get("/workers"))["items"] == ok(server.api.get("/recipes"))["items"] == []
            jobs.go()
            worker.start()
            assert (ended(run), run.attempt) == (("finished", None), 3)
