import itertools
import json

import numpy as np
import pytest
import safetensors.torch
import torch
from torch.nn import functional
from torch.nn.modules.module import register_module_forward_hook
from torch.optim.optimizer import register_optimizer_step_pre_hook

import epochal
from epochal_worker import launch
from epochal_worker.recipes.classify import Config, build_model, measure, train
from epochal_worker.training.binary import BinaryConv2d, BinaryLinear
from epochal_worker.training.datasets import load_dataset
from tests.support.processes import Server, Worker
from tests.support.waiting import wait_for

STEPS_IN_EPOCH = 17

# The recipe, whose first attempt is killed at an exact step.
KILLED = """
import json, signal, sys
import epochal
from epochal_worker.recipes import classify

def log(run, values, step, real=epochal.Run.log):
    real(run, values, step)
    if (run.attempt, step) == (1, int(sys.argv[2])):
        run.flush()  # So that the server has points from after the checkpoint, to rewind.
        signal.raise_signal(signal.SIGKILL)

epochal.Run.log = log
classify.train(classify.Config(**json.loads(sys.argv[1])))
"""
EVERYTHING = {
    "epochs": 4, "model": "cnn", "channels": [4], "hidden": [32], "dropout": 0.3, "binary": True, "weight_decay": 0.01,
    "schedule": "cosine", "warmup_steps": 5, "clip_global_norm": 0.5, "device": "cpu",
}  # fmt: skip


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    """A server whose jobs no other test's worker takes."""
    folder = tmp_path_factory.mktemp("classify")
    with Server(folder / "server") as server, Worker(server, folder / "worker"):
        yield server


@pytest.fixture
def train_here(own_server, monkeypatch):
    """Runs the recipe in this process, which saves a job's seconds of importing torch. An id that exists resumes."""
    monkeypatch.setenv("EPOCHAL_URL", own_server.url)
    monkeypatch.setenv("EPOCHAL_TOKEN", own_server.token)
    monkeypatch.setenv("EPOCHAL_CONSOLE", "off")
    init, threads = epochal.init, torch.get_num_threads()

    def run(id, policy=None, **config):
        def start(**given):
            return init(id=id, resume="allow", **given | {"policy": given["policy"] | (policy or {})})

        monkeypatch.setattr(epochal, "init", start)
        train(Config(**{"device": "cpu"} | config))
        return id

    torch.set_num_threads(1)  # As in the worker's jobs: the number of threads changes the rounding.
    yield run
    torch.set_num_threads(threads)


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


@pytest.mark.exhaustive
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
    model = build_model(Config(), data.shape, data.classes).eval()
    model.load_state_dict(weights(own_server, run, "best"))
    accuracy = (model(data.test["inputs"]).argmax(dim=1) == data.test["labels"]).double().mean().item()
    assert accuracy >= 0.95
    assert curve(own_server, run, "test/accuracy") == {best: pytest.approx(accuracy)}


def assert_same_run(server, one, other):
    torch.testing.assert_close(weights(server, one, "latest"), weights(server, other, "latest"), rtol=0, atol=0)
    for name in ("train/loss", "train/lr", "val/loss", "val/accuracy", "val/top5_accuracy", "test/accuracy"):
        assert curve(server, one, name) == curve(server, other, name) != {}


def test_a_killed_job_resumes_to_the_same_bits(own_server, train_here, project):
    command = ["python", "-c", KILLED, json.dumps(EVERYTHING), str(2 * STEPS_IN_EPOCH + 9)]
    killed = submit(own_server, project, command=command)
    calm = train_here(project, **EVERYTHING)

    assert finish(own_server, killed)["status"] == "finished"
    with epochal.Client() as client:
        assert client.run(killed).attempts()[0]["cause"] == "killed"
        printed = "".join(client.run(killed).logs())
    assert f"Resuming after step {2 * STEPS_IN_EPOCH}." in printed
    assert "has changed" not in printed
    assert_same_run(own_server, killed, calm)


def test_a_stop_within_an_epoch_resumes_to_the_same_bits(own_server, train_here, project, monkeypatch, capsys):
    stop, asked = STEPS_IN_EPOCH + 5, itertools.count(1)
    with monkeypatch.context() as patch:
        patch.setattr(epochal.Run, "should_stop", property(lambda run: next(asked) == stop))
        train_here(project, **EVERYTHING)
    train_here(project, **EVERYTHING)
    assert f"Resuming after step {stop}." in capsys.readouterr().out
    assert_same_run(own_server, project, train_here(f"{project}-calm", **EVERYTHING))


