"""A run with one of everything, and its resume, for the real client."""

import sys
import wave
from pathlib import Path

import numpy as np
import wandb
from PIL import Image


def image(shade, **options):
    return wandb.Image(Image.new("L", (2, 2), shade), **options)


config = {"lr": 0.1, "model": {"depth": 2}, "api_key": "hunter2-0123456789"}
run = wandb.init(
    project="theirs", id="abc", name="first", tags=["a"], notes="Why", group="g", job_type="t", config=config
)
run.define_metric("val/*", step_metric="epoch")
run.define_metric("loss", summary="min")
run.define_metric("epoch", hidden=True)
run.config.update({"late": [1, 2]})
print("10%\r100%\nthe key is", config["api_key"])
print("a warning", file=sys.stderr)

with wave.open("a.wav", "wb") as sound:
    sound.setparams((1, 2, 8000, 0, "NONE", ""))
    sound.writeframes(bytes(16))
Image.new("L", (2, 2)).save("v.gif")
run.summary["loss"] = 99
run.log({"loss": 0.1 + 0.2, "nested": {"nan": float("nan"), "flag": True}, "phase": "train", "nothing": None})
run.log({"epoch": 1, "val/acc": 0.5, "histogram": wandb.Histogram(np_histogram=([1, 2], [0, 1, 3]))})
run.log(
    {"one": image(1, caption="c"), "many": [image(2, caption="x"), image(3)], "html": wandb.Html("<p>", inject=False)}
)
table = wandb.Table(columns=["n", "text", "image"], data=[[1, "=1+1", image(4)]])
run.log({"table": table, "video": wandb.Video("v.gif", format="gif"), "audio": wandb.Audio("a.wav")})
run.log({"loss": 2, "long": "x" * 70_000, "array": np.arange(40.0)})
run.summary.update({"best": {"acc": 0.9}, "gone": 1, "sample": image(5)})
del run.summary["gone"]
Path("linked.txt").write_text("outside")
run.save("linked.txt")
Path(run.dir, "scores.csv").write_text("step,score\n1,1\n")
artifact = wandb.Artifact("data", "dataset")
artifact.add_file("linked.txt")
run.log_artifact(artifact)
run.alert("Slow", "It is.", "WARN")
run.name = "renamed"
run.finish(exit_code=1)

run = wandb.init(project="theirs", id="abc", resume="allow")
print("again")
for step in range(600):
    run.log({"count": step})
run.finish()
