"""Which part of a DTensor this rank holds, and which tensors DDP keeps equal on several ranks."""

import functools
import gc
import hashlib
import importlib
import math
import sys
import weakref
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from epochal._state import boxes, modules
from epochal._state.boxes import Box

_COLUMNS = 1021
"""One sum would miss values that change places. No row of a layer is a multiple of this prime."""

_wrappers: weakref.WeakKeyDictionary[Any, list[weakref.ref[Any]]] = weakref.WeakKeyDictionary()


class Shard(NamedTuple):
    group: str
    """It is the same on the ranks that hold one tensor between them."""
    box: Box | None
    """None on a rank outside the group."""


def is_in_use() -> bool:
    return "torch.distributed.tensor" in sys.modules


def is_dtensor(value: object) -> bool:
    kind = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", None)
    return kind is not None and isinstance(value, kind)


def torch_ranks() -> tuple[int, int]:
    """This process's rank in torch's default group, and the group's size."""
    dist = getattr(modules.loaded_torch(), "distributed", None)
    return (
        (dist.get_rank(), dist.get_world_size()) if dist and dist.is_available() and dist.is_initialized() else (0, 1)
    )


def local(tensor: Any) -> Any:
    if not is_dtensor(tensor):
        return tensor
    held = tensor._local_tensor
    return (held.wait() if type(held).__name__ == "AsyncCollectiveTensor" else held).detach()


def shard_of(tensor: Any) -> Shard:
    """Raises ValueError for a layout in which a shard is not one box."""
    mesh = tensor.device_mesh
    shard = _shard(tensor.shape, mesh, tuple(tensor.placements), tuple(mesh.get_coordinate() or ()))
    held = tensor._local_tensor
    if shard.box is not None and (held.numel() or boxes.count(shard.box)) and held.shape != boxes.shape_of(shard.box):
        raise ValueError(f"has a shard of {tuple(held.shape)}, where its placements give {boxes.shape_of(shard.box)}")
    return shard


@functools.lru_cache(maxsize=4096)
def _shard(shape: Any, mesh: Any, placements: tuple[Any, ...], coordinate: tuple[int, ...]) -> Shard:
    for index, placement in enumerate(placements):
        # FSDP over tensor parallelism strides by just as much as the later shardings take back.
        dimension = getattr(placement, "dim", None)
        later = [
            mesh.size(i) for i, other in enumerate(placements) if i > index and getattr(other, "dim", -1) == dimension
        ]
        is_known = dimension is not None or placement.is_replicate() or placement.is_partial()
        if not is_known or getattr(placement, "split_factor", 1) not in (1, math.prod(later)):
            raise ValueError(f"has the placements {placements}, whose shards are not blocks. Redistribute it")
    group = _group_name(mesh.device_type, mesh.mesh.flatten().tolist())
    if not coordinate:
        return Shard(group, None)
    utilities = importlib.import_module("torch.distributed.tensor._utils")
    sizes, starts = utilities.compute_local_shape_and_global_offset(shape, mesh, placements)
    return Shard(group, tuple((int(start), int(start + size)) for start, size in zip(starts, sizes, strict=True)))


def _group_name(kind: str, ranks: Iterable[int]) -> str:
    return f"{kind}:{hashlib.sha256(str(sorted(ranks)).encode()).hexdigest()[:12]}"


def device_type(group: str) -> str:
    return group.partition(":")[0]


def reduced(tensor: Any) -> Any:
    """Adds up what is `Partial`, with the other ranks of its mesh."""
    if not any(placement.is_partial() for placement in tensor.placements):
        return tensor
    whole = sys.modules["torch.distributed.tensor"].Replicate()
    return tensor.detach().redistribute(placements=[whole if one.is_partial() else one for one in tensor.placements])


def spread(tensor: Any) -> None:
    """Each rank has loaded the whole value of what is `Partial`. Only one may count it in a sum or a product."""
    for placement, place in zip(tensor.placements, tensor.device_mesh.get_coordinate() or (), strict=False):
        if place and placement.is_partial() and placement.reduce_op in ("sum", "product"):
            local(tensor).fill_(placement.reduce_op == "product")


def empty_beside(parameter: Any, shape: Sequence[int], dtype: Any) -> Any:
    """A DTensor that is sharded as the parameter is, in the dimensions where it is as long."""
    if tuple(shape) == parameter.shape:
        return modules.loaded_torch().empty_like(parameter.detach(), dtype=dtype)
    dtensors = sys.modules["torch.distributed.tensor"]
    placements = [
        one if hasattr(one, "dim") and shape[one.dim] == parameter.shape[one.dim] else dtensors.Replicate()
        for one in parameter.placements
    ]
    return dtensors.empty(tuple(shape), dtype=dtype, device_mesh=parameter.device_mesh, placements=placements)


def replicated(module: Any) -> dict[int, str]:
    """The group of each parameter that a DDP wrapper keeps equal, by the parameter's id."""
    if torch_ranks()[1] == 1:
        return {}
    torch = modules.loaded_torch()
    if module not in _wrappers:
        # Scripts pass `ddp.module` as often as `ddp`, and a module does not know what wraps it.
        ddp = torch.nn.parallel.DistributedDataParallel
        is_sharded = any(map(is_dtensor, module.parameters()))
        found = [] if is_sharded else gc.get_referrers(ddp, *ddp.__subclasses__())
        _wrappers[module] = [weakref.ref(one) for one in found if issubclass(type(one), ddp)]
    groups: dict[int, str] = {}
    for wrapper in (reference() for reference in _wrappers[module]):
        if group := getattr(wrapper, "process_group", None):
            name = _group_name("ddp", torch.distributed.get_process_group_ranks(group))
            groups |= dict.fromkeys(map(id, getattr(wrapper, "_module_parameters", ())), name)
    return groups


def replica_name(tensor: Any) -> str | None:
    """It is the same on the ranks that should hold the same shard of a DTensor. None if no other rank should."""
    mesh, coordinate = tensor.device_mesh, tensor.device_mesh.get_coordinate() or ()
    places = [
        None if one.is_replicate() and mesh.size(index) > 1 else place
        for index, (one, place) in enumerate(zip(tensor.placements, coordinate, strict=False))
    ]
    return str(places) if None in places else None


def checksums(tensors: Sequence[Any]) -> list[int]:
    """Of each tensor's bits, in one pass where the tensor is. They show whether replicas are still equal."""
    torch = modules.loaded_torch()
    sums = []
    for tensor in tensors:
        flat = tensor.as_strided((tensor.numel(),), (1,)) if _is_dense(tensor) else tensor.reshape(-1)
        width = math.gcd(8, flat.nbytes, flat.storage_offset() * flat.itemsize)
        words = flat.view({8: torch.int64, 4: torch.int32, 2: torch.int16, 1: torch.uint8}[width])
        rows, rest = words.split([len(words) - len(words) % _COLUMNS, len(words) % _COLUMNS])
        sums.append(torch.cat([rows.view(-1, _COLUMNS).sum(0, dtype=words.dtype), rest]))
    return [zlib.crc32(one.cpu().numpy()) for one in sums]


def sample(tensor: Any) -> list[float]:
    """A few values of its middle row."""
    row = tensor[tuple(size // 2 for size in tensor.shape[:-1])]
    values: list[float] = row[:32].real.float().nan_to_num().tolist()
    return values


def _is_dense(tensor: Any) -> bool:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return bool(tensor.numel() == last + 1)