@pytest.mark.exhaustive
def test_a_crash_within_an_epoch_resumes_from_a_timed_save(own_server, train_here, project, capsys):
    steps = itertools.count(1)

    def crash(*_):
        if next(steps) == STEPS_IN_EPOCH + 6:
            raise RuntimeError("the host is on fire")

    with register_optimizer_step_pre_hook(crash), pytest.raises(RuntimeError, match="on fire"):
        train_here(project, **EVERYTHING, save_every="0.0001s")
    train_here(project, **EVERYTHING)
    assert f"Resuming after step {STEPS_IN_EPOCH + 5}." in capsys.readouterr().out
    assert_same_run(own_server, project, train_here(f"{project}-calm", **EVERYTHING))
    kept = get(own_server, f"/runs/{project}/checkpoints").json()["items"]
    assert {checkpoint["step"] % STEPS_IN_EPOCH for checkpoint in kept} == {0}


def test_a_damaged_data_set_ends_the_launcher_with_the_cause(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("EPOCHAL_CACHE", str(tmp_path))
    (tmp_path / "set.npz").write_text("cut short")
    (tmp_path / "config.json").write_text(json.dumps({"dataset": str(tmp_path / "set.npz")}))
    assert launch.main(["classify", str(tmp_path / "config.json")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert str(tmp_path / "set.npz") in line and "damaged" in line


def test_a_diverging_run_names_the_parameter_and_keeps_its_best(own_server, train_here, project):
    train_here(project, epochs=2)
    with pytest.raises(FloatingPointError, match=r"gradient of 0\.weight"):
        train_here(project, epochs=4, lr=1e30)
    ended = get(own_server, f"/runs/{project}").json()
    assert ended["status"] == "failed"
    assert "0.weight" in ended["error"]
    best = get(own_server, f"/runs/{project}/checkpoints/best").json()
    assert best["metrics"]["val/accuracy"] == max(curve(own_server, project, "val/accuracy").values()) > 0.8
    assert all(tensor.isfinite().all() for tensor in weights(own_server, project, "best").values())


def test_early_stopping_counts_on_across_a_resume_and_stays_stopped(own_server, train_here, project):
    config = {"hidden": [], "patience": 3, "min_change": 1.0}  # Only the first epoch can count as better.
    for epochs, done in ((3, 3), (20, 4), (20, 4)):
        train_here(project, epochs=epochs, **config)
        assert max(curve(own_server, project, "train/loss")) == done * STEPS_IN_EPOCH
        assert done * STEPS_IN_EPOCH in curve(own_server, project, "test/accuracy")


def test_the_checkpoint_describes_the_data_and_a_change_is_noticed(train_here, project, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("EPOCHAL_CACHE", str(tmp_path))
    images, path = np.random.default_rng(0).normal(size=(20, 4, 6, 3)), tmp_path / "set.npz"
    for epochs, names in ((1, ["cat", "dog"]), (2, ["cat", "eel"])):
        np.savez(path, x=images, y=names * 10)
        train_here(project, dataset=str(path), model="cnn", epochs=epochs)
        assert ("changed" in capsys.readouterr().out) == (epochs == 2)
    state = {"dataset": None}
    with epochal.Client() as client:
        client.run(project).checkpoint("latest").load(state)
    data = load_dataset(path)
    assert state["dataset"] == {"shape": [3, 4, 6], "class_names": ["cat", "eel"], "mean": data.mean, "std": data.std}


def test_the_optimizer_schedule_and_clipping_follow_the_config(own_server, train_here, project):
    seen = []

    def watch(optimizer, *_):
        (group,) = optimizer.param_groups
        norm = torch.cat([parameter.grad.flatten() for parameter in group["params"]]).norm().item()
        seen.append((type(optimizer), group["momentum"], group["nesterov"], group["lr"], norm))

    config = {"optimizer": "sgd", "momentum": 0.9, "nesterov": True, "lr": 0.1, "clip_global_norm": 0.01}
    with register_optimizer_step_pre_hook(watch):
        train_here(project, epochs=2, hidden=[], schedule="staircase", decay_epochs=1, warmup_steps=1, **config)
    rates = [0.05] + [0.1] * STEPS_IN_EPOCH + [0.01] * (STEPS_IN_EPOCH - 1)
    assert seen == [(torch.optim.SGD, 0.9, True, pytest.approx(rate), pytest.approx(0.01, rel=1e-4)) for rate in rates]
    assert list(curve(own_server, project, "train/lr").values()) == pytest.approx(rates)
    assert min(curve(own_server, project, "train/gradient_norm").values()) > 0.1


@pytest.mark.parametrize(
    "config",
    [
        *({"optimizer": name, "lr": 0.03, "hidden": []} for name in ("sgd", "adam", "adamax", "rmsprop")),
        {"optimizer": "deepmind_rmsprop", "lr": 0.03, "hidden": []},
        {"binary": True},
    ],
)
def test_it_learns_with(config, monkeypatch, capsys):
    monkeypatch.setenv("EPOCHAL_MODE", "disabled")
    train(Config(epochs=5, **config))
    assert float(capsys.readouterr().out.split("test/accuracy ")[1].split()[0]) > 0.7


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"momentum": 0.9}, "momentum"),
        ({"optimizer": "sgd", "nesterov": True}, "nesterov needs"),
        ({"optimizer": "deepmind_rmsprop", "weight_decay": 0.1}, "takes no weight_decay"),
        ({"model": "cnn", "channels": [4] * 4}, "8x8"),
    ],
)
def test_settings_that_do_not_go_together(config, expected):
    with pytest.raises(ValueError, match=expected):
        train(Config(**config))


