import io
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def python(server, project, tmp_path):
    def run(source, exits=0, **env):
        preamble = (
            "import functools, sys, numpy as np\n"
            "from epochal.integrations.tensorboard import SummaryWriter\n"
            f"SummaryWriter = functools.partial(SummaryWriter, project={project!r})\n"
        )
        command = [sys.executable, "-c", preamble + textwrap.dedent(source)]
        env = server.client_environment(tmp_path / "home", **env)
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == exits, done.stderr
        return done.stderr

    return run


def test_train_and_val_writers_share_a_run(python, client, curves, project):
    warnings = python("""
        train, val = SummaryWriter("runs/exp/train"), SummaryWriter("runs/exp/val")
        for step in range(2):
            train.add_scalar("loss", np.float32(step), step, display_name="Loss")
            val.add_scalar("loss", step + 10, global_step=step + 0.5)
            train.add_histogram("weights", np.ones(3), step)
            train.add_mesh("shape", np.ones(3))
            train.flush()
        train.add_scalars("lr", {"head": 1, "body": 2}, 7)
        train.add_text("note", "<b>plain</b>", 1)
        train.add_image("one", np.arange(6, dtype=np.uint8).reshape(2, 3), 1, dataformats="WH")
        train.add_images("many", np.arange(10, dtype=np.uint8).reshape(10, 1, 1, 1), 1)
        train.add_histogram("binned", [0.5, 1.5, 1.5], 1, bins=[0, 1, 2])
        train.add_histogram_raw("raw", 0.5, 2.5, 6, 9, 20, [0, 1, 2, 1e20, 1e30], [0, 1, 2, 3, 0], 1)
        train.add_histogram_raw("uneven", 0, 1, 1, 1, 1, [0, 1], [1], 1)
        train.add_video("clips", np.zeros((2, 3, 1, 4, 4)), 1, fps=2)
        train.add_audio("sound", np.array([[0, 2, -0.5]]), 1, sample_rate=8000)
        train.add_image("bad", np.ones((5, 5)))
        train.close()
        val.add_hparams({"lr": 0.1}, {"hparam/acc": 0.9}, name="final")
        val.close()
        train.add_scalar("loss", 2, 2)
        assert "torch" not in sys.modules
    """)
    [run] = client.runs(project)
    assert (run.name, run.status, run.attempt, run.config) == ("exp", "finished", 1, {"lr": 0.1})
    assert curves(run.id) == {
        "train/loss": [(0, 0), (1, 1), (2, 2)],
        "val/loss": [(0, 10), (1, 11)],
        "train/lr/head": [(7, 1)],
        "train/lr/body": [(7, 2)],
        "val/hparam/acc": [(0, 0.9)],
    }
    media = {item.name: item.read() for item in run.media()}
    assert media["train/note"] == b"<b>plain</b>"
    assert np.array(Image.open(io.BytesIO(media["train/one"]))).tolist() == [[0, 3], [1, 4], [2, 5]]
    assert np.array(Image.open(io.BytesIO(media["train/many"]))).tolist() == [list(range(8)), [8, 9] + [0] * 6]
    assert [(h.step, h.counts.tolist(), h.mean) for h in run.histograms("train/weights")] == [(0, [3], 1), (1, [3], 1)]
    [binned], [raw] = run.histograms("train/binned"), run.histograms("train/raw")
    assert (binned.edges.tolist(), binned.counts.tolist()) == ([0, 1, 2], [1, 2])
    assert (raw.edges.tolist(), raw.counts.tolist()) == ([0.5, 1, 2, 2.5], [1, 2, 3])
    assert [(item.kind, item.step) for item in run.media("train/clips")] == [("video", 1)] * 2
    assert np.frombuffer(media["train/sound"][44:], "<i2").tolist() == [0, 32767, -16384]
    assert warnings.count("add_mesh is not supported") == 1 and "'uneven'" in warnings
    assert all(part in warnings for part in ("'bad'", "(5, 5)", "CHW"))


def test_writers_in_turn_are_runs_of_their_own_and_a_crash_fails_the_last(python, client, project):
    source = """
        for name in "ab":
            with SummaryWriter(f"runs/{name}") as writer:
                writer.add_hparams({"name": name}, {"acc": 1})
        for name in "cd":
            writer = SummaryWriter(f"runs/{name}")
            writer.add_scalar("acc", 1)
        writer.close()
        raise RuntimeError
    """
    python(source, exits=1)
    assert {run.name: (run.status, run.attempt, run.config) for run in client.runs(project)} == {
        "a": ("finished", 1, {"name": "a"}),
        "b": ("finished", 1, {"name": "b"}),
        "c": ("finished", 1, {}),
        "d": ("failed", 1, {}),
    }


