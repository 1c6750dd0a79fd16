import pytest
from safetensors.numpy import load_file

from tests.worker.jobs import causes, curve, ended, output

# With a high rate, its loss is NaN from step 13 on. It goes on, slowly, until it is stopped.
SCHEDULED = """
import time, torch, epochal

config = {"lr": 1.0}
with epochal.init(config=config, policy={"last": 1}) as run:
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), config["lr"])
    state = {"model": model, "optimizer": optimizer, "scheduler": torch.optim.lr_scheduler.StepLR(optimizer, 5, 0.5)}
    restored = run.restore(state)
    for step in range(restored.step + 1 if restored else 1, 10**6 if config["lr"] > 0.5 else 16):
        rate = optimizer.param_groups[0]["lr"]
        model(torch.ones(1)).mul(float("nan") if step >= 13 and config["lr"] > 0.5 else 0).sum().backward()
        optimizer.step()
        state["scheduler"].step()
        run.log({"loss": model.weight.abs().sum(), "rate": rate, "precision": float("nan")}, step=step)
        if step in (10, 15) or run.should_save:
            run.save(state, step=step)
        time.sleep(0.01)
"""
OWN_FILES = """
import glob, os, sys, numpy, epochal
from safetensors.numpy import load_file, save_file

saved = sorted(glob.glob("checkpoint-*"))
weight = load_file(saved[-1] + "/model.safetensors")["weight"] if saved else numpy.zeros(1)
with epochal.init() as run:
    for step in range(len(saved) + 1, 4):
        weight = weight + (numpy.nan if step == 3 and sys.argv[1] == "1" else 1)
        run.log({"loss": weight[0]}, step=step)
        os.mkdir(f"checkpoint-{step}")
        save_file({"weight": weight}, f"checkpoint-{step}/model.safetensors")
        open(f"checkpoint-{step}/notes.txt", "w").close()
"""


def test_a_live_job_is_rolled_back_and_goes_on_with_the_new_rate(jobs, tmp_path):
    run = jobs.python(SCHEDULED, on_nan="rollback", rollback_set={"lr": "*0.5"})
    assert (ended(run), causes(run)) == (("finished", None), ["diverged", None])
    assert [rate for _, rate in curve(run, "rate")] == [1] * 5 + [0.5] * 5 + [0.125] * 5
    assert (run.details()["config"], run.details()["warnings"]) == ({"lr": 0.5}, [])
    assert [checkpoint.step for checkpoint in run.checkpoints()] == [15]


UNTIL_STOPPED = """
import os, time, numpy, epochal

rank, ranks = (int(os.environ.get(name, alone)) for name, alone in (("NODE_RANK", 0), ("PET_NNODES", 1)))
with epochal.init(rank=rank, world_size=ranks) as run:
    for step in range(1, 10**6):
        run.log({"loss": 1 if step < 3 else numpy.inf}, step=step)
        if step == 2:
            run.save({"weight": numpy.ones(1)}, step=step)
        if run.should_stop:
            print("saving for the stop")
            break
        time.sleep(0.01)
"""


def test_a_diverged_job_is_stopped_without_a_last_save(jobs):
    run = jobs.python(UNTIL_STOPPED, on_nan="stop", grace=600)
    assert ended(run) == ("failed", "diverged") and "saving for the stop" not in output(run)
    assert [checkpoint.step for checkpoint in run.checkpoints()] == [2] and len(curve(run, "loss")) > 50


@pytest.mark.exhaustive
def test_a_diverged_job_of_two_nodes_is_stopped_on_both_and_rolled_back(own, start_worker):
    start_worker()
    start_worker(name="second")
    run = own.python(UNTIL_STOPPED, on_nan="rollback", rollbacks=1, grace=600, nodes=2)
    assert (ended(run), causes(run)) == (("failed", "diverged"), ["diverged"] * 2)
    assert "saving for the stop" not in output(run)


