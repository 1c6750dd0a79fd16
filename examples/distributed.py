"""The loop of resumable.py with DistributedDataParallel: one run, which resumes exactly and stops on all ranks at once.

As a script:  torchrun --standalone --nproc-per-node 2 distributed.py --id fit    (run it again to go on)
As a job:     epochal submit --gpus 2 -- torchrun --standalone --nproc-per-node 2 distributed.py
"""

import argparse
import os

import torch
from torch import distributed, nn

import epochal


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--id", help="the run to start or to go on with")
    parser.add_argument("--lr", type=float, default=0.01)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--batches", type=int, default=50, help="in each epoch")
    args = parser.parse_args()
    if "LOCAL_RANK" not in os.environ:
        parser.error("start this with: torchrun --standalone --nproc-per-node 2 distributed.py")

    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")

    # Every rank makes every call below. Only rank 0 records, so there is no `if rank == 0`.
    policy = {"last": 2, "best": [{"metric": "val/loss", "mode": "min", "keep": 2}]}
    with epochal.init(
        project="examples", id=args.id, resume="allow", config=args, policy=policy, save_every="10m"
    ) as run:
        torch.manual_seed(distributed.get_rank())  # Each rank draws its own batches. DDP copies rank 0's weights.
        network = nn.Sequential(nn.Linear(1, 64), nn.Tanh(), nn.Dropout(0.05), nn.Linear(64, 1)).to(device)
        model = nn.parallel.DistributedDataParallel(network)
        optimizer = torch.optim.Adam(model.parameters(), lr=args.lr)
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs * args.batches)
        held_out = torch.linspace(-3, 3, 200, device=device).unsqueeze(1)

        state = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
        restored = run.restore(state)
        for step in range(restored.step + 1 if restored else 1, args.epochs * args.batches + 1):
            inputs = torch.rand(64, 1, device=device) * 6 - 3
            network.train()
            loss = nn.functional.mse_loss(model(inputs), inputs.sin())
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            scheduler.step()
            mean_loss = loss.detach() / distributed.get_world_size()
            distributed.all_reduce(mean_loss)
            run.log({"train/loss": mean_loss}, step=step)

            metrics = {}
            if step % args.batches == 0:
                with torch.no_grad():
                    metrics["val/loss"] = nn.functional.mse_loss(network.eval()(held_out), held_out.sin())

            if run.should_save or metrics:  # Both flags are the same on all ranks, whichever of them was told.
                run.save(state, step=step, metrics=metrics, interim=not metrics)
            if run.should_stop:
                break
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
