"""The `system/` series: what the host and the script's process use."""

import shutil
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from epochal import _home
from epochal._threads import start_thread
from epochal.protocol import SYSTEM_PREFIX


def interval() -> float:
    return _home.number_from_environment("EPOCHAL_SYSTEM_SECONDS", 10)


class Sampler:
    """It has a thread of its own, because NVML can stall for seconds on a busy card."""

    def __init__(self, log: Callable[[dict[str, float]], None], seconds: float) -> None:
        self._log = log
        self._seconds = seconds
        self._folder = Path.cwd()
        self._stopped = threading.Event()
        if seconds:
            start_thread("system", self._work)

    def stop(self) -> None:
        self._stopped.set()

    def _work(self) -> None:
        psutil.cpu_percent()  # Each reading covers the time since this thread's last.
        if self._stopped.wait(min(2, self._seconds)):
            return
        from epochal import _gpus

        gpus = _gpus.discover(None)
        while True:
            values = self._host()
            for gpu in gpus:
                values |= {f"gpu{gpu.index}/{name}": value for name, value in _gpus.readings(gpu).items()}
            if not self._stopped.is_set():
                self._log({SYSTEM_PREFIX + name: value for name, value in values.items()})
            if self._stopped.wait(self._seconds):
                return

    def _host(self) -> dict[str, float]:
        values = {"cpu_percent": psutil.cpu_percent(), "memory_percent": psutil.virtual_memory().percent}
        with suppress(psutil.Error):
            values["process_memory_bytes"] = psutil.Process().memory_info().rss
        with suppress(OSError):
            values["disk_free_bytes"] = shutil.disk_usage(self._folder).free
        return values