def test_the_same_folder_goes_on_with_its_run(python, client, curves, project):
    source = """
        writer = SummaryWriter("logs", purge_step={0})
        for step in range({0}, {1}):
            writer.add_scalar("loss", {2}, step)
    """
    python(source.format(0, 3, 1))
    assert "purge_step=1" in python(source.format(1, 4, 2))
    python(source.format(0, 9, 9), RANK=1, WORLD_SIZE=2)
    [run] = client.runs(project)
    assert curves(run.id) == {"loss": [(0, 1), (1, 2), (2, 2), (3, 2)]}
    python(source.format(0, 1, 3), RANK=0, WORLD_SIZE=2)
    assert curves(run.id) == {"loss": [(0, 3)]}


def test_clear_errors(python):
    errors = """
import importlib, epochal
sys.modules.update(dict.fromkeys(["lightning", "pytorch_lightning", "transformers"]))
for name in ("lightning", "pytorch_lightning", "huggingface"):
    try:
        importlib.import_module(f"epochal.integrations.{name}")
    except ImportError as error:
        print(isinstance(error, epochal.EpochalError), error, file=sys.stderr)
try:
    SummaryWriter(projekt="x")
except epochal.UsageError as error:
    print(error, file=sys.stderr)
"""
    output = python(errors, EPOCHAL_TEST_COLD=1)
    assert output.count("True epochal.integrations.") == 3
    assert "pip install 'transformers[torch]'" in output
    assert "SummaryWriter has no argument 'projekt'" in output


def test_a_script_that_starts_over_in_an_old_folder_leaves_its_run_whole(python, client, curves, project):
    source = """
        writer = SummaryWriter("logs")
        writer.add_text("note", "{2}", 0)
        for step in range({0}, {1}):
            writer.add_scalar("loss", {2}, step)
    """
    for arguments in [(0, 3, 1), (2, 4, 2), (0, 2, 3)]:
        python(source.format(*arguments))
    second, first = client.runs(project)
    assert (curves(first.id), curves(second.id)) == (
        {"loss": [(0, 1), (1, 1), (2, 2), (3, 2)]},
        {"loss": [(0, 3), (1, 3)]},
    )
    assert [run.media("note")[0].read() for run in (first, second)] == [b"2", b"3"]


def test_an_experiment_that_ended_is_not_written_over(python, client, curves, project):
    for every, value in [(10, 1), (20, 2)]:
        python(f"""
            with SummaryWriter("logs") as writer:
                for step in range({every}, 41, {every}):
                    writer.add_scalar("loss", {value}, step)
        """)
    assert [[value for _, value in curves(run.id)["loss"]] for run in client.runs(project)] == [[2] * 2, [1] * 4]


def test_writers_that_are_never_closed_are_runs_of_their_own(python, client, project):
    python("""
        def task(number):
            writer = SummaryWriter(f"runs/{number}")
            writer.add_scalar("loss", number, 0)
            assert number != 1
        errors = []
        for number in range(3):
            try:
                task(number)
            except AssertionError as error:
                errors.append(error)
    """)
    assert {run.name: run.status for run in client.runs(project)} == {"0": "finished", "1": "failed", "2": "finished"}


def test_values_outside_0_to_1_are_cut_off(python, client, project):
    python("SummaryWriter().add_image('x', np.array([[-1, 0.5, 2]]), dataformats='HW')")
    (run,) = client.runs(project)
    assert np.array(Image.open(io.BytesIO(run.media("x")[0].read()))).tolist() == [[0, 127, 255]]


@pytest.mark.exhaustive
def test_a_resumed_script_may_begin_with_the_histograms_of_many_layers(python, client, project):
    source = """
        writer, weights = SummaryWriter("runs/exp"), np.zeros(2)
        for step in range({0}, {0} + 2):
            for layer in range(30):
                weights += 1
                writer.add_histogram(f"layer{{layer}}", weights, step)
            writer.add_scalar("loss", 1, step)
    """
    python(source.format(0))
    python(source.format(2))
    [run] = client.runs(project)
    assert [(one.step, one.mean) for one in run.histograms("layer0")] == [(0, 1), (1, 31), (2, 1), (3, 31)]
