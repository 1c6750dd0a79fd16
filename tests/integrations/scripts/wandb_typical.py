"""An ordinary script of a W&B user. The tests run it as it is, and with its import changed."""

import argparse
import enum
import sys
import wave
from pathlib import Path

import numpy as np
import PIL.Image
import torch
import wandb


class Schedule(enum.Enum):
    COSINE = 1


parser = argparse.ArgumentParser()
parser.add_argument("project")
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--out", type=Path, default=Path("out"))
parser.set_defaults(schedule=Schedule.COSINE, activation=torch.nn.ReLU, betas=(0.9, 0.99), init=np.zeros)
args = parser.parse_args()

run = wandb.init(
    project=args.project,
    id=args.project,
    name="baseline",
    tags=["mlp"],
    notes="A first try.",
    config=args,
    job_type="train",
)
wandb.config.update({"model": {"width": 8, "dropout": None}})
wandb.config.batch_size = 16
config = wandb.config
wandb.define_metric("epoch")
wandb.define_metric("val/*", step_metric="epoch")
wandb.define_metric("val/acc", step_metric="epoch", summary="max")

torch.manual_seed(0)
x = torch.randn(64, 4)
y = (x.sum(1) > 0).long()
args.out.mkdir()
np.save(args.out / "points.npy", x.numpy())
data = wandb.Artifact("points", type="dataset", metadata={"rows": len(x)})
data.add_file(str(args.out / "points.npy"))
run.log_artifact(data)

width = config.model["width"]
model = torch.nn.Sequential(torch.nn.Linear(4, width), args.activation(), torch.nn.Linear(width, 2))
wandb.watch(model, log="all", log_freq=4)
wandb.save("out/*.pt", policy="end")

for epoch in range(config.epochs):
    for inputs, labels in zip(x.split(config.batch_size), y.split(config.batch_size), strict=True):
        loss = torch.nn.functional.cross_entropy(model(inputs), labels)
        model.zero_grad()
        loss.backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= config.lr * parameter.grad
        wandb.log({"train": {"loss": loss, "lr": config.lr}, "epoch": epoch})
    with torch.no_grad():
        logits = model[2](model[1](model[0](x)))
    accuracy = (logits.argmax(1) == y).float().mean()
    pictures = [wandb.Image((torch.rand(3, 8, 8) * 255).byte(), caption=f"sample {i}") for i in range(2)]
    table = wandb.Table(columns=["id", "label", "guess", "picture"])
    for i, picture in enumerate(pictures):
        table.add_data(i, "<b>yes</b>" if y[i] else "no", logits[i].argmax().item(), picture)
    wandb.log({"samples": pictures, "predictions": table, "logits": wandb.Histogram(logits.numpy())}, commit=False)
    wandb.log({"val/acc": accuracy, "val/loss": 1 - accuracy.item(), "inputs": x, "verdict": f"epoch {epoch} is done"})
    torch.save(model.state_dict(), args.out / "model.pt")

frames = [PIL.Image.new("RGB", (32, 32), (60 * i, 90, 160)) for i in range(4)]
frames[0].save("play.gif", save_all=True, append_images=frames[1:])
with wave.open("beep.wav", "wb") as sound:
    sound.setparams((1, 2, 8000, 0, "NONE", ""))
    sound.writeframes(bytes(1600))
wandb.log({"play": wandb.Video("play.gif"), "beep": wandb.Audio("beep.wav", caption="a beep")})
wandb.log({"report": wandb.Html("<script>document.title = 'taken'</script>"), "test/acc": 0.75}, step=100)
wandb.log({"late": 1}, step=2)
wandb.run.summary["best_epoch"] = 2
wandb.summary.update({"device": "cpu", "counts": {"train": 64}})
wandb.alert(title="Done", text="It has trained.", level=wandb.AlertLevel.WARN)
run.log_model(args.out / "model.pt", name="mlp", aliases=["best"])
print(f"Run {run.name} is at step {run.step}.", file=sys.stderr)
wandb.finish()
