"""Host memory that tensors are copied into, reused from save to save."""

import threading

import numpy as np
from numpy.typing import NDArray

from epochal._state import modules
from epochal.protocol import limits

Buffer = NDArray[np.uint8]

# A small state gets a second buffer, so that frequent saves overlap. A large one would double a large cost.
_SMALL_BYTES = 128 * limits.MIB


class Buffers:
    def __init__(self) -> None:
        self._returned = threading.Condition()
        self._taken = 0
        self._free: list[tuple[Buffer, bool]] = []

    def take(self, size: int, pinned: bool) -> tuple[Buffer, bool]:
        """Waits while all buffers are being written to disk."""
        with self._returned:
            self._returned.wait_for(lambda: self._taken < (2 if size <= _SMALL_BYTES else 1))
            self._free = [(buffer, pin) for buffer, pin in self._free if len(buffer) >= size and pin >= pinned]
            taken = self._free.pop() if self._free else (_allocate(size, pinned), pinned)
            self._taken += 1
            return taken

    def give_back(self, taken: tuple[Buffer, bool]) -> None:
        with self._returned:
            self._free.append(taken)
            self._taken -= 1
            self._returned.notify()

    def clear(self) -> None:
        self._free.clear()


def _allocate(size: int, pinned: bool) -> Buffer:
    if not pinned:
        return np.empty(size, np.uint8)
    torch = modules.loaded_torch()
    buffer: Buffer = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True).numpy()
    return buffer
