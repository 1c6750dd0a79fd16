"""What the Lightning and Hugging Face callbacks store when they stop inside an epoch, and the losses that follow.

tests/integrations/test_released.py resumes from these, so the scripts' models and data must not change.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import epochal
from tests.release.records import ROOT
from tests.support.processes import Server

_SCRIPTS = {
    "fit.py": ("loss", {"trainer": {"max_epochs": 2}}),
    "finetune.py": ("train/loss", {"args": {"max_steps": 14, "logging_steps": 2}}),
}


def write(folder):
    with (
        tempfile.TemporaryDirectory() as scratch,
        Server(Path(scratch)) as server,
        epochal.Client(server.url, server.token) as client,
    ):
        env = server.client_environment(Path(scratch, "home"), HF_HUB_OFFLINE=1, CUDA_VISIBLE_DEVICES="")
        expected = {}
        for script, (metric, settings) in _SCRIPTS.items():
            id = script.removesuffix(".py")
            named = settings | {"project": "trainers", "id": id}
            _train(script, named | {"fault": (9, "SIGTERM")}, env, scratch)
            stopped = client.run(id).checkpoint("latest")
            stopped.download(folder / id)
            _train(script, named, env, scratch)
            curve = client.run(id).scalars(metric)
            after = curve.steps > stopped.step
            expected[script] = {"folder": id, "step": stopped.step, "settings": settings, "metric": metric}
            expected[script] |= {"steps": curve.steps[after].tolist(), "values": curve.values[after].tolist()}
    (folder / "expected.json").write_text(json.dumps(expected))


def _train(script, settings, env, folder):
    command = [sys.executable, ROOT / "tests/integrations/scripts" / script]
    done = subprocess.run(command, env=env | {"SETTINGS": json.dumps(settings)}, cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
