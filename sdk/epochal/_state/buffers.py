"""Host memory that tensors are copied into, reused from save to save."""

import threading

import numpy as np
from numpy.typing import NDArray

from epochal._state import modules

Buffer = NDArray[np.uint8]
_MOST = 2


class Buffers:
    def __init__(self) -> None:
        self._available = threading.Semaphore(_MOST)
        self._free: list[tuple[Buffer, bool]] = []

    def take(self, size: int, pinned: bool) -> tuple[Buffer, bool]:
        """Waits while all buffers are being written to disk."""
        self._available.acquire()
        if self._free:
            buffer, is_pinned = self._free.pop()
            if len(buffer) >= size and is_pinned >= pinned:
                return buffer, is_pinned
            del buffer
        try:
            if pinned:
                torch = modules.loaded_torch()
                return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True).numpy(), True
            return np.empty(size, np.uint8), False
        except BaseException:
            self._available.release()
            raise

    def give_back(self, taken: tuple[Buffer, bool]) -> None:
        self._free.append(taken)
        self._available.release()

    def clear(self) -> None:
        self._free.clear()
