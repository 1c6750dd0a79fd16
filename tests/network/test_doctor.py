"""`epochal doctor` says what works, and what to do about the rest."""

import json
import subprocess
import sys
import time
import venv
from pathlib import Path

import pytest

from epochal._doctor import connection, devices
from epochal._transport import Transport
from tests.support.ports import free_port
from tests.support.processes import EPOCHAL

NVML = Path(__file__).parents[1] / "worker/nvml_stand_in"


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    venv.create(folder := tmp_path_factory.mktemp("bare"), symlinks=True)
    return folder / "bin/python"


@pytest.fixture
def doctor(server, tmp_path):
    def run(*flags, **variables):
        environment = server.client_environment(tmp_path / "home", **variables)
        done = subprocess.run([*EPOCHAL, "doctor", "--json", *flags], env=environment, capture_output=True)
        found = json.loads(done.stdout)
        assert done.returncode == any(one["status"] == "failed" for one in found)
        return {one["check"]: f"{one['status']}: {one['detail']} {one['remedy']}" for one in found}

    return run


@pytest.mark.exhaustive
def test_on_a_sound_host_every_check_passes(doctor):
    found = doctor("--devices", "")
    passed = [name for name, said in found.items() if said.startswith("ok") and name != "disk"]
    on_cpu = ["CPU: compute", "CPU: log", "CPU: save and restore", "CPU: forked loader"]
    assert passed == ["server", "token", "versions", "clock", "uploads", "transfers", "spool", *on_cpu], found


def test_each_fault_of_the_host_has_its_remedy(doctor, bare_python, tmp_path, monkeypatch):
    monkeypatch.setenv("EPOCHAL_MODE", "offline")

    def check(**variables):
        return doctor("--python", bare_python, **variables)

    found = check(EPOCHAL_URL=f"http://127.0.0.1:{free_port()}", EPOCHAL_HOME="/proc/nowhere")
    assert found["server"].startswith("failed") and "epochal serve" in found["server"]
    assert found["spool"].startswith("failed") and "EPOCHAL_HOME" in found["spool"]

    subprocess.run([sys.executable, "-c", "import epochal; epochal.init()"])
    (tmp_path / "mismatch").touch()
    found = check(EPOCHAL_TOKEN="wrong", PYTHONPATH=NVML, NVML_FOLDER=tmp_path)
    assert found["token"].startswith("failed") and "epochal token create" in found["token"]
    assert found["spool"].startswith("warning") and "epochal sync" in found["spool"]
    assert found["GPUs"].startswith("failed") and "restart the host" in found["GPUs"]
    assert found["CPU: compute"].startswith("skipped") and "has no torch" in found["CPU: compute"]


def test_a_gpu_that_torch_cannot_use_fails(doctor):
    found = doctor("--devices", "2", PYTHONPATH=NVML)
    assert found["GPU 2"].startswith("ok: Card, 17.2 GB, GPU-2-ab, driver 580.1")
    assert found["GPU 2: compute"].startswith("failed") and "GPU 2: log" not in found


def test_a_wrong_clock_and_another_release_are_warned_of(server, monkeypatch):
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() + 3600)
    monkeypatch.setattr(connection, "RELEASE", "9.9")
    found = {one.check: one for one in connection.check(Transport(server.url, server.token))}
    assert {name for name, one in found.items() if one.status == "warning"} == {"clock", "versions"}
    assert "ahead" in found["clock"].detail


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("echo '  what():  CUDA error: initialization error'; echo frame; kill -ABRT $$", "Aborted (6): what():"),
        ("echo 'found: all is well'; kill -SEGV $$", "Segmentation fault"),
        ("echo 'RuntimeError: CUDA error: no kernel image is available'; exit 1", "torch"),
        ("exec sleep 60", "It hung"),
    ],
)
def test_a_check_that_dies_or_hangs_is_reported(tmp_path, monkeypatch, script, said):
    monkeypatch.setattr(devices, "_SECONDS", 0.1 if "sleep" in script else 60)
    (python := tmp_path / "python").write_text(f"#!/bin/sh\nulimit -c 0\n{script}\n")
    python.chmod(0o755)
    found = devices.run(python, None, "fork")
    assert (found.status, said in str(found)) == ("failed", True), found
