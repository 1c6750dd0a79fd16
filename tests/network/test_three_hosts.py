"""A server behind nginx with TLS, a worker and a client, each on a host of its own."""

import json
import subprocess

import pytest
import trustme
from safetensors.numpy import load_file

from tests.support.nginx import ROOT_PATH, nginx_before
from tests.support.processes import EPOCHAL, Server, Worker, clean_environment
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

# It makes a file after each step, and waits at steps 3 and 6 for one of the test's.
TRAINING = """
import os, pathlib, time, numpy, epochal

shared = pathlib.Path(os.environ["SHARED"])
with epochal.init() as run:
    state = {"model": {"weight": numpy.zeros(3_000_000)}}
    restored = run.restore(state)
    for step in range(restored.step + 1 if restored else 1, 10):
        state["model"]["weight"] += step
        run.save(state, step, {"loss": abs(step - 7)})
        (shared / f"done-{step}").touch()
        while step in (3, 6) and not (shared / f"go-{step}").exists():
            time.sleep(0.02)
"""


@pytest.mark.exhaustive
def test_a_job_goes_from_submission_to_its_best_model_through_a_restart_and_a_cut_link(network, tmp_path):
    hub, gpu_host, laptop = map(network.host, ("server", "worker", "client"))
    authority = trustme.CA()
    authority.cert_pem.write_to_path(trusted := tmp_path / "authority.pem")
    (code := tmp_path / "code").mkdir()
    (code / "train.py").write_text(TRAINING)
    # As in a company: a proxy for the outside, which does not lead here.
    office = {"SSL_CERT_FILE": trusted, "https_proxy": "http://127.0.0.1:9", "no_proxy": "192.0.2.0/24"}

    def epochal(*arguments, status=0, **changed):
        variables = {"EPOCHAL_URL": nginx.url, "EPOCHAL_TOKEN": server.token, "EPOCHAL_HOME": tmp_path / "laptop"}
        environment = clean_environment(**office | variables | changed)
        done = subprocess.run(laptop.command(*EPOCHAL, *arguments), cwd=code, env=environment, capture_output=True)
        assert done.returncode == status, done
        return (done.stderr if status and done.stderr else done.stdout).decode()

    with (
        hub.adopt(Server(tmp_path / "server", "--root-path", ROOT_PATH)) as server,
        nginx_before([server], tmp_path, host=hub, authority=authority) as nginx,
        gpu_host.adopt(Worker(server, tmp_path / "worker", EPOCHAL_URL=nginx.url, **office)) as worker,
    ):
        assert "SSL_CERT_FILE" in epochal("runs", status=1, SSL_CERT_FILE="")
        found = json.loads(epochal("doctor", "--json", "--python", "false", status=1))
        assert {one["check"] for one in found if one["status"] == "ok"} >= {"server", "token", "clock", "uploads"}

        options = ["--project", "p", "--keep-best", "loss:min", "--env", f"SHARED={tmp_path}"]
        epochal("submit", *options, "--", "python", "train.py")
        (run,) = (listed["id"] for listed in json.loads(epochal("runs", "--json")))
        wait_for((tmp_path / "done-3").exists)
        server.kill()
        (tmp_path / "go-3").touch()
        wait_for((tmp_path / "done-6").exists)
        worker.wait_for_output("answered 502")
        server.start()
        worker.wait_for_output("Connected to .* again")

        gpu_host.cut()
        (tmp_path / "go-6").touch()
        wait_for((tmp_path / "done-9").exists)
        worker.wait_for_output("Cannot reach")
        assert json.loads(epochal("show", run, "--json"))["status"] == "running"
        gpu_host.mend()

        worker.wait_for_output(f"Run {run} is finished")
        shown = json.loads(epochal("show", run, "--json"))
        assert (shown["attempt"], shown["summary"]["loss"]["count"]) == (1, 9)
        epochal("download", run, "best", "--output", tmp_path / "best")
    assert set(load_file(tmp_path / "best/model.safetensors")["weight"]) == {sum(range(8))}
