"""What the real client cannot judge offline: ends, resumes, modes, ranks, files, artifacts, and what is lacking."""

import argparse
import io
import pickle
import signal
import sys
import textwrap
import types
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

import epochal
from epochal.integrations import _common, wandb
from epochal.integrations.wandb import _ranks, _run, _summary, _texts
from tests.support.ports import free_port
from tests.support.processes import Process
from tests.support.waiting import wait_for

exhaustive = pytest.mark.exhaustive


@pytest.fixture(autouse=True)
def as_a_user(server, project, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_common, "_said", set())
    for name, value in {"EPOCHAL_URL": server.url, "EPOCHAL_TOKEN": server.token, "WANDB_PROJECT": project}.items():
        monkeypatch.setenv(name, value)
    yield
    wandb.teardown()


@pytest.fixture
def script(server, project, tmp_path):
    with ExitStack() as stack:

        def start(source, log="output.txt", **variables):
            source = f"import os, sys\nfrom epochal.integrations import wandb\n{textwrap.dedent(source)}"
            env = server.client_environment(tmp_path / "home", WANDB_RUN_ID=project, **variables)
            return stack.enter_context(Process([sys.executable, "-c", source], env, tmp_path / log, cwd=tmp_path))

        yield start


@pytest.mark.parametrize(
    ("ending", "code", "status"),
    [
        ("raise RuntimeError('broken')", 1, "failed"),
        pytest.param("", 0, "finished", marks=exhaustive),
        pytest.param("sys.exit(3)", 3, "failed", marks=exhaustive),
        pytest.param(
            "os.kill(os.getpid(), 15); import time; time.sleep(60)", -signal.SIGTERM, "cancelled", marks=exhaustive
        ),
    ],
)
def test_a_script_that_never_finishes_loses_neither_its_open_row_nor_its_summary_and_files(
    script, client, project, curves, ending, code, status
):
    process = script(f"""
        run = wandb.init()
        wandb.log({{"loss": 1}}, step=5)
        if os.fork() == 0:
            wandb.log({{"from_child": 7}})
            os._exit(0)
        os.wait()
        wandb.log({{"loss": 2, "note": "last"}}, step=5)
        wandb.summary["best"] = 0.5
        open(os.path.join(run.dir, "left.txt"), "w").write("here")
        {ending}
    """)
    assert process.wait() == code, process.output
    run = client.run(project)
    assert run.status == status
    assert curves(project) == {"loss": [(5, 2)], "from_child": [(0, 7)]}
    assert run.results == {"best": 0.5, "note": "last"}
    assert [file["path"] for file in run.files()] == ["left.txt"]


def test_a_block_and_an_exit_code_say_how_the_run_ended(client):
    with pytest.raises(ZeroDivisionError), wandb.init() as failed:
        wandb.log({"loss": 1 / 0})
    assert wandb.run is None
    coded = wandb.init()
    wandb.finish(exit_code=3)
    assert "ZeroDivisionError" in client.run(failed.id).details()["error"]
    assert [client.run(coded.id).details()[key] for key in ("status", "exit_code")] == ["failed", 3]
    for too_late in (
        lambda: wandb.log({}),
        lambda: wandb.config.lr,
        lambda: coded.log({"a": 1}, step=4),
        lambda: coded.summary.update(a=1),
    ):
        with pytest.raises(epochal.UsageError):
            too_late()


def test_a_second_init_does_as_reinit_says(client, curves):
    first = wandb.init()
    first.log({"a": 1}, commit=False)
    assert wandb.init(name="ignored") is first
    second = wandb.init(reinit=True)
    beside = wandb.init(reinit="create_new")
    assert wandb.run is second
    assert [client.run(run.id).status for run in (first, second, beside)] == ["finished", "running", "running"]
    beside.log({"a": 3})
    wandb.log({"a": 2})
    wandb.teardown()
    assert [curves(run.id) for run in (first, second, beside)] == [{"a": [(0, value)]} for value in (1, 2, 3)]


