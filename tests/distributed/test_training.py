"""DDP on two gloo ranks: the example, and `classify` as a job."""

import json
import signal
from pathlib import Path

import numpy as np
import pytest

import epochal
from epochal_worker import launch as launching
from tests.distributed.launcher import FAULTS, history, path_with, saved_steps
from tests.support.processes import Server, Worker

ROOT = Path(__file__).parents[2]
EXAMPLE = [ROOT / "examples/distributed.py", "--epochs", "3", "--batches", "5", "--id"]


@pytest.fixture
def config(tmp_path):
    """Of its 33 training rows, batches of 11 divide unevenly, and those of 16 end with one that leaves rank 1 none."""
    generator, arrays = np.random.default_rng(0), {}
    for split, rows in {"train": 33, "val": 9, "test": 7}.items():
        labels = np.arange(rows) % 3
        arrays[f"x_{split}"] = (generator.integers(0, 150, (rows, 8, 8)) + 50 * labels[:, None, None]).astype(np.uint8)
        arrays[f"y_{split}"] = labels
    np.savez(tmp_path / "data.npz", **arrays)
    return {"dataset": str(tmp_path / "data.npz"), "epochs": 4, "batch_size": 16, "hidden": [8], "device": "cpu"}


@pytest.fixture
def classify(launch, client, tmp_path):
    def run(config, *codes, size=2):
        script = f"from epochal_worker.recipes import classify\nclassify.train(classify.Config(**{json.dumps(config)}))"
        ranks = launch.script(script, size=size, EPOCHAL_CACHE=str(tmp_path)).wait(*codes)
        return client.run(ranks.outputs[0].partition("epochal: Run ")[2].split()[0]), ranks.outputs

    return run


def test_the_example_ends_alike_after_a_kill_and_after_ctrl_c(launch, client, project, tmp_path):
    launch.command(*EXAMPLE, f"{project}-calm").wait()

    launch.command(*EXAMPLE, project, FAULT="KILL:8").wait(1, -signal.SIGKILL)
    run = client.run(project)
    assert (run.status, saved_steps(run)) == ("failed", [5])
    assert "Rank 1 died" in run.details()["error"]

    launch.command(*EXAMPLE, project, FAULT="INT:12").wait()
    assert (run.status, saved_steps(run)) == ("cancelled", [5, 10, 12])

    launch.command(*EXAMPLE, project).wait()
    assert (run.status, saved_steps(run)) == ("finished", [5, 10, 12, 15])
    curves, weights = history(run, tmp_path)
    assert (curves, weights) == history(client.run(f"{project}-calm"), tmp_path)
    assert (curves["train/loss"][0], sorted(weights)[0]) == (list(range(1, 16)), "0.bias")


@pytest.mark.exhaustive
def test_classify_as_a_job_on_two_gpus_ends_alike_after_a_rank_is_killed(classify, config, tmp_path):
    config |= {"model": "cnn", "channels": [4], "dropout": 0.2}
    calm, _ = classify(config)

    variables = {"PYTHONPATH": ROOT / "tests/worker/nvml_stand_in", "NVML_FOLDER": tmp_path}
    with (
        Server(tmp_path / "server") as server,
        Worker(server, tmp_path / "worker", "--devices", "0,1", "--no-gpu-check", EPOCHAL_CACHE=tmp_path, **variables),
        epochal.Client(server.url, server.token) as client,
    ):
        env = {"FAULT": "KILL:8", "PYTHONPATH": path_with(FAULTS)}
        run = client.submit("classify", config=config, gpus=2, env=env).wait(200)

        output = "".join(run.logs())
        assert (run.status, [attempt["cause"] for attempt in run.attempts()]) == ("finished", ["killed", None]), output
        assert [output.count(words) for words in ("Resuming after step 6", "epoch 4/4", "test/accuracy")] == [1, 1, 1]
        assert saved_steps(run) == [3, 6, 9, 12]
        assert history(run, tmp_path) == history(calm, tmp_path)


@pytest.mark.exhaustive
@pytest.mark.parametrize("batch_size", [11, 16])
def test_two_ranks_learn_what_one_does_from_uneven_batches_and_stop_early_together(
    classify, config, tmp_path, batch_size
):
    config |= {"batch_size": batch_size, "optimizer": "sgd", "lr": 0.1, "patience": 1, "min_change": 1}
    (one, _), (two, outputs) = classify(config, size=1), classify(config)

    assert ("Stopping early" in outputs[0], outputs[1]) == (True, "")
    for expected, found in zip(history(one, tmp_path), history(two, tmp_path), strict=True):
        assert expected.keys() == found.keys()
        for name in expected:
            np.testing.assert_allclose(found[name], expected[name], atol=1e-5, err_msg=name)


def test_divergence_fails_every_rank(classify, config):
    run, outputs = classify(config | {"optimizer": "sgd", "lr": 1e30}, 1, 1)
    assert (run.status, ["DivergedError" in output for output in outputs]) == ("failed", [True, True])


@pytest.mark.parametrize("recipe", ["dqn", "ppo"])
def test_the_other_recipes_refuse_several_ranks(recipe, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    (tmp_path / "config.json").write_text("{}")
    assert launching.main([recipe, str(tmp_path / "config.json")]) == 1
    assert "2 ranks" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("failures", "code"),
    [
        ([(0, -15), (0, 3)], 3),
        ([(0, 1), (1, -9)], 137),
        ([(0, 1), (30, -9)], 1),
        ([(0, -11), (0, -15)], 139),
        ([(0, -15), (0, -15)], 143),
    ],
)
def test_a_recipes_exit_code_is_that_of_the_rank_at_fault(failures, code):
    assert launching.exit_code(failures) == code
