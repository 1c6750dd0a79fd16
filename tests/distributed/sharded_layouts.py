"""Run on 4 ranks. What each layout saves must be one process's state, and must load into the next layout."""

import copy
import json
import os
from collections import OrderedDict
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import epochal
from epochal._state import describing, loading, planning, snapshot
from tests.release.records import RECORDS, STORED
from tests.release.stored import archive, training

dist.init_process_group("gloo")
rank = dist.get_rank()
line = dist.init_device_mesh("cpu", (4,))
grid = dist.init_device_mesh("cpu", (2, 2), mesh_dim_names=("outer", "inner"))
run = epochal.init(id=os.environ["RUN"], policy={"last": 100})
steps = iter(range(1, 100))
describing.SHARED_BYTES = 64


def network(seed):
    """No size divides by 4, and the last bias leaves two ranks without a value."""
    torch.manual_seed(seed)
    layers = {"up": nn.Linear(7, 10), "down": nn.Linear(10, 7), "again": nn.Linear(7, 10), "head": nn.Linear(10, 2)}
    model = nn.Sequential(OrderedDict(layers, norm=nn.BatchNorm1d(3), wide=nn.Linear(101, 103)))
    model.norm.running_mean.normal_()
    return model


def tensor_parallel(model, mesh):
    return parallelize_module(model, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})


def stage(model, names):
    return nn.Sequential(OrderedDict((name, getattr(model, name)) for name in names))


def wrapped(model):
    model.up = checkpoint_wrapper(torch.compile(model.up, backend="eager"))
    return fully_shard(model, mesh=line)


def ddp(model):
    wrappers.append(nn.parallel.DistributedDataParallel(model))
    return model


