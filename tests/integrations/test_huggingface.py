import json
import signal

import pytest

ARGS = {"max_steps": 20, "logging_steps": 2, "eval_strategy": "steps", "eval_steps": 4, "save_steps": 4}


def weights(folder):
    return (folder / "final.pt").read_bytes()


def repeatable(curves):
    """Without timings."""
    names = ("train/loss", "train/grad_norm", "train/learning_rate", "train/epoch", "eval/loss")
    return {name: curves[name] for name in names}


def test_a_disturbed_training_ends_like_an_undisturbed_one(train, client, curves, project):
    expected = train("finetune.py", f"{project}-calm", args=ARGS)
    # An epoch has 6 steps. The stops come between two logs, and at an epoch's end.
    train("finetune.py", project, args=ARGS, fault=(7, "SIGKILL"), exits=-signal.SIGKILL)
    stopped = train("finetune.py", project, args=ARGS, fault=(9, "SIGTERM"))
    assert (client.run(project).status, client.run(project).checkpoint("latest").step) == ("cancelled", 9)
    assert not (stopped / "final.pt").exists()
    train("finetune.py", project, args=ARGS, fault=(15, "crash"), exits=1)
    assert client.run(project).status == "failed"
    train("finetune.py", project, args=ARGS, fault=(18, "SIGINT"))
    assert client.run(project).checkpoint("latest").step == 18
    folder = train("finetune.py", project, args=ARGS)

    run = client.run(project)
    assert run.status == "finished"
    assert weights(folder) == weights(expected)
    assert repeatable(curves(project)) == repeatable(curves(f"{project}-calm"))
    assert len(run.scalars("train/loss", superseded=True).steps) > 0
    step, score = max(curves(project)["eval/loss"], key=lambda point: point[1])
    assert (run.checkpoint("best").step, run.checkpoint("best").metrics["eval/loss"]) == (step, score)
    assert {checkpoint.step for checkpoint in run.checkpoints()} == {step, 20}
    assert (run.config["learning_rate"], run.config["model"]["hidden_size"]) == (0.01, 8)
    assert "hf_secret" not in json.dumps(run.config)
    assert not list(folder.glob("out/.epochal-*"))
    assert b"hf_secret" not in (run.checkpoint("best").download(folder / "best") / "training_args.bin").read_bytes()
    totals = [curves(name)["train/train_loss"][-1][1] for name in (project, f"{project}-calm")]
    assert totals[0] == pytest.approx(totals[1])

    before = curves(project)
    assert weights(train("finetune.py", project, args=ARGS)) == weights(expected)
    assert repeatable(curves(project)) == repeatable(before)


@pytest.mark.exhaustive
def test_two_ranks_resume_elsewhere_and_end_with_the_best_model(train, client, curves, project):
    best = {"load_best_model_at_end": True, "metric_for_best_model": "loss", "greater_is_better": True}
    settings = {"ranks": 2, "args": ARGS | best | {"max_steps": 12, "ddp_backend": "gloo"}}
    expected = train("finetune.py", f"{project}-calm", **settings)
    train("finetune.py", project, fault=(10, "SIGTERM"), **settings)
    assert (client.run(project).status, client.run(project).checkpoint("latest").step) == ("cancelled", 10)
    assert weights(train("finetune.py", project, **settings)) == weights(expected)
    assert client.run(project).checkpoint("best").step < 10
    assert repeatable(curves(project)) == repeatable(curves(f"{project}-calm"))


@pytest.mark.exhaustive
def test_timed_saves_resume_and_displace_none_of_the_trainers_own(train, client, curves, project):
    args, calm = ARGS | {"max_steps": 16, "save_total_limit": 2}, f"{project}-calm"
    expected = train("finetune.py", calm, args=args)
    train("finetune.py", project, args=args, fault=(7, "SIGKILL"), exits=-signal.SIGKILL, save_every=1e-6)
    run = client.run(project)
    assert [(one.step, "interim" in one.kept_by) for one in run.checkpoints()] == [(4, False), (6, True)]
    folder = train("finetune.py", project, args=args, save_every=1e-6)
    assert weights(folder) == weights(expected)
    assert repeatable(curves(project)) == repeatable(curves(calm))
    assert [one.step for one in run.checkpoints()] == [one.step for one in client.run(calm).checkpoints()]
    assert {path.name for path in folder.glob("out/checkpoint-*")} == {"checkpoint-12", "checkpoint-16"}


def test_a_forks_config_replaces_training_arguments(train, client, curves, project):
    train("finetune.py", project, args=ARGS | {"max_steps": 4})
    fork = client.run(project).fork(config={"max_steps": 6, "per_device_train_batch_size": 2})
    train("finetune.py", fork.id, args=ARGS)
    assert curves(fork.id)["train/epoch"][-1] == (6, 0.5)  # 6 batches of 2, out of 24 examples.


def test_a_fork_trains_at_its_rate_or_fails_at_once(train, client, curves, project):
    train("finetune.py", project, args=ARGS, fault=(10, "SIGTERM"))
    fork = client.run(project).fork(config={"learning_rate": 0.001})
    train("finetune.py", fork.id, args=ARGS)
    rates = dict(curves(fork.id)["train/learning_rate"])
    assert [rates[10], rates[12]] == pytest.approx([0.01 * 11 / 20, 0.001 * 9 / 20])

    for late in ({"bf16": True}, {"model": {"hidden_size": 16}}):
        fork = client.run(project).fork(config=late)
        train("finetune.py", fork.id, args=ARGS, exits=1)
        assert (fork.status, "{overrides}" in fork.details()["error"]) == ("failed", True)


def test_a_second_trainer_trains_and_resumes_as_itself(train, curves, project):
    settings = {"args": ARGS | {"max_steps": 8}, "twice": True}
    expected = train("finetune.py", f"{project}-calm", **settings)
    train("finetune.py", project, fault=(107, "SIGKILL"), exits=-signal.SIGKILL, **settings)
    assert weights(train("finetune.py", project, **settings)) == weights(expected)
    assert repeatable(curves(project)) == repeatable(curves(f"{project}-calm"))
    assert [step for step, _ in curves(project)["eval/loss"]] == [4, 8, 13, 17]