def test_top_k_accuracy():
    batch = {"inputs": torch.tensor([[3.0, 2, 1]] * 4), "labels": torch.tensor([0, 1, 1, 2])}
    measured = measure(torch.nn.Identity(), batch, top_k=2)
    assert (measured["accuracy"], measured["top2_accuracy"]) == (0.25, 0.75)
    assert measure(torch.nn.Identity(), batch, top_k=5).keys() == {"loss", "accuracy"}


@pytest.mark.parametrize("convolve", [False, True])
def test_binary_layers_compute_with_signs_and_pass_their_gradient_to_the_real_weights(convolve):
    layer = BinaryConv2d(1, 1, 2, bias=False) if convolve else BinaryLinear(4, 1, bias=False)
    layer.weight.data = torch.tensor([0.3, -0.001, 0.0, -1.0]).view_as(layer.weight)
    inputs = torch.tensor([2.0, 4, 8, 16]).view_as(layer.weight)
    output = layer(inputs)
    output.sum().backward()
    assert output.item() == (2 - 4 + 8 - 16) / 2
    assert torch.equal(layer.weight.grad, inputs / 2)


def test_binary_training_clamps_the_weights_and_needs_only_their_signs(own_server, train_here, project):
    config = {"binary": True, "hidden": [32], "lr": 0.2, "epochs": 1}  # Fast enough for weights to reach the bound.
    trained = weights(own_server, train_here(project, **config), "best")
    assert trained["0.weight"].abs().max() == 1 > trained["0.weight"].abs().min()
    data = load_dataset("digits")
    model = build_model(Config(**config), data.shape, data.classes).eval()
    model.load_state_dict({name: value.sign() if "weight" in name else value for name, value in trained.items()})
    (loss,) = curve(own_server, project, "test/loss").values()
    assert functional.cross_entropy(model(data.test["inputs"]), data.test["labels"]).item() == pytest.approx(loss, 1e-4)


@pytest.mark.parametrize(("device", "precision"), [("cpu", "bfloat16"), ("cuda", "auto")])
def test_mixed_precision_trains_in_bfloat16_and_keeps_float32(own_server, train_here, project, device, precision):
    if device == "cuda" and not (torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)):
        pytest.skip("needs a CUDA GPU with bfloat16")
    seen = set()

    def watch(module, inputs, output):
        if isinstance(module, torch.nn.Sequential):
            seen.add((module.training, output.dtype, output.device.type))

    with register_module_forward_hook(watch):
        train_here(project, model="cnn", hidden=[32], lr=0.01, epochs=3, device=device, precision=precision)
    assert seen == {(True, torch.bfloat16, device), (False, torch.float32, device)}
    assert weights(own_server, project, "best")["1.weight"].dtype == torch.float32
    assert max(curve(own_server, project, "test/accuracy").values()) > 0.9


def test_without_a_best_rule_the_final_weights_are_tested(own_server, train_here, project):
    train_here(project, policy={"best": []}, epochs=2)
    assert list(curve(own_server, project, "test/accuracy")) == [2 * STEPS_IN_EPOCH]


@pytest.mark.exhaustive
def test_an_outage_at_the_end_of_training_is_waited_out(own_server, train_here, project, monkeypatch):
    steps, said = itertools.count(1), []

    def kill_server(*_):
        if next(steps) == STEPS_IN_EPOCH + 1:
            own_server.kill()

    def start_server(text, **_):
        said.append(text)
        own_server.start()

    monkeypatch.setattr("epochal_worker.training.best.print", start_server, raising=False)
    monkeypatch.setattr(epochal.Run, "flush", lambda run, flush=epochal.Run.flush: flush(run, timeout=1))
    with register_optimizer_step_pre_hook(kill_server):
        train_here(project, epochs=2)
    assert len(said) == 1
    assert get(own_server, f"/runs/{project}").json()["status"] == "finished"
    assert list(curve(own_server, project, "test/accuracy")) == [2 * STEPS_IN_EPOCH]


def test_with_tracking_disabled_the_final_weights_are_tested(monkeypatch, capsys):
    monkeypatch.setenv("EPOCHAL_MODE", "disabled")
    train(Config(epochs=1))
    printed = capsys.readouterr().out
    assert "final weights" in printed
    assert f"step {STEPS_IN_EPOCH}" in printed
