"""A training script that knows only MLflow."""

import mlflow
from PIL import Image

with mlflow.start_run(tags={"dataset": "digits"}):
    mlflow.log_params({"lr": 0.01, "layers": 2, "optimizer": "sgd"})
    weight = 0.0
    for step in range(20):
        weight -= 0.1 * 2 * (weight - 3)
        mlflow.log_metric("train/loss", (weight - 3) ** 2, step=step)
    mlflow.log_image(Image.new("RGB", (64, 64), "teal"), "plots/sample.png")
    mlflow.log_dict({"weight": weight}, "model.json")
