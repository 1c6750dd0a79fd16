"""Hydra, Transformers and PEFT on a real pretrained model, as a job."""

import json
import shutil
import subprocess

import psutil
import pytest

import epochal
from tests.examples.conftest import EXAMPLES
from tests.support.processes import EPOCHAL, Worker
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

SMALL = ["train.steps=12", "train.eval_every=4", "train.warmup_steps=0", "train.batch_size=2"]


@pytest.mark.exhaustive
def test_it_trains_as_submitted_survives_a_kill_forks_and_comes_back(server, project, tmp_path):
    from peft import AutoPeftModelForCausalLM
    from transformers import AutoModelForCausalLM

    (code := tmp_path / "code").mkdir()
    for path in EXAMPLES.glob("lora.*"):
        shutil.copy(path, code)

    def cli(*arguments):
        environment = server.client_environment(tmp_path / "home")
        done = subprocess.run([*EPOCHAL, *arguments], cwd=code, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def rates(run):
        series = run.scalars("train/learning_rate")
        return dict(zip(series.steps.tolist(), series.values.tolist(), strict=True))

    flags = ("--queue", project, "--slots", "2")
    with Worker(server, tmp_path, *flags) as worker, epochal.Client(server.url, server.token) as client:
        command = ["--", "python", "lora.py", "{overrides}"]
        run = client.run(cli("submit", "-p", project, "--queue", project, "lora.r=16", *SMALL, *command))
        wait_for(lambda: run.checkpoints() or run.status == "failed", "a checkpoint", timeout=300)
        assert run.status == "running", run.details()["error"]
        children = psutil.Process(worker.pid).children(recursive=True)
        [child for child in children if "lora.py" in child.cmdline()][-1].kill()
        fork = client.run(cli("fork", run.id, "train.lr=0.0002"))

        assert [one.wait(300).status for one in (run, fork)] == ["finished"] * 2
        first, second = run.attempts()
        assert (first["cause"], second["restored_step"] in (4, 8)) == ("killed", True)
        assert (run.config["lora"]["r"], run.details()["warnings"], fork.details()["warnings"]) == (16, [], [])
        start = fork.details()["forked_from"]["step"]
        assert rates(run) == pytest.approx({step: 0.002 * (13 - step) / 12 for step in range(1, 13)})
        assert rates(fork) == pytest.approx(
            {step: rate / (10 if step > start else 1) for step, rate in rates(run).items()}
        )

        cli("files", run.id, "-o", "files")
        cli("download", run.id, "--weights", "-o", "adapter")
    assert json.loads((code / "adapter/adapter_config.json").read_text())["r"] == 16
    assert not list(code.glob("files/checkpoints/*/optimizer.pt")) + list(code.glob("adapter/optimizer.pt"))
    merged = AutoModelForCausalLM.from_pretrained(code / "files/merged")
    adapted = AutoPeftModelForCausalLM.from_pretrained(code / "adapter")
    before = adapted.get_base_model().transformer.h[0].attn.c_attn.base_layer.weight.clone()
    weights = [model.transformer.h[0].attn.c_attn.weight for model in (merged, adapted.merge_and_unload())]
    assert weights[0].allclose(weights[1], atol=1e-6)
    assert not weights[0].allclose(before, atol=1e-4)
