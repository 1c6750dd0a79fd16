"""Trains an MLP or a CNN to classify images, and tests the checkpoint with the best validation accuracy."""

import math
import time
import zlib
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator
from torch import nn
from torch.nn import functional
from typing_extensions import Self

import epochal
from epochal_worker import training
from epochal_worker.training.datasets import load_dataset

POLICY = {"last": 1, "best": [{"metric": "val/accuracy", "mode": "max"}]}
SEVERAL_NODES = True


class Config(training.RecipeConfig):
    """The settings of `classify`."""

    dataset: str = Field(default="digits", min_length=1)
    """`digits`, or the absolute path on the worker of an `.npz`, a folder of IDX files or one of images by class."""
    epochs: PositiveInt = 25
    """Passes over the training set."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """Seeds the first weights, the order of batches and dropout, but not the split of the data."""
    batch_size: PositiveInt = 64
    """Examples in each step, over all GPUs."""
    image_size: PositiveInt = 32
    """The side of the square that the images of a folder are scaled and cropped to."""

    model: Literal["mlp", "cnn"] = "mlp"
    """A multilayer perceptron, or the same behind convolutions."""
    channels: list[PositiveInt] = Field(default=[16, 32], min_length=1)
    """The channels of each of the CNN's convolutions. Each halves the image."""
    hidden: list[PositiveInt] = Field(default=[256, 256])
    """The width of each fully connected hidden layer. With none, the MLP is linear."""
    dropout: float = Field(default=0.0, ge=0, lt=1)
    """The share of each hidden layer's units that a training step leaves out."""
    binary: bool = False
    """BinaryConnect: compute with the signs of the weights."""

    optimizer: training.OptimizerName = "adamw"
    """The optimizer."""
    lr: float = Field(default=1e-3, gt=0)
    """The learning rate, before the schedule."""
    weight_decay: NonNegativeFloat = 0.0
    """Decoupled for `adamw`, and an L2 penalty for the others."""
    momentum: float = Field(default=0.0, ge=0, lt=1)
    """The momentum of `sgd` or `rmsprop`."""
    nesterov: bool = False
    """Whether the momentum of `sgd` is Nesterov's."""

    schedule: training.DecayName = "constant"
    """How the learning rate falls."""
    warmup_steps: NonNegativeInt = 0
    """Steps in which the learning rate first rises to `lr`."""
    decay_epochs: PositiveInt | None = None
    """The epochs in which the rate falls to zero, or by `decay_rate`. By default, all after the warm-up."""
    decay_rate: float = Field(default=0.1, gt=0, le=1)
    """The factor of the `exponential` and `staircase` schedules."""
    decay_power: NonNegativeFloat = 0.5
    """The power of the `polynomial` schedule."""

    clip_value: NonNegativeFloat = 0.0
    """Bounds each element of the gradients. 0 is off."""
    clip_norm: NonNegativeFloat = 0.0
    """Bounds the norm of each gradient. 0 is off."""
    clip_global_norm: NonNegativeFloat = 0.0
    """Bounds the norm of all gradients together. 0 is off."""

    patience: PositiveInt | None = None
    """Stops after this many epochs in a row without a better validation accuracy. By default, never."""
    min_change: NonNegativeFloat = 0.0
    """The gain in accuracy that `patience` still does not count as better."""
    top_k: PositiveInt = 5
    """Also measures how often the right class is among this many best guesses."""

    save_every: training.Interval = "10m"
    """After this long without a checkpoint, it saves one to resume from."""
    device: training.DeviceName = "auto"
    """Where to train. `auto` is CUDA if the job has a GPU."""
    precision: training.PrecisionName = "auto"
    """Of the training passes; weights stay float32. `auto` is bfloat16 on a GPU that has it."""

    @model_validator(mode="after")
    def _suits_the_optimizer(self) -> Self:
        if self.momentum and self.optimizer not in ("sgd", "rmsprop"):
            raise ValueError(f"{self.optimizer} takes no momentum. Leave it out, or set optimizer=sgd.")
        if self.nesterov and not (self.optimizer == "sgd" and self.momentum):
            raise ValueError("nesterov needs optimizer=sgd and a momentum, such as 0.9.")
        if self.weight_decay and self.optimizer == "deepmind_rmsprop":
            raise ValueError("deepmind_rmsprop takes no weight_decay. Leave it out, or choose another optimizer.")
        return self


