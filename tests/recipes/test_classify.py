import json
import sys

import pytest
import safetensors.torch
import torch

from epochal_worker.recipes.classify import Config, build_model, load_dataset, train
from tests.support.processes import Process, Server, Worker
from tests.support.waiting import wait_for

STEPS_IN_EPOCH = 17

# The recipe, disturbed at an exact step: by SIGTERM, or by waiting until the test has made a file.
DISTURBED = """
import json, os, signal, sys, time
from torch.optim.optimizer import register_optimizer_step_post_hook
from epochal_worker.recipes import classify

config, at, gate = json.loads(sys.argv[1]), int(sys.argv[2]), sys.argv[3]

def disturb(optimizer, *_):
    if next(iter(optimizer.state.values()))["step"] != at:
        return
    if not gate:
        signal.raise_signal(signal.SIGTERM)
        return
    print("at the gate", flush=True)
    while not os.path.exists(gate):
        time.sleep(0.05)

register_optimizer_step_post_hook(disturb)
classify.train(classify.Config(**config))
"""


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    """A server whose jobs no other test's worker takes."""
    folder = tmp_path_factory.mktemp("classify")
    with Server(folder / "server") as server, Worker(server, folder / "worker"):
        yield server


def get(server, path, **params):
    return server.api.get(path, params=params).raise_for_status()


def finish(server, run):
    path = f"/runs/{run}"
    wait_for(lambda: get(server, path).json()["status"] not in ("queued", "running"), "the job's end", timeout=180)
    return get(server, path).json()


def submit(server, project, **job):
    return server.api.post("/jobs", json={"project": project, **job}).raise_for_status().json()["id"]


def curve(server, run, name):
    points = get(server, f"/runs/{run}/scalars", name=name).json()
    return dict(zip(points["steps"], points["values"], strict=True))


def weights(server, run, selector):
    return safetensors.torch.load(get(server, f"/runs/{run}/checkpoints/{selector}/files/model.safetensors").content)


def test_the_split_is_fixed_stratified_and_standardised():
    data = load_dataset("digits")
    torch.manual_seed(123)
    assert torch.equal(data.test["inputs"], load_dataset("digits").test["inputs"])
    splits = [data.train, data.val, data.test]
    assert [len(split["labels"]) for split in splits] == [1077, 360, 360]
    assert len(torch.cat([split["inputs"] for split in splits]).unique(dim=0)) == 1797
    assert all(34 <= count <= 37 for count in data.test["labels"].bincount())
    assert data.train["inputs"].mean().item() == pytest.approx(0, abs=1e-4)
    assert data.train["inputs"].std().item() == pytest.approx(1, abs=1e-4)


def test_the_defaults_reach_95_percent_and_the_best_checkpoint_is_the_one_tested(own_server, project):
    run = submit(own_server, project, recipe="classify")
    ended = finish(own_server, run)
    assert ended["status"] == "finished", ended
    assert ended["config"] == Config().model_dump()

    last = 25 * STEPS_IN_EPOCH
    assert list(curve(own_server, run, "train/loss")) == list(range(1, last + 1))
    for name in ("val/loss", "val/accuracy", "train/steps_per_second"):
        assert list(curve(own_server, run, name)) == list(range(STEPS_IN_EPOCH, last + 1, STEPS_IN_EPOCH))
    validation = curve(own_server, run, "val/accuracy")
    best = max(validation, key=validation.get)
    assert {kept["step"] for kept in get(own_server, f"/runs/{run}/checkpoints").json()["items"]} == {best, last}

    data = load_dataset("digits")
    model = build_model(Config(), data.features, data.classes).eval()
    model.load_state_dict(weights(own_server, run, "best"))
    accuracy = (model(data.test["inputs"]).argmax(dim=1) == data.test["labels"]).double().mean().item()
    assert accuracy >= 0.95
    assert curve(own_server, run, "test/accuracy") == {best: pytest.approx(accuracy)}


def test_a_stop_within_an_epoch_resumes_to_the_same_bits(own_server, project):
    config, stop = {"epochs": 3, "dropout": 0.3, "hidden": [32], "weight_decay": 0.01}, STEPS_IN_EPOCH + 5
    calm = submit(own_server, project, recipe="classify", config=config)
    command = ["python", "-c", DISTURBED, json.dumps(config), str(stop), ""]
    stopped = submit(own_server, project, command=command)

    # The job is queued again. Had it resumed from before the stop, it would be stopped there a second time.
    ended = finish(own_server, stopped)
    assert (ended["status"], ended["attempt"]) == ("finished", 2)
    assert finish(own_server, calm)["status"] == "finished"

    expected, resumed = (weights(own_server, run, "latest") for run in (calm, stopped))
    torch.testing.assert_close(resumed, expected, rtol=0, atol=0)
    for name in ("train/loss", "val/loss", "val/accuracy", "test/accuracy"):
        assert curve(own_server, stopped, name) == curve(own_server, calm, name)


def test_without_a_best_rule_the_final_weights_are_tested(own_server, project):
    run = submit(own_server, project, recipe="classify", config={"epochs": 2}, policy={"best": []})
    assert finish(own_server, run)["status"] == "finished"
    assert list(curve(own_server, run, "test/accuracy")) == [2 * STEPS_IN_EPOCH]


def test_an_outage_at_the_end_of_training_is_waited_out(tmp_path):
    gate = tmp_path / "gate"
    command = [sys.executable, "-c", DISTURBED, '{"epochs": 2}', STEPS_IN_EPOCH + 1, gate]
    with (
        Server(tmp_path / "server") as server,
        Process(command, server.client_environment(tmp_path / "home"), tmp_path / "log", cwd=tmp_path) as script,
    ):
        script.wait_for_output("at the gate")
        server.kill()
        gate.touch()
        script.wait_for_output("Waiting for the server, to reload")
        server.start()
        assert script.wait() == 0, script.output

        (run,) = get(server, "/runs").json()["items"]
        assert run["status"] == "finished"
        assert list(curve(server, run["id"], "test/accuracy")) == [2 * STEPS_IN_EPOCH]


def test_with_tracking_disabled_the_final_weights_are_tested(monkeypatch, capsys):
    monkeypatch.setenv("EPOCHAL_MODE", "disabled")
    train(Config(epochs=1))
    printed = capsys.readouterr().out
    assert "Keeping the final weights" in printed
    assert f"with the weights of step {STEPS_IN_EPOCH}" in printed
