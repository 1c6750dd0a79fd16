"""The `system/` series: what the host and the script's process use."""

import shutil
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from epochal._notices import Notices
from epochal.protocol import SYSTEM_PREFIX
from epochal.protocol.nodes import Gpu


def sample(
    log: Callable[[dict[str, float]], None],
    seconds: float,
    folder: Path,
    notices: Notices,
    stopped: threading.Event,
    find_gpus: Callable[[], list[Gpu]] | None = None,
    memory: Callable[[], int] = lambda: psutil.Process().memory_info().rss,
) -> None:
    """Give it a thread of its own, because NVML can stall for seconds on a busy card."""
    gpus: list[Gpu] | None = None

    def cards() -> dict[str, float]:
        from epochal import _gpus

        nonlocal gpus
        gpus = (find_gpus or _gpus.of_this_process)() if gpus is None else gpus
        return {f"gpu{gpu.index}/{name}": value for gpu in gpus or () for name, value in _gpus.readings(gpu).items()}

    def host() -> dict[str, float]:
        values = {"cpu_percent": psutil.cpu_percent(), "memory_percent": psutil.virtual_memory().percent}
        with suppress(psutil.Error):
            values["process_memory_bytes"] = memory()
        with suppress(OSError):
            values["disk_free_bytes"] = shutil.disk_usage(folder).free
        return values

    with suppress(Exception):  # `host` reports it.
        psutil.cpu_percent()  # Each reading covers the time since this thread's last.
    pause = min(2, seconds)
    while not stopped.wait(pause):
        values: dict[str, float] = {}
        for what, read in (("the host", host), ("the GPUs", cards)):
            try:
                values |= read()
            except Exception as error:
                notices.warn(f"Could not read {what} for the system/ series: {error!r}", f"system {what}")
        if values and not stopped.is_set():
            log({SYSTEM_PREFIX + name: value for name, value in values.items()})
        pause = min(seconds, 1e6)