def build_model(config: Config, shape: Sequence[int], classes: int) -> nn.Sequential:
    """A network that takes images of `shape` (channels, height, width), each flattened into a row."""
    linear, convolution = (training.BinaryLinear, training.BinaryConv2d) if config.binary else (nn.Linear, nn.Conv2d)
    depth, height, width = shape
    layers: list[nn.Module] = []
    if config.model == "cnn":
        if min(height, width) < 2 ** len(config.channels):
            raise epochal.UsageError(
                f"Images of {height}x{width} cannot be halved by {len(config.channels)} convolutions."
                " List fewer channels, use larger images, or set model=mlp."
            )
        layers.append(nn.Unflatten(1, (depth, height, width)))
        for channels in config.channels:
            layers += [convolution(depth, channels, 3, padding=1, bias=False), nn.BatchNorm2d(channels)]
            layers += [nn.MaxPool2d(2), nn.ReLU()]
            depth, height, width = channels, height // 2, width // 2
        layers.append(nn.Flatten())
    features = depth * height * width
    for units in config.hidden:
        # Dropout is there even at zero, so that the weights have the same names whatever its rate.
        layers += [linear(features, units), nn.ReLU(), nn.Dropout(config.dropout)]
        features = units
    return nn.Sequential(*layers, linear(features, classes))


def build_optimizer(config: Config, model: nn.Module) -> torch.optim.Optimizer:
    chosen = {"weight_decay": config.weight_decay, "momentum": config.momentum, "nesterov": config.nesterov}
    settings: dict[str, Any] = {name: value for name, value in chosen.items() if value}
    if config.optimizer in ("adam", "adamw"):
        settings["fused"] = True
    return training.keep_settings(training.make_optimizer(model, config.optimizer, lr=config.lr, **settings))


def measure(model: nn.Module, batch: training.Batch, top_k: int) -> dict[str, torch.Tensor]:
    logits, labels = model(batch["inputs"]), batch["labels"]
    correct = logits.argmax(dim=1) == labels
    measures = {"loss": functional.cross_entropy(logits, labels), "accuracy": correct.double().mean()}
    if 1 < top_k < logits.shape[1]:
        among = (logits.topk(top_k).indices == labels[:, None]).any(dim=1)
        measures[f"top{top_k}_accuracy"] = among.double().mean()
    return measures


def train(config: Config) -> None:
    with training.init_ranks(config.device) as ranks:
        train_rank(config, ranks)


