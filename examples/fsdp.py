"""A small transformer under FSDP2, which learns to sort. It resumes on any number of ranks, with no shared folder.

As a script:  torchrun --standalone --nproc-per-node 4 fsdp.py --id sorter    (run it again to go on)
In 2 x 2:     torchrun --standalone --nproc-per-node 4 fsdp.py --id sorter --tensor-parallel 2
As a job:     epochal submit --nodes 2 --gpus 2 -- torchrun --nproc-per-node 2 fsdp.py
"""

import argparse
import os

import torch
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import epochal

DIGITS, LENGTH, HEAD_WIDTH = 10, 8, 16


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key, self.value, self.out = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        normed = self.attention_norm(x)
        query, key, value = (
            layer(normed).unflatten(2, (-1, HEAD_WIDTH)).transpose(1, 2) for layer in (self.query, self.key, self.value)
        )
        x = x + self.out(nn.functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))
        return torch.add(x, self.down(nn.functional.gelu(self.up(self.mlp_norm(x)))))


class Sorter(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.digits, self.places = nn.Embedding(DIGITS, width), nn.Embedding(LENGTH, width)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(depth)))
        self.head = nn.Linear(width, DIGITS)

    def forward(self, digits: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(self.blocks(self.digits(digits) + self.places.weight).flatten(0, 1))
        return logits


def shard(model: Sorter, device: torch.device, tensor_parallel: int) -> None:
    shape = (distributed.get_world_size() // tensor_parallel, tensor_parallel)
    mesh = init_device_mesh(device.type, shape, mesh_dim_names=("data", "tensor"))
    for block in model.blocks:
        if tensor_parallel > 1:
            parallelize_module(
                block, mesh["tensor"], {name: ColwiseParallel() for name in ("query", "key", "value", "up")}
            )
            parallelize_module(block, mesh["tensor"], {name: RowwiseParallel() for name in ("out", "down")})
        fully_shard(block, mesh=mesh["data"])
    fully_shard(model, mesh=mesh["data"])


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--id", help="the run to start or to go on with")
    parser.add_argument("--lr", type=float, default=0.003)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--save-every", type=int, default=50)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--depth", type=int, default=2)
    parser.add_argument("--tensor-parallel", type=int, default=1, help="how many ranks share each layer's work")
    args = parser.parse_args()
    if "LOCAL_RANK" not in os.environ:
        parser.error("start this with: torchrun --standalone --nproc-per-node 4 fsdp.py")

    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")

    with epochal.init(project="examples", id=args.id, resume="allow", config=args, policy={"last": 2}) as run:
        torch.manual_seed(0)
        model = Sorter(args.width, args.depth)
        shard(model, device, args.tensor_parallel)
        # With tensor parallelism the parameters lie on two meshes, which one `foreach` step cannot mix.
        optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr, foreach=False)

        state = {"model": model, "optimizer": optimizer}  # Each rank saves and restores its own shards.
        restored = run.restore(state)
        for step in range(restored.step + 1 if restored else 1, args.steps + 1):
            # The batch follows from the step, so it is the same for the ranks that share a layer, in any layout.
            batch = torch.randint(DIGITS, (96, LENGTH), generator=torch.Generator().manual_seed(step))
            shares = batch.tensor_split(distributed.get_world_size() // args.tensor_parallel)
            digits = shares[distributed.get_rank() // args.tensor_parallel].to(device)
            loss = nn.functional.cross_entropy(model(digits), digits.sort().values.flatten())
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            run.log({"train/loss": loss}, step=step)

            if run.should_save or step % args.save_every == 0 or step == args.steps:
                run.save(state, step=step)
            if run.should_stop:
                break
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
