"""A loop of its own that uses one folder again and again, for DCP or for DeepSpeed."""

import torch
import torch.distributed.checkpoint as dcp
from faults import RUN, SETTINGS, strike
from hosts import import_deepspeed, keep, spoil
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard

import epochal

torch.distributed.init_process_group("gloo")
rank, size = torch.distributed.get_rank(), torch.distributed.get_world_size()
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 7), torch.nn.Tanh(), torch.nn.Linear(7, 3))
if not (stage := SETTINGS.get("zero")):
    fully_shard(model, mesh=torch.distributed.init_device_mesh("cpu", (size,)))
optimizer = torch.optim.AdamW(model.parameters(), 0.05)
if stage:
    deepspeed = import_deepspeed()
    config = {"train_micro_batch_size_per_gpu": 4, "zero_optimization": {"stage": stage, "reduce_bucket_size": 1000}}
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)


def state():
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))


with epochal.init(**RUN, resume="allow", policy={"last": 1}) as run:
    if restored := run.restore_files("ckpt"):
        if stage:
            engine.load_checkpoint("ckpt")
        else:
            dcp.load(loaded := state(), checkpoint_id="ckpt")
            set_state_dict(model, optimizer, model_state_dict=loaded["model"], optim_state_dict=loaded["optimizer"])
    for step in range(restored.step + 1 if restored else 1, SETTINGS.get("steps", 6) + 1):
        strike(step, run)
        batch = torch.randn(4, 4, generator=torch.Generator().manual_seed(10 * step + rank))
        if stage:
            engine.backward(engine(batch).square().mean())
            engine.step()
        else:
            model(batch).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        spoil(step, engine.optimizer.fp32_partitioned_groups_flat if stage == 3 else model.parameters())
        if stage:
            engine.save_checkpoint("ckpt")
        elif step % 2:
            dcp.save(state(), checkpoint_id="ckpt")
        else:
            dcp.async_save(state(), checkpoint_id="ckpt").result()
        run.save_files("ckpt", step)
        run.flush()
    if stage:
        with deepspeed.zero.GatheredParameters(list(model.parameters())):
            keep(model.state_dict())
    else:
        keep(model.state_dict())
torch.distributed.destroy_process_group()