def train_rank(config: Config, ranks: training.Ranks) -> None:
    device = ranks.device
    data = load_dataset(config.dataset, device, image_size=config.image_size)
    sizes = [len(split["labels"]) for split in (data.train, data.val, data.test)]
    print(f"{data.classes} classes, images of {data.shape}, split {' / '.join(map(str, sizes))}", flush=True)
    # Each host reads its own copy, and every rank must cut the same batches from it.
    labels = [zlib.crc32(split["labels"].cpu().numpy().tobytes()) for split in (data.train, data.val, data.test)]
    ranks.require_same((data.shape, data.class_names, labels), f"The data set {config.dataset}")

    torch.manual_seed(config.seed)
    model = build_model(config, data.shape, data.classes).to(device)
    if ranks.rank:
        torch.manual_seed((config.seed + ranks.rank * 0x9E3779B9) % 2**32)  # Its own dropout, and not the next seed's.
    parallel = ranks.wrap(model)
    optimizer = build_optimizer(config, model)
    steps_in_epoch, warmup = math.ceil(sizes[0] / config.batch_size), config.warmup_steps
    rest = max(1, config.epochs * steps_in_epoch - warmup)
    length = config.decay_epochs * steps_in_epoch if config.decay_epochs else rest
    schedule = training.Schedule(config.schedule, length, config.decay_power, config.decay_rate, warmup=warmup)
    batches = training.Minibatches(data.train, config.batch_size, epochs=config.epochs, seed=config.seed)
    stopper = training.EarlyStopping(config.patience or config.epochs + 1, "max", config.min_change)
    guard = training.NonFiniteGuard(model, "fail")
    mixed = training.uses_bfloat16(config.precision, device)
    score = partial(ranks.evaluate, model, measure=partial(measure, top_k=config.top_k), batch_size=config.batch_size)
    state = {"model": model, "optimizer": optimizer, "batches": batches, "early_stopping": stopper}
    state["dataset"] = data.describe()

    with epochal.init(config=config.model_dump(), policy=POLICY, save_every=config.save_every) as run:
        if run.restore(state):
            print(f"Resuming after step {batches.step}.", flush=True)
        if state["dataset"] != data.describe():
            print("Warning: the data set has changed since the checkpoint. Scores may not be comparable.", flush=True)
            state["dataset"] = data.describe()

        since_time, since_step = time.perf_counter(), batches.step
        for batch in () if stopper.exhausted else batches:
            step = batches.step
            lr = config.lr * schedule(step - 1)
            for group in optimizer.param_groups:
                group["lr"] = lr
            rows, weight = ranks.share(batch)
            with torch.autocast(device.type, torch.bfloat16, enabled=mixed):
                logits = parallel(rows["inputs"])
            own_loss = functional.cross_entropy(logits.float(), rows["labels"]) * weight
            loss = ranks.mean(own_loss)
            run.log({"train/loss": loss, "train/lr": lr}, step=step)

            optimizer.zero_grad()
            torch.autograd.backward(own_loss)
            # Before clipping, which would hide an infinity or spread it. DDP has given every rank the same gradients.
            guard.allows_step()
            norm = training.clip_gradients(
                model.parameters(), value=config.clip_value, norm=config.clip_norm, global_norm=config.clip_global_norm
            )
            optimizer.step()
            if config.binary:
                training.clamp_binary_weights(model)
            run.log({"train/gradient_norm": norm}, step=step)

            if batches.epoch_ended:
                last_loss = loss.item()  # Waits for the GPU, so that the clock counts finished steps.
                speed = (step - since_step) / (time.perf_counter() - since_time)
                val = score(data.val)
                stopper.update(val["accuracy"])
                run.log({"train/steps_per_second": speed, "val": val}, step=step)
                print(
                    f"epoch {batches.epoch}/{config.epochs}  train/loss {last_loss:.4f}"
                    f"  val/loss {val['loss']:.4f}  val/accuracy {val['accuracy']:.4f}",
                    flush=True,
                )

            # Save after logging: a resumed run keeps what was logged before its checkpoint, and redoes the rest.
            due, stopping = run.should_save, run.should_stop
            if batches.epoch_ended or due or stopping:
                run.save(state, step=step, interim=not (batches.epoch_ended or stopping))
                since_time, since_step = time.perf_counter(), step
            if stopping:
                print(f"Stopped after step {step}.", flush=True)
                return
            if stopper.exhausted:
                print(f"Stopping early: val/accuracy has not improved in {stopper.waited} epochs.", flush=True)
                break

        tested_step = training.load_best(run, {"model": model}, final_step=batches.step)
        if tested_step is not None:
            test = score(data.test)
            run.log({"test": test}, step=tested_step)
            print(f"test/accuracy {test['accuracy']:.4f} with the weights of step {tested_step}", flush=True)
