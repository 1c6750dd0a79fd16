"""Trainers and `classify` as jobs of two nodes. Each worker has its own folder, so they share no file."""

import json
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.distributed.launcher import FAULTS, history, path_with
from tests.support.processes import Server, Worker
from tests.worker.jobs import causes, ended

SCRIPTS = Path(__file__).with_name("scripts")
ACCELERATE = (
    f"{sys.executable} -m accelerate.commands.launch --multi_gpu --num_machines $NNODES --num_processes $NNODES"
    " --machine_rank $NODE_RANK --main_process_ip $MASTER_ADDR --main_process_port $MASTER_PORT finetune.py"
)
BEST = {"load_best_model_at_end": True, "metric_for_best_model": "loss", "greater_is_better": True}
ARGS = {"max_steps": 12, "logging_steps": 2, "eval_strategy": "steps", "eval_steps": 4, "save_steps": 4, **BEST}
exhaustive = pytest.mark.exhaustive


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server, ExitStack() as workers:
        for name in ("a", "b"):
            folder = tmp_path_factory.mktemp(name)
            variables = {"EPOCHAL_CACHE": folder / "cache", "HF_HUB_OFFLINE": 1, "CUDA_VISIBLE_DEVICES": ""}
            workers.enter_context(Worker(server, folder, "--name", name, **variables))
        yield server


@pytest.fixture
def submit(client, project):
    def submit(*command, retries=0, **settings):
        options = {"env": {"SETTINGS": json.dumps(settings)}, "environment": "worker", "retries": retries}
        return client.submit(command=command, project=project, code=SCRIPTS, nodes=2, **options)

    return submit


def finished(run):
    assert run.wait(400).status == "finished", run.details()["error"]
    return run


def weights(run, folder, name="final.pt"):
    return (run.download_files(folder / run.id) / name).read_bytes()


def files(run):
    return {file["path"] for file in run.checkpoint("latest").files}


@pytest.mark.parametrize(
    ("launcher", "trainer"),
    [
        ("python", {}),
        pytest.param("python", {"num_nodes": 2, "devices": 2, "max_epochs": 4}, marks=exhaustive),
        pytest.param("torchrun", {}, marks=exhaustive),
    ],
)
def test_lightning_resumes_with_each_ranks_position(submit, curves, tmp_path, launcher, trainer):
    trainer = {"max_epochs": 3} | trainer
    calm = finished(submit(launcher, "fit.py", trainer=trainer))
    # Lightning's launcher may not live to say that its child was killed, and then the attempt counts as a failure.
    rough = finished(submit(launcher, "fit.py", trainer=trainer, fault=(6, "SIGKILL"), retries=1))

    assert (rough.attempt, rough.attempts()[1]["restored_step"] is None) == (2, False)
    assert files(rough) == {"model.ckpt", *(f"position-{rank}.pt" for rank in range(2 * trainer.get("devices", 1)))}
    if "devices" not in trainer:  # Four ranks may add in another order.
        assert causes(rough) == ["killed", None]
        assert (weights(rough, tmp_path), curves(rough.id)) == (weights(calm, tmp_path), curves(calm.id))


@pytest.mark.parametrize("logger_only", [False, pytest.param(True, marks=exhaustive)])
def test_nodes_that_would_each_train_a_copy_fail(submit, logger_only):
    run = submit("python", "fit.py", logger_only=logger_only, trainer={"max_epochs": 1, "num_nodes": 1})
    assert (ended(run), "num_nodes" in run.details()["error"]) == (("failed", "exit_code"), True)


@pytest.mark.parametrize(
    "command",
    [
        ("sh", "-c", "RANK=$NODE_RANK WORLD_SIZE=2 LOCAL_RANK=0 LOCAL_WORLD_SIZE=1 exec python finetune.py"),
        pytest.param(("torchrun", "finetune.py"), marks=exhaustive),
        pytest.param(("sh", "-c", ACCELERATE), marks=exhaustive),
    ],
    ids=["variables", "torchrun", "accelerate"],
)
def test_a_trainer_resumes_and_every_rank_ends_with_the_best_model(submit, curves, tmp_path, command):
    settings = {"args": ARGS | {"ddp_backend": "gloo"}, "evaluate": True}
    calm = finished(submit(*command, **settings))
    rough = finished(submit(*command, **settings, fault=(10, "SIGKILL")))

    assert rough.attempts()[1]["restored_step"] in (4, 8)
    assert files(rough) >= {"rng_state_0.pth", "rng_state_1.pth", "epochal-0.json", "epochal-1.json"}
    assert weights(rough, tmp_path) == weights(calm, tmp_path)
    assert curves(rough.id)["train/loss"] == curves(calm.id)["train/loss"]
    best = rough.checkpoint("best")
    assert (best.step < 12, curves(rough.id)["final_loss"][0][1]) == (True, pytest.approx(best.metrics["eval/loss"]))


@exhaustive
@pytest.mark.parametrize(
    ("script", "kind", "series"),
    [("sharded_fit.py", "parallel", "loss"), ("sharded_finetune.py", "fsdp2", "train/loss")],
)
def test_a_sharded_trainer_resumes(submit, curves, tmp_path, script, kind, series):
    calm = finished(submit("torchrun", script, strategy=(kind, "sharded")))
    rough = finished(submit("torchrun", script, strategy=(kind, "sharded"), fault=(10, "SIGKILL")))

    assert (causes(rough), rough.attempts()[1]["restored_step"]) == (["killed", None], 8)
    assert curves(rough.id)[series] == curves(calm.id)[series]
    assert weights(rough, tmp_path, "final-0.pt") == weights(calm, tmp_path, "final-0.pt")


@exhaustive
def test_classify_resumes_after_a_kill(client, project, tmp_path):
    config = {"epochs": 6, "hidden": [16], "dropout": 0.2}
    calm = finished(client.submit("classify", project=project, config=config, nodes=2))
    fault = {"PYTHONPATH": path_with(FAULTS), "FAULT": f"KILL:{calm.checkpoint('latest').step // 2 + 1}"}
    rough = client.submit("classify", project=project, config=config, nodes=2, env=fault)

    assert causes(finished(rough)) == ["killed", None] and rough.attempts()[1]["restored_step"] > 0
    assert history(rough, tmp_path) == history(calm, tmp_path)


@exhaustive
def test_classify_trains_once_on_two_nodes(client, project):
    run = finished(client.submit("classify", project=project, config={"epochs": 2}, nodes=2))
    assert run.scalars("train/loss").steps.tolist() == list(range(1, run.checkpoint("latest").step + 1))
    assert "".join(run.logs()).count("epoch 2/2") == 1
    assert run.scalars("test/accuracy").values[0] > 0.7
