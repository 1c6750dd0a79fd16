"""A plain PyTorch loop that can be killed at any moment, and still ends as if it never was.

As a script:  python resumable.py --id fit    (run it again to go on)
As a job:     epochal submit -- python resumable.py
"""

import argparse

import torch
from torch import nn

import epochal


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--id", help="the run to start or to go on with")
    parser.add_argument("--lr", type=float, default=0.01)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--batches", type=int, default=50, help="in each epoch")
    args = parser.parse_args()

    policy = {"last": 2, "best": [{"metric": "val/loss", "mode": "min", "keep": 2}]}
    with epochal.init(
        project="examples", id=args.id, resume="allow", config=args, policy=policy, save_every="10m"
    ) as run:
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(1, 64), nn.Tanh(), nn.Dropout(0.05), nn.Linear(64, 1))
        optimizer = torch.optim.Adam(model.parameters(), lr=args.lr)
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs * args.batches)
        held_out = torch.linspace(-3, 3, 200).unsqueeze(1)

        state = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
        restored = run.restore(state)
        for step in range(restored.step + 1 if restored else 1, args.epochs * args.batches + 1):
            inputs = torch.rand(64, 1) * 6 - 3
            loss = nn.functional.mse_loss(model.train()(inputs), inputs.sin())
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            scheduler.step()
            run.log({"train/loss": loss}, step=step)
            run.log({"lr": scheduler.get_last_lr()[0]})

            metrics = {}
            if step % args.batches == 0:
                with torch.no_grad():
                    errors = model.eval()(held_out) - held_out.sin()
                metrics["val/loss"] = errors.square().mean()
                run.log({"epoch/worst_error": errors.abs().max()}, step=step // args.batches)

            # Save after logging the step, so that a resume neither repeats nor skips any of it.
            # `should_save` is also true for Ctrl-C or a cancel, and that save then ends the script.
            if run.should_save or metrics:
                run.save(state, step=step, metrics=metrics, interim=not metrics)


if __name__ == "__main__":
    main()