wrappers = []
LAYOUTS = {
    "fsdp": lambda model: fully_shard(model, mesh=line),
    "fsdp and tp": lambda model: fully_shard(tensor_parallel(model, grid["inner"]), mesh=grid["outer"]),
    "hsdp": lambda model: fully_shard(model, mesh=grid),
    "4 stages": lambda model: stage(model, [["head"], ["up", "norm"], ["down"], ["again", "wide"]][rank]),
    "2 sharded stages": lambda model: fully_shard(
        stage(model, [["up", "down", "wide"], ["again", "head", "norm"]][rank // 2]), mesh=grid["inner"]
    ),
    "tp": lambda model: tensor_parallel(model, line),
    "wrapped": wrapped,
    "tp on a sub-mesh": lambda model: tensor_parallel(model, grid["inner"]),
    "ddp": ddp,
}


def build(layout, seed=1):
    model = layout(network(seed))
    groups = [[p for p in model.parameters() if p.dim() == dimensions] for dimensions in (2, 1)]
    optimizer = torch.optim.AdamW([{"params": groups[0]}, {"params": groups[1], "weight_decay": 0}], lr=0)
    return {"model": model, "optimizer": optimizer}


def take_step(state):
    for parameter in state["model"].parameters():
        parameter.grad = torch.ones_like(parameter)
    state["optimizer"].step()
    state["optimizer"].zero_grad()


def trained(layout):
    """Its moments follow from its weights, to the bit, however it is sharded."""
    take_step(state := build(layout, 0))
    for parameter, moments in state["optimizer"].state.items():
        moments["exp_avg"].copy_(parameter.detach() * 2)
        moments["exp_avg_sq"].copy_(parameter.detach().abs())
    return state


def full(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def check(state):
    expected = network(0).state_dict()
    for name, tensor in state["model"].state_dict().items():
        same(full(tensor), expected[name.replace("_orig_mod.", "")])
    for parameter in state["model"].parameters():
        moments = state["optimizer"].state[parameter]
        assert getattr(moments["exp_avg"], "placements", None) == getattr(parameter, "placements", None)
        weights = full(parameter.detach())
        same(
            [full(moments[key]) for key in ("exp_avg", "exp_avg_sq", "step")],
            [weights * 2, weights.abs(), torch.ones(())],
        )
    assert [group["weight_decay"] for group in state["optimizer"].param_groups][:1] == [0.01]
    take_step(state)


def save(state):
    run.save(state, step := next(steps))
    return step


def download(checkpoint):
    return checkpoint.download(Path(f"{checkpoint.step}-{rank}"))


def every_layout():
    names = list(LAYOUTS)
    for name, following in zip(names, [*names[1:], names[0]], strict=True):
        print(name, "into", following, flush=True)
        step = save(trained(LAYOUTS[name]))
        checkpoint = run.load(state := build(LAYOUTS[following]), step)
        check(state)
        if rank == 0:
            same(load_file(download(checkpoint) / "model.safetensors"), dict(network(0).state_dict()))
            version = json.loads(Path(f"{step}-0/epochal.json").read_text())["version"]
            assert version == (2 if "stages" in name else 1)
            checkpoint.load(state := build(lambda model: model))
            check(state)


def tiny_shards_are_gathered():
    planning._FEW_BLOBS, before = 0, planning._FEW_BLOBS
    step = save(trained(LAYOUTS["fsdp and tp"]) | {"new": torch.zeros(1)})
    planning._FEW_BLOBS = before
    run.load(state := build(LAYOUTS["hsdp"]), step)
    check(state)


def state_dicts_by_name():
    def dicts(state):
        return dict(zip(("model", "optimizer"), get_state_dict(state["model"], state["optimizer"]), strict=True))

    step = save(dicts(trained(LAYOUTS["2 sharded stages"])))
    run.load(state := build(LAYOUTS["fsdp"]), step)
    check(state)
    run.load(loaded := dicts(state := build(LAYOUTS["2 sharded stages"])), step)
    set_state_dict(*state.values(), model_state_dict=loaded["model"], optim_state_dict=loaded["optimizer"])
    check(state)


class Trainer:
    def __init__(self, model, optimizer):
        self.model, self.optimizer = model, optimizer

    def state_dict(self):
        return {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state):
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])


def unsharded_and_by_position():
    """As release 0.1.0 saved it, into an object that hides its optimizer."""
    step = save({"trainer": Trainer(**trained(lambda model: model))} if rank == 0 else None)
    run.load({"trainer": Trainer(**(state := build(LAYOUTS["fsdp and tp"])))}, step)
    check(state)


def factored_moments_and_a_new_rate():
    def start(mesh, rate):
        model = fully_shard(nn.Linear(8, 12), mesh=mesh)
        return {"model": model, "optimizer": torch.optim.AdamW(model.parameters(), lr=rate)}

    epochal.OptimizerSettings(saved := start(line, 0.5))
    take_step(saved)
    factors = {"rows": torch.arange(12.0).view(12, 1), "columns": torch.arange(8.0).view(1, 8)}
    saved["optimizer"].state[saved["model"].weight] |= {
        name: distribute_tensor(one, line, [Shard(0) if name == "rows" else Replicate()])
        for name, one in factors.items()
    }
    save(saved)
    loaded = start(grid, 0.25)
    with torch.no_grad():
        loaded["model"](torch.ones(8))  # This leaves whole copies in place of the shards.
    run.restore(loaded)
    assert loaded["optimizer"].param_groups[0]["lr"] == 0.25
    moments = loaded["optimizer"].state[loaded["model"].weight]
    assert (moments["rows"].placements[1], moments["columns"].placements[1]) == (Shard(0), Replicate())
    same({name: full(moments[name]) for name in factors}, factors)
    saved["optimizer"].param_groups[0]["lr"] = 0.25
    for state in (saved, loaded):
        take_step(state)
    torch.testing.assert_close(full(loaded["model"].weight), full(saved["model"].weight))


def stages_keep_their_own_rates():
    def start(schedule):
        model = LAYOUTS["4 stages"](network(0))
        groups = [{"params": [one], "lr": 1 + rank + i} for i, one in enumerate(model.parameters())]
        optimizer = torch.optim.SGD(groups, momentum=0.9)
        return {"model": model, "optimizer": optimizer, "scheduler": schedule(optimizer)}

    def rates(state):
        take_step(state)
        state["scheduler"].step()
        return [group["lr"] for group in state["optimizer"].param_groups]

    for schedule in (
        lambda optimizer: torch.optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: 0.5**epoch),
        lambda optimizer: torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 5),
    ):
        epochal.OptimizerSettings(saved := start(schedule))
        rates(saved)
        step = save(saved)
        run.restore(resumed := start(schedule))
        run.load(loaded := start(schedule), step)
        assert rates(resumed) == rates(loaded) == rates(saved)


