"""Moves shards between ranks through torch's default process group, so that each rank has runs of a file to write."""

from collections.abc import Mapping
from typing import Any

from epochal._errors import CheckpointError
from epochal._state import boxes, buffers, modules
from epochal._state.schedule import Key, Round

_ALIGNMENT = 8


def trade(one: Round, tensors: Mapping[Key, Any], buffer: buffers.Buffer, world: int, device: Any) -> None:
    """Every rank calls it for every round. Between two ranks, the pieces go in the order of the plan's table."""
    torch = modules.loaded_torch()
    outgoing, incoming = [0] * world, [0] * world
    for send in one.sends:
        outgoing[send.rank] += _padded(send.size)
    for receive in one.receives:
        for rank, box in receive.pieces:
            incoming[rank] += _padded(boxes.count(box) * tensors[receive.key].itemsize)
    sent, received = (torch.empty(sum(sizes), dtype=torch.uint8, device=device) for sizes in (outgoing, incoming))

    rest = list(sent.split(outgoing))
    for send in one.sends:
        piece = tensors[send.key][send.piece]
        _take(rest, send.rank, piece.shape, piece.dtype).copy_(piece)
    try:
        torch.distributed.all_to_all_single(received, sent, incoming, outgoing)
    except RuntimeError as error:
        raise CheckpointError(f"Cannot save: the ranks could not trade their shards. {error}") from error

    rest = list(received.split(incoming))
    for receive in one.receives:
        run = torch.empty(boxes.shape_of(receive.box), dtype=tensors[receive.key].dtype, device=device)
        for rank, box in receive.pieces:
            run[boxes.within(box, receive.box)].copy_(_take(rest, rank, torch.Size(boxes.shape_of(box)), run.dtype))
        buffers.copy(run, 0, list(buffer.pieces(receive.position, run.nbytes)))


def _padded(size: int) -> int:
    return size + -size % _ALIGNMENT


def _take(rest: list[Any], rank: int, shape: Any, dtype: Any) -> Any:
    size = shape.numel() * dtype.itemsize
    taken, rest[rank] = rest[rank][:size], rest[rank][_padded(size) :]
    return taken.view(dtype).view(shape)
