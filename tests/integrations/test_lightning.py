import signal

import pytest


def weights(folder):
    return (folder / "final.pt").read_bytes()


@pytest.mark.parametrize(
    ("settings", "faults"),
    [
        # An epoch has 8 batches. These resume between epochs, inside the first and a later one, and at an epoch's end.
        (
            {"trainer": {"max_epochs": 4}},
            [(2, "SIGINT"), (10, "SIGKILL"), (12, "SIGTERM"), (23, "SIGTERM")],
        ),
        (
            {
                "package": "pytorch_lightning",
                "trainer": {"max_steps": 14, "accumulate_grad_batches": 2, "val_check_interval": 4},
            },
            [(10, "SIGKILL"), (14, "SIGKILL"), (16, "SIGTERM")],
        ),
    ],
    ids=["epochs", "steps"],
)
def test_a_disturbed_fit_ends_like_an_undisturbed_one(train, client, curves, project, settings, faults):
    calm, rough = f"{project}-calm", f"{project}-rough"
    expected = train("fit.py", calm, **settings)
    for step, what in faults:
        exits = -signal.SIGKILL if what == "SIGKILL" else 0
        folder = train("fit.py", rough, exits=exits, fault=(step, what), **settings)
        assert not (folder / "final.pt").exists()
        assert client.run(rough).status == ("running" if exits else "cancelled")
    folder = train("fit.py", rough, **settings)

    run = client.run(rough)
    assert (run.status, run.attempt) == ("finished", len(faults) + 1)
    assert run.config == {"lr": 0.05, "data": "data", "late": 1}
    assert curves(rough) == curves(calm)
    assert curves(rough).keys() == {"loss", "lr", "val_loss", "test_loss", "epoch"}
    assert len({value for _, value in curves(rough)["lr"]}) > 1
    assert len(run.scalars("loss", superseded=True).steps) > 0
    assert weights(folder) == weights(expected)
    step, score = max(curves(rough)["val_loss"], key=lambda point: point[1])
    assert (run.checkpoint("best").step, run.checkpoint("best").metrics["val_loss"]) == (step, score)
    assert [checkpoint.step for checkpoint in run.checkpoints()] == [step, curves(rough)["loss"][-1][0]]
    assert {media.read() for media in run.media("verdict")} == {b"fine"}
    assert not list(folder.glob(".epochal-*"))


@pytest.mark.exhaustive
def test_a_kill_inside_an_epoch_resumes_from_a_timed_save(train, client, curves, project):
    settings, calm = {"trainer": {"max_epochs": 2}}, f"{project}-calm"
    expected = train("fit.py", calm, **settings)
    train("fit.py", project, fault=(12, "SIGKILL"), exits=-signal.SIGKILL, save_every=1e-6, **settings)
    run = client.run(project)
    assert [(one.step, "interim" in one.kept_by) for one in run.checkpoints()] == [(7, False), (11, True)]
    assert weights(train("fit.py", project, save_every=1e-6, **settings)) == weights(expected)
    assert curves(project) == curves(calm)
    assert [one.step for one in run.checkpoints()] == [one.step for one in client.run(calm).checkpoints()]


def test_two_ranks_stop_together_and_resume(train, client, curves, project):
    settings = {"ranks": 2, "trainer": {"max_epochs": 3, "devices": 2, "strategy": "ddp"}}
    expected = train("fit.py", f"{project}-calm", **settings)
    train("fit.py", project, fault=(5, "SIGTERM"), **settings)
    assert (client.run(project).status, client.run(project).checkpoint("latest").step) == ("cancelled", 5)
    train("fit.py", project, fault=(9, "crash"), exits=1, **settings)
    assert client.run(project).status == "failed"
    assert weights(train("fit.py", project, **settings)) == weights(expected)
    assert curves(project) == curves(f"{project}-calm")
    assert [step for step, _ in curves(project)["loss"]] == list(range(12))


def test_the_logger_alone_records_until_sigterm(train, client, curves, project):
    train("fit.py", project, logger_only=True, fault=(2, "SIGTERM"), trainer={"max_epochs": 1}, exits=-signal.SIGTERM)
    run = client.run(project)
    assert (run.status, run.config["lr"], run.checkpoints()) == ("cancelled", 0.05, [])
    assert [step for step, _ in curves(project)["loss"]] == [0, 1]


@pytest.mark.exhaustive
def test_each_fold_trains_and_resumes_as_itself(train, client, curves, project, tmp_path):
    expected = train("folds.py", f"{project}-calm")
    train("folds.py", project, fault=(101, "SIGTERM"))
    train("folds.py", project, fault=(206, "SIGKILL"), exits=-signal.SIGKILL)
    folder = train("folds.py", project)

    for name in (f"fold-{fold}.pt" for fold in range(3)):
        assert (folder / name).read_bytes() == (expected / name).read_bytes()
    assert curves(project) == curves(f"{project}-calm")
    assert [value for name in ("index", "mean") for _, value in curves(project)[name]] == [1.5] * 12
    run = client.run(project)
    assert [(found.stage, found.step) for found in run.checkpoints()] == [(0, 7), (1, 16), (2, 25)]
    assert b"not-for-others" not in (run.checkpoint("latest").download(tmp_path / "got") / "model.ckpt").read_bytes()


def test_a_fork_trains_at_its_rate_or_fails_at_once(train, client, curves, project):
    train("folds.py", project, fault=(105, "SIGTERM"))
    fork = client.run(project).fork(config={"lr": 0.001})
    train("folds.py", fork.id)
    rates = [0.05] * 4 + [0.025] * 4 + [0.05] * 4 + [0.025] * 2 + [0.0005] * 2 + [0.001] * 4 + [0.0005] * 4
    assert [value for _, value in curves(fork.id)["lr"]] == pytest.approx(rates)

    assert [found.stage for found in fork.checkpoints()] == [1, 2]

    fork = client.run(project).fork(config={"width": 16})
    train("folds.py", fork.id, exits=1)
    assert (fork.status, "width" in fork.details()["error"]) == ("failed", True)
