"""Host memory that a snapshot is copied into."""

import ctypes
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from epochal import _cuda
from epochal._cuda import Memory
from epochal._state import modules
from epochal.protocol import limits

# A small state gets a second buffer, so that frequent saves overlap. A large one would double a large cost.
_SMALL_BYTES = 128 * limits.MIB
_CHUNK_BYTES = 256 * limits.MIB
"""torch rounds each request for pinned memory up to a power of two, so 17 GiB in one piece would take 32."""


class Buffer:
    """With a `gpu`, it is pinned, as far as the host allows. Copies into the rest are only slower."""

    def __init__(self, size: int, gpu: Any) -> None:
        self.size, self.is_for_gpu = size, gpu is not None
        self._chunks: list[Memory] = []
        while size and gpu is not None and (chunk := _cuda.pin(min(size, _CHUNK_BYTES), gpu)) is not None:
            self._chunks.append(chunk)
            size -= len(chunk)
        self._chunks.append(np.empty(size, np.uint8))

    def pieces(self, start: int, size: int) -> Iterator[Memory]:
        for chunk in self._chunks:
            if len(piece := chunk[start : start + size]):
                yield piece
            start, size = max(0, start - len(chunk)), size - len(piece)


class Buffers:
    """Host memory that tensors are copied into, reused from save to save."""

    def __init__(self) -> None:
        self._returned = threading.Condition()
        self._taken = 0
        self._free: list[Buffer] = []

    def take(self, size: int, gpu: Any) -> Buffer:
        """Waits while all buffers are being written to disk."""
        with self._returned:
            self._returned.wait_for(lambda: self._taken < (2 if size <= _SMALL_BYTES else 1))
            self._free = [free for free in self._free if free.size >= size and (free.is_for_gpu or gpu is None)]
            taken = self._free.pop() if self._free else Buffer(size, gpu)
            self._taken += 1
            return taken

    def give_back(self, taken: Buffer) -> None:
        with self._returned:
            self._free.append(taken)
            self._taken -= 1
            self._returned.notify()


def memory_of(tensor: Any) -> memoryview | None:
    """A tensor's or an array's own bytes, if they are on the host and in a file's order."""
    if isinstance(tensor, np.ndarray):
        return np.asarray(tensor).reshape(-1).view(np.uint8).data if tensor.flags.c_contiguous else None
    torch = modules.loaded_torch()
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.is_cpu and tensor.is_contiguous()
    if not is_plain or tensor.is_conj() or tensor.is_neg() or not tensor.data_ptr():
        return None
    # `numpy()` would forbid resizing the storage from then on, which FSDP does.
    raw: Any = (ctypes.c_ubyte * tensor.nbytes).from_address(tensor.data_ptr())
    raw.owner = tensor
    return memoryview(raw).cast("B")


def copy(tensor: Any, first: int, targets: list[Memory]) -> None:
    """Fills the targets with the tensor's elements from `first` on. From a GPU, the copy is only begun."""
    if (memory := memory_of(tensor)) is not None:
        start = first * tensor.itemsize
        for target in targets:
            np.copyto(target, np.frombuffer(memory[start : (start := start + len(target))], np.uint8))
        return
    flat = None if len(targets[0]) == tensor.nbytes else tensor.reshape(-1)
    for target in targets:
        source = tensor if flat is None else flat[first : (first := first + len(target) // tensor.itemsize)]
        if isinstance(source, np.ndarray):
            np.copyto(target.view(source.dtype).reshape(source.shape), source)
        else:
            host = modules.loaded_torch().from_numpy(target).view(source.dtype).view(source.shape)
            host.copy_(source, non_blocking=source.is_cuda)