def what_release_0_1_0_stored():
    archive.unpack(RECORDS / "0.1.0" / STORED, Path(f"stored-{rank}"))
    folder = min(Path(f"stored-{rank}").glob("home/spool/laptop/*/checkpoints/*/files/epochal.json")).parent
    state = training.new_state()
    model = parallelize_module(state["model"], grid["inner"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
    fully_shard(model, mesh=grid["outer"])
    state["optimizer"] = torch.optim.Adam(model.parameters(), foreach=False)
    loading.load(state, loading.FolderSource(folder))
    same({name: full(one) for name, one in model.state_dict().items()}, load_file(folder / "model.safetensors"))
    moments = state["optimizer"].state_dict()["state"]
    found = {f"state.{key}.{name}": full(one) for key, own in moments.items() for name, one in own.items()}
    same(found, load_file(folder / "optimizer.safetensors"))
    take_step(state)


class Average:
    def __init__(self, model):
        self.shadow = [parameter.detach().clone() for parameter in model.parameters()]

    def state_dict(self):
        return {"shadow": self.shadow}

    def load_state_dict(self, state):
        self.shadow = state["shadow"]


def other_parts():
    def parts(seed, mesh):
        torch.manual_seed(seed)
        with torch.device("meta" if seed else "cpu"):
            model = nn.Sequential(nn.Embedding(9, 6), nn.Linear(6, 9))
        model[1].weight = model[0].weight
        fully_shard(model, mesh=mesh)
        if seed:
            with pytest.raises(epochal.CheckpointError, match=r"0\.weight is on the meta device"):
                run.load({"model": model}, step)
            model.to_empty(device="cpu")
        own = {"seen": epochal.per_rank(rank + seed), "recent": epochal.per_rank([torch.full((rank,), rank + seed)])}
        return {
            "model": model,
            "trained": epochal.trainable(model),
            "average": Average(model),
            "own": own,
            "sum": DTensor.from_local(torch.full((3,), rank + seed), line, [Partial()]),
            "large": distribute_tensor(torch.rand(3, 500, 401), grid, [Shard(2 - seed), [Shard(1), Replicate()][seed]]),
        }

    step = save(saved := parts(0, line))
    run.load(loaded := parts(1, grid), step)
    for old, new, shadow in zip(
        saved["model"].parameters(), loaded["model"].parameters(), loaded["average"].shadow, strict=True
    ):
        assert shadow.placements == new.placements
        same([full(new), full(shadow)], [full(old)] * 2)
    assert loaded["model"][1].weight is loaded["model"][0].weight
    assert (loaded["own"]["seen"].value, loaded["own"]["recent"].value[0].tolist()) == (rank, [rank] * rank)
    same([full(loaded["sum"]), full(loaded["large"])], [torch.full((3,), 6), full(saved["large"])])


def a_layer_after_an_evaluation():
    model = fully_shard(nn.Sequential(nn.Linear(4, 8)), mesh=line)
    before = full(model[0].weight).clone()
    step = save(state := {"layer": epochal.trainable(model[0])})
    model[0].weight.to_local().data.add_(1)
    with torch.no_grad():
        model(torch.ones(4))
    run.load(state, step)
    same([full(model.state_dict()["0.weight"])], [before])


def replicas_that_differ_are_not_mixed():
    described = [None] * 4
    dist.all_gather_object(described, describing.describe(state := trained(ddp), rank).structure)
    own = snapshot.capture(describing.describe(state, rank), planning.plan(described)[rank], snapshot.Buffers())
    dist.all_reduce(writers := torch.tensor(int(any(blob.size > 40_000 for blob in own.blobs))))
    assert writers > 1
    if rank:
        state["model"].wide.weight.data[7, 7] += 1
        state["optimizer"].state[state["model"].wide.weight]["exp_avg"][7, 7] += 1
    step = save(state)
    run.load(state := build(LAYOUTS["fsdp"]), step)
    check(state)


def replicas_that_drift_are_saved_as_the_first():
    def swap_rows(weight):
        weight.data[[0, 2]] = weight.data[[2, 0]]

    def nudge(weight):
        weight.to_local().data.mul_(1 + 1e-6)

    cases = [
        ("ddp", swap_rows, 1, ["wide"]),
        ("hsdp", nudge, 2, ["up", "down", "again", "wide"]),
        ("tp on a sub-mesh", nudge, 2, ["up", "down"]),
    ]
    for name, drift, first, layers in cases:
        state = trained(LAYOUTS[name])
        for layer in layers if rank >= first else ():
            drift(getattr(state["model"], layer).weight)
        step = save(state)
        run.load(state := build(LAYOUTS["fsdp"]), step)
        check(state)


def refusals():
    def narrow(model):
        model.head = nn.Linear(10, 3)
        return fully_shard(model, mesh=line)

    step = save(trained(LAYOUTS["fsdp"]))
    before = copy.deepcopy((state := build(narrow))["model"].state_dict())
    with pytest.raises(epochal.CheckpointError, match=r"model\.head\.weight has the shape \(3, 10\)"):
        run.load(state, step)
    same(
        *(
            [tensor.to_local() for tensor in one.values() if isinstance(tensor, DTensor)]
            for one in (state["model"].state_dict(), before)
        )
    )
    with pytest.raises(epochal.CheckpointError, match=r"has model\.again\.bias"):
        run.load({"model": stage(network(1), [["head"], ["up"], ["down"], ["norm", "wide"]][rank])}, step)
    sharded = LAYOUTS["fsdp"](network(0))
    with pytest.raises(epochal.CheckpointError, match=r"up\.weight is sharded, and the ranks hold 63 of its 70"):
        save({"model": sharded} if rank < 3 else {})
    with pytest.raises(epochal.CheckpointError, match=r"0\.weight is F32 \(1, 1\) on rank 0"):
        save({"model": nn.Sequential(nn.Linear(1, 1 + rank))})
    with pytest.raises(epochal.CheckpointError, match="differs between ranks 0 and 2"):
        save({"model": fully_shard(network(rank // 2), mesh=grid["inner"])})
    staged = trained(LAYOUTS["4 stages"])
    with pytest.raises(epochal.CheckpointError, match="which parameters the optimizer drives"):
        save(staged | {"optimizer": staged["optimizer"].state_dict()})


def nan_on_one_rank():
    state = trained(LAYOUTS["fsdp"])
    if rank == 2:
        state["model"].down.weight.to_local().data[0, 0] = torch.nan
    save(state)
    state = build(LAYOUTS["hsdp"])
    assert run.restore(state).step == healthy
    check(state)


every_layout()
tiny_shards_are_gathered()
state_dicts_by_name()
unsharded_and_by_position()
factored_moments_and_a_new_rate()
stages_keep_their_own_rates()
what_release_0_1_0_stored()
other_parts()
a_layer_after_an_evaluation()
replicas_that_differ_are_not_mixed()
replicas_that_drift_are_saved_as_the_first()
refusals()
healthy = save(trained(LAYOUTS["fsdp"]))
nan_on_one_rank()
run.finish()
dist.destroy_process_group()