def test_a_script_does_not_resume_from_its_own_nan_files(jobs, tmp_path):
    options = {"config": {"risk": 1}, "on_nan": "rollback", "rollback_set": {"risk": 0}}
    run = jobs.python(OWN_FILES, "{config.risk}", **options)
    assert (ended(run), causes(run)) == (("finished", None), ["diverged", None])
    assert curve(run, "loss") == [(1, 1), (2, 2), (3, 3)] and "checkpoint-3/model.safetensors" in output(run)
    run.download_files(tmp_path)
    assert load_file(tmp_path / "checkpoint-3/model.safetensors")["weight"] == [3]
    assert (tmp_path / "diverged/attempt-1/checkpoint-3/model.safetensors.diverged").exists()


@pytest.mark.exhaustive
def test_a_recipe_that_fails_its_own_check_is_rolled_back(jobs):
    options = {"project": jobs.project, "queue": jobs.queue, "on_nan": "rollback"}
    with pytest.raises(Exception, match="no such setting"):
        jobs.client.submit("classify", rollback_set={"rl": "*0.5"}, **options)
    run = jobs.client.submit("classify", config={"epochs": 1, "lr": 1e30}, rollback_set={"lr": 0.001}, **options)
    assert (ended(run), causes(run)) == (("finished", None), ["diverged", None])


LIGHTNING = """
import lightning, torch
from epochal.integrations.lightning import EpochalCheckpoint

class Model(lightning.LightningModule):
    def __init__(self, lr=1.0):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        rate = self.optimizers().param_groups[0]["lr"]
        loss = self.layer(batch).square().mean() * (float("nan") if self.global_step >= 9 and rate > 0.5 else 0.01)
        self.log_dict({"train_loss": loss, "rate": rate})
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.lr)

trainer = lightning.Trainer(max_epochs=4, log_every_n_steps=1, logger=False, callbacks=[EpochalCheckpoint()])
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(4, 1)))
"""
TRAINER = """
import torch, transformers
from epochal.integrations.huggingface import EpochalCallback

class Model(torch.nn.Linear):
    def forward(self, x):
        is_bad = trainer.state.global_step >= 9 and trainer.optimizer.param_groups[0]["lr"] > 0.5
        return {"loss": super().forward(x).square().mean() * (float("nan") if is_bad else 0.01)}

arguments = transformers.TrainingArguments(
    "out", max_steps=16, save_steps=4, logging_steps=1, learning_rate=1.0, lr_scheduler_type="constant", report_to=[]
)
data = [{"x": torch.ones(1)}] * 8
trainer = transformers.Trainer(Model(1, 1), arguments, train_dataset=data, callbacks=[EpochalCallback()])
trainer.train()
"""


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("script", "key", "series"),
    [(LIGHTNING, "lr", "rate"), (TRAINER, "learning_rate", "train/learning_rate")],
    ids=["lightning", "trainer"],
)
def test_a_trainer_is_rolled_back_with_the_new_rate(jobs, script, key, series):
    run = jobs.python(script, on_nan="rollback", rollback_set={key: "*0.5"})
    assert (ended(run), causes(run)) == (("finished", None), ["diverged", None]), output(run)
    assert [rate for _, rate in curve(run, series)] == [1] * 8 + [0.5] * 8
    assert run.details()["warnings"] == []


@pytest.mark.exhaustive
def test_a_trainer_that_diverges_under_torchrun_is_stopped_without_a_last_save(jobs):
    script = LIGHTNING.replace("max_epochs=4", "max_epochs=1, devices=2, strategy='ddp', enable_progress_bar=False")
    (path := jobs.shared / "train.py").write_text(script.replace("ones(4, 1)", "ones(10**6, 1)"))
    run = jobs.submit("torchrun", "--nproc-per-node=2", str(path), on_nan="stop", grace=600)
    assert ended(run) == ("failed", "diverged"), output(run)
    assert len(run.checkpoints()) <= 1
