"""Each example learns, logs what its page says, and saves a best checkpoint that is worth having."""

import io
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import epochal
from epochal_worker.training import evaluate
from tests.support.processes import Server, Worker

pytestmark = pytest.mark.slow


@pytest.mark.exhaustive
def test_adapters_learn_mirrored_digits_and_only_they_are_saved(example, tmp_path):
    script = example("adapters")
    run = script.run("--epochs 4 --rank 3")
    accuracy = run.scalars("val/accuracy")
    assert accuracy.steps.tolist() == [0, 23, 46, 69, 92]
    assert accuracy.values[0] < 0.6
    assert accuracy.values.max() > 0.85

    best = run.checkpoint("best")
    best.download(tmp_path / "best")
    saved = load_file(tmp_path / "best/adapters.safetensors")
    assert saved.keys() == {f"{layer}.{half}.weight" for layer in (0, 2, 4) for half in ("down", "up")}
    assert saved["0.down.weight"].shape == (3, 64)

    base = script.module.pretrained()
    assert best.size < sum(weights.nbytes for weights in base.parameters()) / 4
    model = script.module.with_adapters(base, rank=3)
    best.load({"adapters": epochal.trainable(model)})
    _, val = script.module.digits(mirrored=True)
    assert evaluate(model, val, script.module.measure)["accuracy"] == accuracy.values.max()


def test_the_convlstm_predicts_better_than_a_blank_or_a_still_frame(example):
    script = example("convlstm")
    run = script.run("--epochs 2 --digits 400 --channels 16")
    mae, mse, psnr = (run.scalars(f"epoch/{name}") for name in ("mae", "mse", "psnr"))
    assert mae.steps.tolist() == mse.steps.tolist() == psnr.steps.tolist() == [1, 2]
    assert psnr.values == pytest.approx(10 * np.log10(1 / mse.values))
    assert run.scalars("train/loss").steps.tolist() == list(range(1, 101))

    best = run.checkpoint("best")
    assert (best.step, best.metrics["val/mae_plus_mse"]) == (100, min(mae.values + mse.values))
    model = script.module.ConvLSTM(channels=16)
    best.load({"model": model})
    digits = torch.tensor(script.module.load_digits().images[-100:] / 16)
    unseen = script.module.animate({"digits": digits}, np.random.default_rng(1))
    lazy = min((guess - unseen["future"]).square().mean() for guess in (0, unseen["seen"][:, -1:]))
    assert evaluate(model, unseen, script.module.measure)["mse"] < 0.6 * lazy

    pictures = run.media("epoch/frames")
    assert [(picture.kind, picture.step) for picture in pictures] == [("image", 1), ("image", 2)]
    # Three clips, each with a row of truth and a row of guesses, eight frames long.
    first, last = (np.array(Image.open(io.BytesIO(p.read()))).reshape(3, 2, 72, 8, 72) for p in pictures)
    assert (first[:, 0] == last[:, 0]).all()
    assert np.corrcoef(last[:, 0, 4:-4, 4:, 4:-4].ravel(), last[:, 1, 4:-4, 4:, 4:-4].ravel())[0, 1] > 0.5


@pytest.mark.exhaustive
def test_the_world_model_learns_the_pendulum_and_swings_it_up(example):
    script = example("world_model")
    run = script.run("--rounds 4")
    for name in ("state", "reward", "value"):
        losses = run.scalars(f"loss/{name}")
        assert losses.steps.tolist() == list(range(1, 751))
        # Within the first round, whose data stays the same.
        assert losses.values[280:300].mean() < losses.values[:20].mean() / 4

    collected = run.scalars("round/reward")
    assert collected.steps.tolist() == [1, 2, 3, 4]
    assert collected.values[0] < -900, "the first round acts at random"
    assert run.scalars("eval/reward").steps.tolist() == [300, 450, 600, 750]
    model = script.module.WorldModel()
    run.checkpoint("best").load({"model": model})
    assert script.module.play(model, horizon=8, seed=100) > -700


def test_q_learning_runs_as_a_job_with_no_torch_and_finds_the_shortest_way(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/torch.py").write_text("raise ModuleNotFoundError(name='torch')")
    with (
        Server(tmp_path / "server") as server,
        Worker(server, tmp_path / "worker", PYTHONPATH=tmp_path / "site"),
        epochal.Client(server.url, server.token) as client,
    ):
        code = Path(__file__).parents[2] / "examples"
        run = client.submit(command=["python", "q_learning.py"], code=code, config={"episodes": 110}).wait(120)
        assert run.status == "finished", "".join(run.logs())

        lengths = run.scalars("episode/length")
        assert np.diff(lengths.steps).tolist() == [1] * 109
        assert np.diff(run.scalars("move/td_error").steps).tolist() == [1] * (int(lengths.values.sum()) - 1)
        assert run.scalars("eval/reward").steps.tolist() == [25, 50, 75, 100, 110]
        assert run.checkpoint("best").metrics["eval/reward"] == -13
        assert run.media("policy")[-1].read().decode().splitlines()[2:] == [">>>>>>>>>>>v", "^##########G"]

        q = np.zeros((4, 12, 4))
        run.checkpoint("latest").load({"q": q})
        assert q[3, 0].max() == pytest.approx(-13, abs=0.1)