def test_a_resumed_run_goes_on_with_its_counter_and_summary_on_another_machine(project, curves, monkeypatch, tmp_path):
    with wandb.init(id=project, config={"lr": 1}) as run:
        run.define_metric("loss", summary="min")
        for loss in (3, 1, 2):
            run.log({"loss": loss})
        run.log({"note": "only text"})
        run.summary["best"] = 9
    with wandb.init(id=project, resume="must", dir=tmp_path / "elsewhere") as run:
        run.define_metric("loss", summary="min")
        assert (run.resumed, run.step, run.config.lr, run.summary["best"]) == (True, 4, 1, 9)
        run.log({"loss": 5})
        run.log({"loss": -1}, step=2)
        assert run.summary["loss"]["min"] == 1
    # A script that goes back to its own checkpoint names steps that the run has, and W&B would drop them.
    with wandb.init(id=project, resume="allow") as run:
        run.log({"loss": 7}, step=2)
        run.log({"val": 1})
        run.log({"loss": 8})
    assert curves(project) == {"loss": [(0, 3), (1, 1), (2, 7), (4, 5), (5, 8)], "val": [(2, 1)]}
    with pytest.raises(epochal.ConflictError):
        wandb.init(id=project, resume="never")


@exhaustive
def test_a_restore_takes_the_counter_back_to_the_checkpoint_and_keeps_the_saved_files(client, project, curves):
    state = {"weights": np.zeros(2)}
    with wandb.init(id=project) as run:
        run.log({"loss": 3})
        run.log({"loss": 2}, commit=False)
        run.epochal.save(state, 1)
        run.log({})
        run.log({"loss": 100})
        Path(run.dir, "log.txt").write_text("after the checkpoint")
    with wandb.init(id=project, resume="allow", dir="elsewhere") as run:
        assert run.epochal.restore(state).step == 1
        run.log({"loss": 1})
    assert curves(project) == {"loss": [(0, 3), (1, 2), (2, 1)]}
    assert [item.read() for item in client.run(project).media()] == [b"after the checkpoint"]


