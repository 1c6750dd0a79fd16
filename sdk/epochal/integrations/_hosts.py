"""Completes a folder of which each host has only its own ranks' files."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

_PIECE_BYTES = 64 * 2**20


def complete(folder: Path, wanted: Callable[[str], bool], since: float, is_writer: bool, device: torch.device) -> None:
    """Call it on every rank. One rank of each host is its writer.

    A file comes from the lowest rank that has written it `since` then, or else from the lowest that has one.
    """
    paths = (path for path in folder.rglob("*") if path.is_file()) if is_writer else ()
    found = {path.relative_to(folder).as_posix(): path.stat() for path in paths}
    own = {name: (stat.st_size, stat.st_mtime) for name, stat in found.items() if wanted(name)}
    listings: list[Any] = [None] * torch.distributed.get_world_size()
    offer = {name: (stamp[1] < since, stamp) for name, stamp in own.items()} if is_writer else None
    torch.distributed.all_gather_object(listings, offer)
    hosts = {rank: listing for rank, listing in enumerate(listings) if listing is not None}
    for name in sorted(set().union(*hosts.values())):
        _, source, stamp = min((files[name][0], rank, files[name][1]) for rank, files in hosts.items() if name in files)
        if any(name not in files or files[name][1] != stamp for files in hosts.values()):
            _broadcast(folder / name, stamp[0], source, is_writer and own.get(name) != stamp, device)
    torch.distributed.all_gather_object(listings, None)  # Nobody reads before its host's writer is done.


def _broadcast(path: Path, size: int, source: int, receives: bool, device: torch.device) -> None:
    sends = torch.distributed.get_rank() == source
    # Some of the hosts may share a disk, and so write the same file.
    partial = path.with_name(f".{path.name}.{torch.distributed.get_rank()}")
    with ExitStack() as stack:
        if receives:
            path.parent.mkdir(parents=True, exist_ok=True)
        if sends or receives:
            file: Any = stack.enter_context(path.open("rb") if sends else partial.open("wb"))
        for start in range(0, size, _PIECE_BYTES):
            piece = torch.empty(min(_PIECE_BYTES, size - start), dtype=torch.uint8)
            if sends:
                file.readinto(piece.numpy())
            torch.distributed.broadcast(piece := piece.to(device), source)
            if receives:
                file.write(piece.cpu().numpy())
    if receives:
        partial.replace(path)


def is_one(world_size: int) -> bool:
    return world_size == 1 or os.environ.get("LOCAL_WORLD_SIZE") == str(world_size)
