"""Trains a multilayer perceptron to classify images, and tests the checkpoint with the best validation accuracy."""

import time
from typing import Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field, PositiveInt
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn
from torch.nn import functional

import epochal
from epochal_worker.training import Batch, Device, Minibatches, RecipeConfig, evaluate, load_best, pick_device

POLICY = {"last": 1, "best": [{"metric": "val/accuracy", "mode": "max"}]}


class Config(RecipeConfig):
    """The settings of `classify`."""

    dataset: Literal["digits"] = "digits"
    """The images to learn: scikit-learn's 8x8 handwritten digits."""
    epochs: PositiveInt = 25
    """Passes over the training set."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """Seeds the first weights, the order of batches and dropout, but not the split of the data."""
    lr: float = Field(default=1e-3, gt=0)
    """Adam's learning rate."""
    batch_size: PositiveInt = 64
    """Examples in each step."""
    hidden: list[PositiveInt] = Field(default=[256, 256])
    """The width of each hidden layer. With none, the model is linear."""
    weight_decay: float = Field(default=0.0, ge=0)
    """Decoupled weight decay, as in AdamW."""
    dropout: float = Field(default=0.0, ge=0, lt=1)
    """The share of each hidden layer's units that a training step leaves out."""
    device: Device = "auto"
    """Where to train. `auto` is CUDA if the job has a GPU."""


class Dataset(NamedTuple):
    """Each split has float32 `inputs`, a row of `features` for each example, and int64 `labels`."""

    train: Batch
    val: Batch
    test: Batch
    features: int
    classes: int


def load_dataset(name: str, device: torch.device | str = "cpu") -> Dataset:
    """A stratified 60/20/20 split, the same for every run, standardised by the training set's overall statistics."""
    if name != "digits":
        raise epochal.UsageError(f"There is no data set {name!r}. Use 'digits'.")
    inputs, labels = load_digits(return_X_y=True)
    rest, test = train_test_split(np.arange(len(labels)), test_size=0.2, stratify=labels, random_state=0)
    train, val = train_test_split(rest, test_size=0.25, stratify=labels[rest], random_state=0)
    inputs = (inputs - inputs[train].mean()) / inputs[train].std()

    def split(rows: np.ndarray) -> Batch:
        return {
            "inputs": torch.tensor(inputs[rows], dtype=torch.float32, device=device),
            "labels": torch.tensor(labels[rows], dtype=torch.int64, device=device),
        }

    return Dataset(split(train), split(val), split(test), features=inputs.shape[1], classes=int(labels.max()) + 1)


def build_model(config: Config, features: int, classes: int) -> nn.Sequential:
    # Dropout is there even at zero, so that the weights have the same names whatever its rate.
    layers: list[nn.Module] = []
    for width in config.hidden:
        layers += [nn.Linear(features, width), nn.ReLU(), nn.Dropout(config.dropout)]
        features = width
    return nn.Sequential(*layers, nn.Linear(features, classes))


def measure(model: nn.Module, batch: Batch) -> dict[str, torch.Tensor]:
    logits = model(batch["inputs"])
    correct = logits.argmax(dim=1) == batch["labels"]
    return {"loss": functional.cross_entropy(logits, batch["labels"]), "accuracy": correct.double().mean()}


def train(config: Config) -> None:
    device = pick_device(config.device)
    data = load_dataset(config.dataset, device)
    torch.manual_seed(config.seed)
    model = build_model(config, data.features, data.classes).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=config.lr, weight_decay=config.weight_decay, fused=True)
    batches = Minibatches(data.train, config.batch_size, epochs=config.epochs, seed=config.seed)
    state = {"model": model, "optimizer": optimizer, "batches": batches}

    with epochal.init(config=config.model_dump(), policy=POLICY) as run:
        if run.restore(state):
            print(f"Resuming after step {batches.step}.", flush=True)

        since_time, since_step = time.perf_counter(), batches.step
        for batch in batches:
            step = batches.step
            loss = functional.cross_entropy(model(batch["inputs"]), batch["labels"])
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            run.log({"train/loss": loss}, step=step)

            if batches.epoch_ended:
                last_loss = loss.item()  # Waits for the GPU, so that the clock counts finished steps.
                speed = (step - since_step) / (time.perf_counter() - since_time)
                val = evaluate(model, data.val, measure)
                run.log({"train/steps_per_second": speed, "val": val}, step=step)
                print(
                    f"epoch {batches.epoch}/{config.epochs}  train/loss {last_loss:.4f}"
                    f"  val/loss {val['loss']:.4f}  val/accuracy {val['accuracy']:.4f}",
                    flush=True,
                )

            # Save after logging: a resumed run keeps what was logged before its checkpoint, and redoes the rest.
            stopping = run.should_stop
            if batches.epoch_ended or stopping:
                run.save(state, step=step)
                since_time, since_step = time.perf_counter(), step
            if stopping:
                print(f"Stopped after step {step}.", flush=True)
                return

        tested_step = load_best(run, {"model": model}, final_step=batches.step)
        if tested_step is not None:
            accuracy = evaluate(model, data.test, measure)["accuracy"]
            run.log({"test/accuracy": accuracy}, step=tested_step)
            print(f"test/accuracy {accuracy:.4f} with the weights of step {tested_step}", flush=True)