@exhaustive
def test_a_script_that_resumes_during_an_outage_takes_its_step_from_its_folder(project, monkeypatch):
    with wandb.init(id=project) as run:
        run.log({"loss": 1}, step=7)
    monkeypatch.setenv("EPOCHAL_URL", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("EPOCHAL_EXIT_TIMEOUT", "0")
    with wandb.init(id=project, resume="must") as run:
        assert (run.resumed, run.step) == (True, 8)


def test_resume_true_goes_on_only_with_a_run_that_failed_also_offline(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    failed = wandb.init(resume=True)
    wandb.log({"loss": 1}, step=10)
    wandb.finish(1)
    with wandb.init(resume=True) as run:
        assert (run.id, run.resumed, run.step) == (failed.id, True, 11)
    with wandb.init(resume=True) as run:
        assert (run.id != failed.id, run.resumed, run.step) == (True, False, 0)


@pytest.mark.parametrize(
    ("variables", "stored", "mode", "expected"),
    [
        ({"WANDB_MODE": "offline"}, "", "online", "offline"),
        ({"WANDB_MODE": "dryrun"}, "", None, "offline"),
        ({"WANDB_MODE": "disabled"}, "", None, "disabled"),
        ({"WANDB_DISABLED": "true"}, "", None, "disabled"),
        ({"WANDB_MODE": "online"}, "", "disabled", "disabled"),
        ({}, "[default]\nmode = offline\n", None, "offline"),
    ],
)
def test_the_mode_that_records_least_is_obeyed(client, monkeypatch, tmp_path, variables, stored, mode, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "wandb").mkdir()
    (tmp_path / "wandb" / "settings").write_text(stored)
    with wandb.init(mode=mode, config={"lr": 1}) as run:
        run.log({"loss": 1, "picture": wandb.Image(np.zeros((2, 2)))})
        run.log_artifact(tmp_path / "wandb" / "settings").wait()
        if expected == "offline":
            with pytest.raises(epochal.UsageError, match="offline"):
                run.use_artifact("from-the-server:latest")
        assert (run.settings.mode, run.url, run.config.lr, run.summary["loss"]) == (expected, None, 1, 1)
    assert any((tmp_path / "home").glob("spool/*/*")) == (expected == "offline")
    with pytest.raises(epochal.NotFoundError):
        client.run(run.id)


def test_labels_come_from_arguments_then_variables_and_can_change(client, project, monkeypatch, tmp_path):
    variables = {
        "NAME": "lost",
        "TAGS": "a,b",
        "NOTES": "Why.",
        "RUN_GROUP": "folds",
        "JOB_TYPE": "eval",
        "DIR": "logs",
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    assert wandb.login(key="unused")
    with wandb.init(name="mine", entity="team", id=wandb.util.generate_id()) as run:
        assert (run.name, run.path, run.url) == ("mine", f"team/{project}/{run.id}", client.run(run.id).url)
        assert Path(run.dir).is_relative_to(tmp_path / "logs" / "wandb")
        run.name, run.tags = "renamed", (*run.tags[1:], "c")
        wandb.alert("Loss is high", "It is 9.", wandb.AlertLevel.WARN, wait_duration=300)
    found = client.run(run.id).details()
    assert [found[key] for key in ("project", "name", "notes", "group")] == [project, "renamed", "Why.", "folds"]
    assert set(found["tags"]) == {"b", "c", "job_type:eval"}
    assert any("Loss is high" in str(event) for event in client.run(run.id).events())


@exhaustive
def test_a_forks_settings_win_over_every_way_to_set_the_config(client, project):
    from omegaconf import OmegaConf

    with wandb.init(config={"lr": 0.1, "model": {"depth": 1, "width": 2}}) as source:
        source.epochal.save({"weights": np.zeros(1)}, 0)
    fork = client.run(source.id).fork(config={"lr": 0.5, "seed": 7, "model": {"depth": 3}})
    args = argparse.Namespace(lr=0.1, epochs=2)
    with wandb.init(id=fork.id, resume="must", config=args):
        wandb.config.seed = 0
        wandb.config.lr = 0.2
        wandb.config.update(OmegaConf.create({"model": {"depth": 1, "width": "${epochs}"}, "epochs": 2}))
        with pytest.raises(epochal.UsageError, match="allow_val_change"):
            wandb.config.epochs = 3
        expected = {"lr": 0.5, "seed": 7, "epochs": 2, "model": {"depth": 3, "width": 2}}
        assert args.lr == 0.5
        assert {**wandb.config} == pickle.loads(pickle.dumps(wandb.config)) == expected
    assert fork.config == expected
    assert fork.details()["warnings"] == []


@exhaustive
def test_a_row_and_live_files_reach_the_server_while_the_script_is_busy(client, curves, monkeypatch, tmp_path):
    for name, value in {"_TICK_SECONDS": 0.01, "_FILE_TICKS": 1, "QUIET_SECONDS": 0}.items():
        monkeypatch.setattr(_run, name, value)
    (tmp_path / "out").mkdir()
    for name in ("now.txt", "end.txt"):
        (tmp_path / name).write_text("first")
    run = wandb.init()
    handle = client.run(run.id)

    def stored():
        return [(item.name, item.read()) for item in handle.media()]

    wandb.log({"loss": 1, "epoch": 0}, step=3)
    assert wandb.save("out/*.pt") == []
    wandb.save("now.txt", policy="now")
    wandb.save(tmp_path / "end.txt", base_path=tmp_path, policy="end")
    (tmp_path / "out" / "model.pt").write_text("one")
    wait_for(
        lambda: "loss" in handle.summary and stored() == [("now.txt", b"first"), ("out/model.pt", b"one")], "the files"
    )
    for name in ("now.txt", "end.txt", "out/model.pt"):
        (tmp_path / name).write_text("second")
    wandb.log({"val": 2, "epoch": 0}, step=3)
    wandb.finish()
    assert curves(run.id) == {"loss": [(3, 1)], "epoch": [(3, 0)], "val": [(3, 2)]}
    assert stored() == [("end.txt", b"second"), ("now.txt", b"first"), ("out/model.pt", b"second")]
    with wandb.restore("out/model.pt", run.path, root="back") as file:
        assert file.read() == "second"


def test_media_is_recorded_as_it_was_when_logged(client, monkeypatch):
    import PIL.Image

    monkeypatch.setattr(_texts, "FREE_TEXTS", 2)
    pixels, table = np.full((4, 4, 3), 100.0), wandb.Table(columns=["sound", "page"])
    table.add_data(wandb.Audio(np.zeros(80), sample_rate=8000), wandb.Html("<i>a</i>"))
    with wandb.init() as run:
        clips = wandb.Video(np.zeros((3, 2, 3, 8, 8), np.uint8), fps=2)
        values = {"picture": wandb.Image(pixels), "table": table, "clips": clips}
        run.log(values | {"odd": wandb.Histogram([1, float("nan")])}, step=1)
        pixels[:] = 0
        table.add_data(None, "later")
        for phase in "aaabbcd":
            run.log({"phase": phase})
    handle = client.run(run.id)
    assert PIL.Image.open(io.BytesIO(handle.media("picture")[0].read())).getpixel((0, 0)) == (100, 100, 100)
    assert [(row["sound"].kind, row["page"]) for row in handle.table("table").rows()] == [("audio", "<i>a</i>")]
    assert [(item.kind, item.step) for item in handle.media("clips")] == [("video", 1)]
    assert len(handle.histograms("odd")) == 1
    texts = [(item.step, item.read()) for item in handle.media("phase")]
    assert (texts, handle.details()["dropped"]) == ([(1, b"a"), (2, b"a"), (7, b"Step 4: b\nStep 6: c\nStep 7: d")], 0)


def test_an_artifact_holds_its_files_as_they_were_added_and_another_run_uses_it(client, project, tmp_path):
    (tmp_path / "data").mkdir()
    with wandb.init() as maker:
        artifact = wandb.Artifact("points", "dataset", metadata={"rows": np.int64(2)})
        (tmp_path / "data" / ".env").write_text("KEY=stays here")
        for part in ("a", "b"):
            (tmp_path / "data" / "part.txt").write_text(part)
            artifact.add_dir("data", name=part)
        with artifact.new_file("readme.txt") as file:
            file.write("hello")
        artifact.add(wandb.Table(["x"], [[1]]), "rows")
        assert maker.log_artifact(artifact, aliases=["clean"]).wait().name == "points:v0"
        wandb.log_model("data/part.txt", name="model")
    with wandb.init():
        used = wandb.use_artifact(f"team/{project}/points:clean", type="dataset")
        folder = Path(used.download())
        used.aliases.append("checked")
        used.save()
        assert client.artifact(project, "points:checked").version == 0
        assert Path(wandb.use_model("model:latest")).read_text() == "b"
        assert Path(used.get_entry("a/part.txt").download("one")) == tmp_path / "one" / "a" / "part.txt"
    assert (folder, used.metadata) == (tmp_path / "artifacts" / "points:v0", {"rows": 2})
    files = {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}
    assert files == {"a/part.txt": "a", "b/part.txt": "b", "readme.txt": "hello", "rows.csv": "x\n1\n"}
    assert not list((tmp_path / "home").glob("artifact-*"))


def test_what_is_lacking_is_named_and_stops_the_run_only_if_going_on_would_mislead(client, curves, caplog, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", types.SimpleNamespace(run="a library's"))
    run = wandb.init(monitor_gym=True, save_code=False, settings=wandb.Settings(start_method="fork"))
    table = wandb.Table(["x", "y"], [[1, 2]])
    plots = {"line": wandb.plot.line(table, "x", "y"), "roc": wandb.plot.roc_curve([1], [[0.5]])}
    picture = wandb.Image(np.zeros((2, 2)), masks={"truth": {}})
    wandb.log(
        {"loss": 1, "cloud": wandb.Object3D([]), "thing": object(), "huge": 10**400, "picture": picture, **plots},
        sync=True,
    )
    run.log_code(".")
    for lacking, name in [(lambda: wandb.Api(), "wandb.Api"), (lambda: run.upsert_artifact, "Run.upsert_artifact")]:
        with pytest.raises(epochal.UsageError, match=name):
            lacking()
    with pytest.raises(epochal.UsageError, match="fork_from"):
        wandb.init(fork_from="other?_step=3")
    assert not hasattr(wandb, "sweep")
    wandb.finish()
    for name in (
        "monitor_gym",
        "start_method",
        "plot.line",
        "roc_curve",
        "masks",
        "Object3D",
        "'thing'",
        "sync=",
        "log_code",
        "WandbLogger",
    ):
        assert name in caplog.text
    assert "save_code" not in caplog.text
    assert curves(run.id) == {"loss": [(0, 1)]}
    assert [item.name for item in client.run(run.id).media()] == ["line", "picture"]


@exhaustive
def test_sync_tensorboard_records_what_a_summary_writer_is_given(curves):
    from tensorboardX import SummaryWriter

    original = SummaryWriter.add_scalar
    with wandb.init(sync_tensorboard=True) as run, SummaryWriter("events") as writer:
        writer.add_scalar("charts/return", 2.5, 1000)
    assert curves(run.id) == {"charts/return": [(1000, 2.5)]}
    assert SummaryWriter.add_scalar is original
    assert any(Path("events").iterdir())


@exhaustive
@pytest.mark.parametrize("ranks", [(0, 1), (0,), (1,)])
def test_no_rank_waits_for_another_and_each_that_calls_init_has_a_run(script, project, curves, ranks):
    launcher = {"WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "EPOCHAL_JOIN_TIMEOUT": 1000}
    source = "wandb.init(); wandb.log({'rank': int(os.environ['RANK'])})"
    for rank in ranks[::-1]:  # One after the other, so that any waiting would never end.
        process = script(source, f"{rank}.txt", RANK=rank, **launcher)
        assert process.wait() == 0, process.output
        assert curves(f"{project}-rank1" if rank else project) == {"rank": [(0, rank)]}


@pytest.mark.parametrize("nodes", [1, pytest.param(3, marks=exhaustive)])
def test_among_a_jobs_ranks_each_name_has_one_recorder(monkeypatch, tmp_path, nodes):
    monkeypatch.setattr(_ranks, "LEAD_SECONDS", 0)
    if nodes > 1:
        from torch.distributed import TCPStore

        store = TCPStore("127.0.0.1", 0, is_master=True)
        for name, value in {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(store.port), "WORLD_SIZE": "3"}.items():
            monkeypatch.setenv(name, value)
    for node in range(nodes):
        (tmp_path / str(node)).mkdir()
    first, middle, last = (_ranks.Claims(tmp_path / str(rank % nodes), rank) for rank in range(3))
    assert (last.take_lead(), middle.take_lead()) == (True, False)
    assert first.take(["lr"], 0) == {"lr"}
    assert (last.take(["lr", "loss"], 0), middle.take(["lr", "loss"], 0)) == ({"loss"}, set())


@exhaustive
def test_each_job_of_a_hydra_multirun_has_its_run_and_the_files_of_its_folder(server, client, project, tmp_path):
    (tmp_path / "config.yaml").write_text("lr: 1\nname: lr-${lr}\n")
    (tmp_path / "train.py").write_text(
        f"""if True:
        import hydra, pathlib
        from epochal.integrations import wandb

        @hydra.main(config_path=".", config_name="config", version_base=None)
        def main(cfg):
            wandb.init(id="{project}-" + cfg.name, config=cfg, reinit=True)
            wandb.save("model.txt", policy="end")
            pathlib.Path("model.txt").write_text(cfg.name)
            wandb.log({{"loss": cfg.lr}}, step=3)

        main()
        """
    )
    command = [sys.executable, "train.py", "-m", "lr=1,2", "hydra.job.chdir=True"]
    with Process(command, server.client_environment(tmp_path / "home"), tmp_path / "out", cwd=tmp_path) as process:
        assert process.wait() == 0, process.output
    for lr in (1, 2):
        run = client.run(f"{project}-lr-{lr}")
        assert (run.status, run.config, run.summary["loss"]["last"]) == ("finished", {"lr": lr, "name": f"lr-{lr}"}, lr)
        assert [item.read().decode() for item in run.media("model.txt")] == [f"lr-{lr}"]


def test_the_summary_of_many_rows_is_that_of_their_values(monkeypatch):
    monkeypatch.setattr(_summary, "_MOST_WAITING", 8)
    with wandb.init(mode="disabled") as run:
        run.define_metric("a", summary="min,max,first,last")
        run.define_metric("b", summary="mean")
        row = {}
        for step, value in enumerate([3, float("nan"), -1, 7, *[2] * 20, 4]):
            row.update(a=value, b=step)
            run.log(row, step=step, commit=step == 24 or None)
        assert (dict(run.summary["a"]), run.summary["b"]["mean"]) == ({"min": -1, "max": 7, "first": 3, "last": 4}, 12)
