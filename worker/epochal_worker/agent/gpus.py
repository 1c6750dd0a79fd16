"""Which of a worker's GPUs a job gets. Pure."""

import math
from collections.abc import Collection, Sequence

from epochal.protocol.jobs import Holding, WorkerBeat, is_slice, share_left
from epochal.protocol.nodes import Gpu


def shares_left(holding: Sequence[Holding]) -> dict[int, float]:
    """By index, of each GPU that has a job."""
    indexes = {index for held in holding for index in held.gpus}
    return {index: share_left(sum(held.share for held in holding if index in held.gpus)) for index in indexes}


def unassigned(gpus: Sequence[Gpu], holding: Sequence[Holding]) -> list[Gpu]:
    return [gpu for gpu in gpus if not any(gpu.index in held.gpus for held in holding)]


def most_for_one_job(gpus: Sequence[Gpu], state: WorkerBeat) -> int:
    free = [gpu for gpu in unassigned(gpus, state.holding) if gpu.index not in state.occupied]
    return max(sum(not is_slice(gpu.uuid) for gpu in free), min(1, len(free)))


def choose(gpus: Sequence[Gpu], holding: Sequence[Holding], occupied: Collection[int], needed: float) -> list[Gpu]:
    """A share goes to the fullest GPU that it fits on, which keeps the others whole."""
    left = shares_left(holding)
    if needed and (shared := [gpu for gpu in gpus if needed <= left.get(gpu.index, 0)]):
        return [min(shared, key=lambda gpu: left[gpu.index])]
    fitting = [gpu for gpu in unassigned(gpus, holding) if needed <= 1 or not is_slice(gpu.uuid)]
    return sorted(fitting, key=lambda gpu: gpu.index in occupied)[: math.ceil(needed)]
