"""A ConvLSTM watches a digit bounce about for four frames, and predicts the next four.

As a script:  python convlstm.py --id bounce    (run it again to go on)
As a job:     epochal submit epochs=30 -- python convlstm.py
"""

import argparse
import math

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn import functional

import epochal
from epochal_worker.training import Batch, Minibatches, Schedule, clip_gradients, evaluate, make_optimizer

SIZE, DIGIT = 16, 8
SEEN, AHEAD = 4, 4


def animate(batch: Batch, generator: np.random.Generator) -> Batch:
    """A clip for each digit, in which it moves one pixel a frame along both axes and bounces off the edges."""
    room = SIZE - DIGIT
    clips = torch.zeros(len(batch["digits"]), SEEN + AHEAD, 1, SIZE, SIZE)
    for clip, digit in zip(clips, batch["digits"], strict=True):
        phase = generator.integers(2 * room, size=2)
        for time, frame in enumerate(clip):
            top, left = abs((phase + time) % (2 * room) - room)
            frame[0, top : top + DIGIT, left : left + DIGIT] = digit
    return {"seen": clips[:, :SEEN], "future": clips[:, SEEN:]}


class ConvLSTM(nn.Module):
    """Predicts where each pixel comes from among its nine neighbours, which blurs far less than drawing it afresh."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        # The state has one place for each patch of 2 by 2 pixels.
        self.gates = nn.Conv2d(4 + channels, 4 * channels, 3, padding=1)
        self.norm = nn.GroupNorm(4, 4 * channels)
        self.motion = nn.Conv2d(channels, 4 * 9, 3, padding=1)

    def forward(self, seen: Tensor) -> Tensor:
        frames = list(seen.unbind(dim=1))
        hidden = cell = seen.new_zeros(len(seen), self.motion.in_channels, SIZE // 2, SIZE // 2)
        for time in range(SEEN + AHEAD - 1):
            inputs = torch.cat([functional.pixel_unshuffle(frames[time], 2), hidden], dim=1)
            keep, write, show, content = self.norm(self.gates(inputs)).chunk(4, dim=1)
            cell = keep.sigmoid() * cell + write.sigmoid() * content.tanh()
            hidden = show.sigmoid() * cell.tanh()
            if time >= SEEN - 1:
                weights = functional.pixel_shuffle(self.motion(hidden), 2).softmax(dim=1)
                neighbours = functional.unfold(frames[time], 3, padding=1).view_as(weights)
                frames.append((weights * neighbours).sum(dim=1, keepdim=True))
        return torch.stack(frames[SEEN:], dim=1)


def measure(model: nn.Module, batch: Batch) -> dict[str, Tensor]:
    errors = model(batch["seen"]) - batch["future"]
    return {"mae": errors.abs().mean(), "mse": errors.square().mean()}


@torch.no_grad()
def film_strips(model: nn.Module, clips: Batch, count: int = 3) -> Tensor:
    """Two rows for each clip: what happened, and under its second half what the model predicted."""
    seen, future = clips["seen"][:count], clips["future"][:count]
    truth = torch.cat([seen, future], dim=1)
    guess = torch.cat([torch.full_like(seen, 0.25), model(seen)], dim=1)
    frames = functional.pad(torch.stack([truth, guess], dim=1).flatten(0, 1), (1, 1, 1, 1), value=0.25)
    sheet = torch.cat([torch.cat(list(row), dim=2) for row in frames], dim=1)
    return sheet.repeat_interleave(4, dim=1).repeat_interleave(4, dim=2)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--id", help="the run to start or to go on with")
    parser.add_argument("--channels", type=int, default=32)
    parser.add_argument("--lr", type=float, default=0.01)
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--digits", type=int, default=800, help="how many to train on, up to 1,697")
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    # A policy ranks by one metric, so the sum is logged as one.
    policy = {"last": 1, "best": [{"metric": "val/mae_plus_mse", "mode": "min"}]}
    with epochal.init(project="examples", id=args.id, resume="allow", config=args, policy=policy) as run:
        digits = torch.tensor(load_digits().images / 16, dtype=torch.float32)
        val = animate({"digits": digits[:100]}, np.random.default_rng(0))
        train = {"digits": digits[100:][: args.digits]}
        batches = Minibatches(train, args.batch_size, epochs=args.epochs, seed=args.seed, preprocess=animate)

        torch.manual_seed(args.seed)
        model = ConvLSTM(args.channels)
        optimizer = make_optimizer(model, "adam", lr=args.lr)
        updates = args.epochs * math.ceil(len(train["digits"]) / args.batch_size)
        scheduler = Schedule("linear", length=updates).attach(optimizer)

        state = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "batches": batches}
        run.restore(state)
        for batch in batches:
            loss = functional.mse_loss(model(batch["seen"]), batch["future"])
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            clip_gradients(model.parameters(), global_norm=1)
            optimizer.step()
            scheduler.step()
            run.log({"train/loss": loss}, step=batches.step)

            metrics = {}
            if batches.epoch_ended:
                scores = evaluate(model, val, measure)
                scores["psnr"] = -10 * math.log10(scores["mse"])
                run.log({"epoch": scores}, step=batches.epoch)
                run.log_image("epoch/frames", film_strips(model, val), step=batches.epoch, caption="Truth over guess")
                # Those count epochs. A checkpoint's score has to be at the checkpoint's own step.
                metrics["val/mae_plus_mse"] = scores["mae"] + scores["mse"]
                print(f"epoch {batches.epoch}", *(f"{name} {value:.4f}" for name, value in scores.items()), sep="  ")

            stopping = run.should_stop
            if metrics or stopping:
                run.save(state, step=batches.step, metrics=metrics)
            if stopping:
                break


if __name__ == "__main__":
    main()
