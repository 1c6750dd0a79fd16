"""Low-rank adapters teach a frozen classifier to read mirrored digits. Checkpoints hold only what trains.

As a script:  python adapters.py --id mirror    (run it again to go on)
As a job:     epochal submit rank=8 -- python adapters.py
"""

import argparse

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn import functional

import epochal
from epochal_worker.training import Batch, Minibatches, evaluate, make_optimizer


class Adapted(nn.Module):
    """A linear layer plus a low-rank correction, which starts at zero."""

    def __init__(self, base: nn.Linear, rank: int) -> None:
        super().__init__()
        self.base = base
        self.down = nn.Linear(base.in_features, rank, bias=False)
        self.up = nn.Linear(rank, base.out_features, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.base(inputs) + self.up(self.down(inputs))
        return outputs


def digits(mirrored: bool) -> tuple[Batch, Batch]:
    """Four fifths for training, and one for validation."""
    found = load_digits()
    images, labels = torch.tensor(found.images / 16, dtype=torch.float32), torch.tensor(found.target)
    data = {"inputs": (images.flip(2) if mirrored else images).flatten(1), "labels": labels}
    held_out = torch.arange(len(labels)) % 5 == 0
    return {k: v[~held_out] for k, v in data.items()}, {k: v[held_out] for k, v in data.items()}


def measure(model: nn.Module, batch: Batch) -> dict[str, Tensor]:
    logits = model(batch["inputs"])
    correct = logits.argmax(dim=1) == batch["labels"]
    return {"loss": functional.cross_entropy(logits, batch["labels"]), "accuracy": correct.float().mean()}


def learn(model: nn.Module, optimizer: torch.optim.Optimizer, batch: Batch) -> Tensor:
    loss = measure(model, batch)["loss"]
    optimizer.zero_grad()
    torch.autograd.backward(loss)
    optimizer.step()
    return loss


def pretrained() -> nn.Sequential:
    """Stands in for loading published weights. No checkpoint has them, so they must be the same at every start."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10))
    optimizer = make_optimizer(model, "adam", lr=0.003)
    for batch in Minibatches(digits(mirrored=False)[0], 64, epochs=5, seed=0):
        learn(model, optimizer, batch)
    return model


def with_adapters(model: nn.Sequential, rank: int) -> nn.Sequential:
    model.requires_grad_(False)
    return nn.Sequential(*(Adapted(layer, rank) if isinstance(layer, nn.Linear) else layer for layer in model))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--id", help="the run to start or to go on with")
    parser.add_argument("--rank", type=int, default=4)
    parser.add_argument("--lr", type=float, default=0.01)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    policy = {"last": 1, "best": [{"metric": "val/accuracy", "mode": "max"}]}
    with epochal.init(project="examples", id=args.id, resume="allow", config=args, policy=policy) as run:
        base = pretrained()
        torch.manual_seed(args.seed)
        model = with_adapters(base, args.rank)
        optimizer = make_optimizer(model, "adam", lr=args.lr)
        train, val = digits(mirrored=True)
        batches = Minibatches(train, 64, epochs=args.epochs, seed=args.seed)

        state = {"adapters": epochal.trainable(model), "optimizer": optimizer, "batches": batches}
        if not run.restore(state):
            run.log({"val": evaluate(model, val, measure)}, step=0)

        for batch in batches:
            run.log({"train/loss": learn(model, optimizer, batch)}, step=batches.step)
            if batches.epoch_ended:
                scores = evaluate(model, val, measure)
                run.log({"val": scores}, step=batches.step)
                print(f"epoch {batches.epoch}  val/accuracy {scores['accuracy']:.3f}")

            stopping = run.should_stop
            if batches.epoch_ended or stopping:
                run.save(state, step=batches.step)
            if stopping:
                break


if __name__ == "__main__":
    main()
