"""DCP, FSDP and DeepSpeed on hosts that share no folder."""

import json
import signal
import subprocess
import sys
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from tests.support.ports import free_port
from tests.support.processes import Process

SCRIPTS = Path(__file__).with_name("scripts")
exhaustive = pytest.mark.exhaustive
deepspeed = [exhaustive, pytest.mark.skipif(not find_spec("deepspeed"), reason="deepspeed is not installed")]


@pytest.fixture
def launch(server, project, tmp_path):
    """Runs a script with a rank for each letter, which names its host. Returns each rank's final weights."""
    for name in "abcxy":
        (tmp_path / f"host-{name}").mkdir()

    def run(script, run_id, hosts, **settings):
        folders, port = [tmp_path / f"host-{name}" for name in hosts], free_port()
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": len(hosts), "GLOO_SOCKET_IFNAME": "lo"}
        each = hosts.count(hosts[0])
        shared |= {"LOCAL_WORLD_SIZE": each, "HF_HUB_OFFLINE": 1, "CUDA_VISIBLE_DEVICES": ""}
        shared["SETTINGS"] = json.dumps({"project": project, "id": run_id, **settings})
        with ExitStack() as stack:
            ranks = []
            for rank, folder in enumerate(folders):
                place = {"RANK": rank, "NODE_RANK": rank // each, "LOCAL_RANK": rank % each}
                env = server.client_environment(folder / "home", **place, **shared)
                log = tmp_path / f"{port}-{rank}.log"
                ranks.append(stack.enter_context(Process([sys.executable, SCRIPTS / script], env, log, cwd=folder)))
            if "fault" in settings:
                assert ranks[-1].wait() == -signal.SIGKILL, "".join(one.output for one in ranks)
                for one in ranks:
                    one.kill()
                return None
            assert [one.wait() for one in ranks] == [0] * len(ranks), "".join(one.output for one in ranks)
        assert "goes on with a new" not in ranks[0].output or "lr" in settings
        return [torch.load(folder / f"final-{rank}.pt") for rank, folder in enumerate(folders)]

    return run


@pytest.fixture
def resumes(launch, client, project):
    """Kills a run and starts it again with its hosts swapped. It must end like one that was left alone."""

    def check(script, at, each=1, **settings):
        a, b, x, y = (name * each for name in "abxy")
        expected = launch(script, f"{project}-calm", x + y, **settings)
        launch(script, project, a + b, fault=(at, "SIGKILL"), **settings)
        assert client.run(project).checkpoint("latest").step >= at - 3
        assert launch(script, project, b + a, **settings) == [expected[0]] * 2 * each
        run = client.run(project)
        assert (run.status, run.checkpoint("latest").export) == ("finished", False)
        return run

    return check


def paths(checkpoint, weights=False):
    return {file["path"] for file in checkpoint.files if file["weights"] or not weights}


def test_dcp_resumes_from_a_folder_that_it_uses_again(resumes, launch, tmp_path):
    run = resumes("shards.py", 4)
    assert paths(run.checkpoint("latest"), weights=True) == {".metadata", "__0_0.distcp", "__1_0.distcp"}

    # The NaN lies in the other host's shard alone. Then one rank goes on, beside the shard of a rank that is no more.
    before = torch.load(tmp_path / "host-b" / "final-0.pt")
    launch("shards.py", run.id, "ab", steps=7, nan=7)
    assert launch("shards.py", run.id, "b", steps=6) == [before]
    launch("shards.py", run.id, "b", steps=8)
    assert paths(run.checkpoint("latest")) == {".metadata", "__0_0.distcp"}


@pytest.mark.parametrize("stage", [pytest.param(stage, marks=deepspeed) for stage in (1, 2, 3)])
def test_deepspeed_resumes_from_a_folder_that_it_uses_again(resumes, launch, tmp_path, stage):
    run = resumes("shards.py", 4, zero=stage)
    assert {path.partition("/")[0] for path in paths(run.checkpoint("latest")) if "/" in path} == {"global_step6"}
    if stage == 3:
        before = torch.load(tmp_path / "host-b" / "final-0.pt")
        folder = run.checkpoint("latest").download(tmp_path / "weights", weights=True)
        subprocess.run([sys.executable, "zero_to_fp32.py", ".", "whole"], cwd=folder, check=True)
        weights = torch.load(folder / "whole" / "pytorch_model.bin")
        assert {name: value.tolist() for name, value in weights.items()} == before
        launch("shards.py", run.id, "ab", zero=stage, steps=7, nan=7)
        assert launch("shards.py", run.id, "ab", zero=stage) == [before] * 2


@pytest.mark.parametrize(
    "strategy",
    [
        pytest.param(("parallel", "sharded"), marks=exhaustive),
        pytest.param(("parallel", "full"), marks=exhaustive),
        pytest.param(("fsdp", "sharded"), marks=exhaustive),
        pytest.param(("fsdp", "full"), marks=exhaustive),
        pytest.param(("deepspeed", 2), marks=deepspeed),
        pytest.param(("deepspeed", 3), marks=deepspeed),
    ],
    ids="{0[0]}-{0[1]}".format,
)
def test_lightning_resumes(resumes, launch, curves, project, tmp_path, strategy):
    run = resumes("sharded_fit.py", 7, strategy=strategy)
    assert curves(run.id) == curves(f"{project}-calm")
    assert not list(tmp_path.glob("host-*/.epochal-*"))

    launch("sharded_fit.py", f"{project}-slow", "ab", strategy=strategy, fault=(7, "SIGKILL"))
    launch("sharded_fit.py", f"{project}-slow", "cb", strategy=strategy, lr=0.01)
    rates = dict(curves(f"{project}-slow")["lr"])
    assert [rates[5], rates[6], rates[8]] == pytest.approx([0.05 / 2, 0.01 / 2, 0.01 / 4])


@pytest.mark.parametrize(
    "strategy",
    [
        pytest.param(("fsdp2", "sharded"), marks=exhaustive),
        pytest.param(("fsdp2", "full"), marks=exhaustive),
        pytest.param(("fsdp1", "sharded"), marks=exhaustive),
        pytest.param(("fsdp1", "full"), marks=exhaustive),
        pytest.param(("deepspeed", 2), marks=deepspeed),
        pytest.param(("deepspeed", 3), marks=deepspeed),
    ],
    ids="{0[0]}-{0[1]}".format,
)
def test_a_trainer_resumes_and_ends_with_the_best_model(resumes, launch, curves, project, tmp_path, strategy):
    run = resumes("sharded_finetune.py", 10, strategy=strategy)
    rough, calm, best = curves(run.id), curves(f"{project}-calm"), run.checkpoint("best")
    for name in ("train/loss", "train/grad_norm", "train/learning_rate", "eval/loss"):
        assert rough[name] == calm[name]
    assert (best.step < 10, rough["final_loss"][0][1]) == (True, pytest.approx(best.metrics["eval/loss"]))
    for host in "abxy":
        kept = {path.name for path in (tmp_path / f"host-{host}" / "out").iterdir()}
        assert kept == {f"checkpoint-{best.step}", "checkpoint-12"}

    launch("sharded_finetune.py", f"{project}-slow", "cb", strategy=strategy, fault=(4, "SIGKILL"))
    launch("sharded_finetune.py", f"{project}-slow", "bc", strategy=strategy, lr=0.001)
    rates = dict(curves(f"{project}-slow")["train/learning_rate"])
    assert [rates[2], rates[3]] == pytest.approx([0.01 * 11 / 12, 0.001 * 10 / 12])


@exhaustive
@pytest.mark.parametrize(
    ("script", "kind", "series"),
    [("sharded_fit.py", "parallel", "loss"), ("sharded_finetune.py", "fsdp2", "train/loss")],
)
def test_two_ranks_on_each_host_resume(resumes, curves, project, script, kind, series):
    run = resumes(script, 4, each=2, strategy=(kind, "sharded"))
    assert curves(run.id)[series] == curves(f"{project}-calm")[series]
