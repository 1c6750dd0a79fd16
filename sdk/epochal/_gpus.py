"""The host's GPUs, as NVML reports them. A host without the driver has none."""

import os
from collections.abc import Callable, Collection
from contextlib import suppress

import pynvml

from epochal._errors import UsageError
from epochal.protocol.jobs import Gpu


def discover(devices: str | None) -> list[Gpu]:
    """Those named in `devices`, or else those that `CUDA_VISIBLE_DEVICES` allows, or else all."""
    found = _all()
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES") if devices is None else devices
    if chosen is None:
        return found
    gpus: list[Gpu] = []
    for word in filter(None, map(str.strip, chosen.split(","))):
        gpu = next((g for g in found if word == str(g.index) or (word[:4] == "GPU-" and g.uuid.startswith(word))), None)
        if gpu and gpu not in gpus:
            gpus.append(gpu)
        elif gpu is None and devices is not None:
            has = ", ".join(str(g.index) for g in found) or "none"
            raise UsageError(f"--devices names the GPU {word!r}, but this host's GPUs are: {has}.")
    return gpus


def _all() -> list[Gpu]:
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError:
        return []
    gpus = []
    for index in range(count):
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            uuid, name = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
        except pynvml.NVMLError:
            continue  # It has fallen off the bus, or a cgroup hides it.
        try:
            memory = pynvml.nvmlDeviceGetMemoryInfo(handle).total
        except pynvml.NVMLError:
            memory = 0  # It shares the host's.
        gpus.append(Gpu(index=index, uuid=uuid, name=name, memory=memory))
    return gpus


def occupied(gpus: Collection[Gpu]) -> list[int]:
    """The indexes of those on which some process is computing."""
    busy = []
    for gpu in gpus:
        try:
            if pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(gpu.index)):
                busy.append(gpu.index)
        except pynvml.NVMLError:
            continue
    return busy


def readings(gpu: Gpu) -> dict[str, float]:
    """Those that the card offers."""
    probes: dict[str, Callable[[object], float]] = {
        "percent": lambda handle: pynvml.nvmlDeviceGetUtilizationRates(handle).gpu,
        "memory_bytes": lambda handle: pynvml.nvmlDeviceGetMemoryInfo(handle).used,
        "power_watts": lambda handle: pynvml.nvmlDeviceGetPowerUsage(handle) / 1000,
    }
    found = {}
    for name, probe in probes.items():
        with suppress(pynvml.NVMLError):
            found[name] = float(probe(pynvml.nvmlDeviceGetHandleByIndex(gpu.index)))
    return found
