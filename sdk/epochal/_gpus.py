"""The host's GPUs, as NVML reports them. A host without the driver has none.

A GPU's index is the one that `nvidia-smi` shows. A GPU that MIG has split is replaced by its slices, whose indexes
follow those of all the GPUs. Only a UUID names a device for sure: CUDA numbers them in another order, and all numbers
shift when one fails.
"""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pynvml

from epochal import _cuda
from epochal._errors import UsageError
from epochal.protocol import limits
from epochal.protocol.nodes import Gpu

_IDLE_BYTES = limits.GIB
_IDLE_PERCENT = 20
"""Processes that stay under both, as a desktop's do, leave a GPU free."""


def discover(devices: str | None) -> list[Gpu]:
    """The GPUs named in `devices`, or else those that `CUDA_VISIBLE_DEVICES` allows, or else all."""
    found = list(_all())
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES") if devices is None else devices
    if chosen is None:
        return [gpu for gpu, _ in found]
    gpus: list[Gpu] = []
    for word in filter(None, map(str.strip, chosen.split(","))):
        named = [gpu for gpu, card in found if _is_named(gpu, word) or _is_named(card, word)]
        if not named and devices is None:
            break  # As CUDA does.
        if not named:
            has = ", ".join(str(gpu.index) for gpu, _ in found) or "none"
            raise UsageError(f"--devices names the GPU {word!r}, but this host's GPUs are: {has}.")
        gpus += [gpu for gpu in named if gpu not in gpus]
    return gpus


def of_this_process() -> list[Gpu] | None:
    """The GPUs that this process's CUDA sees. If only CUDA can tell, this is None until CUDA has started."""
    everything = [gpu for gpu, _ in _all()]
    by_number = os.environ.get("CUDA_VISIBLE_DEVICES", "").strip()[:1].isdecimal()
    in_order = os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or len({gpu.name for gpu in everything}) < 2
    if in_order or not by_number:
        return discover(None)
    uuids = _cuda.visible_uuids()  # It puts the fastest first.
    return [gpu for gpu in everything if gpu.uuid in uuids] if uuids else None


def driver() -> tuple[str | None, str | None]:
    """The driver's version, and why it does not work. Both are None on a host that has no driver."""
    try:
        pynvml.nvmlInit()
        return pynvml.nvmlSystemGetDriverVersion(), None
    except pynvml.NVMLError as error:
        is_absent = error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND and not Path("/proc/driver/nvidia").exists()
        return None, None if is_absent else str(error)


def _is_named(gpu: Gpu, word: str) -> bool:
    return word == str(gpu.index) or (word[:4] in ("GPU-", "MIG-") and gpu.uuid.startswith(word))


def _all() -> Iterator[tuple[Gpu, Gpu]]:
    """Each device, with the card that it is or is a slice of."""
    try:
        pynvml.nvmlInit()
        count = next_slice = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError:
        return
    for index in range(count):
        with suppress(pynvml.NVMLError):  # It has fallen off the bus, or a cgroup hides it.
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            card = _describe(handle, index)
            if not _ask(lambda h: pynvml.nvmlDeviceGetMigMode(h)[0], handle):
                yield card, card
                continue
            for number in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
                with suppress(pynvml.NVMLError):  # There is none in this place.
                    yield _describe(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, number), next_slice), card
                    next_slice += 1


def _describe(handle: object, index: int) -> Gpu:
    memory = _ask(lambda h: pynvml.nvmlDeviceGetMemoryInfo(h).total, handle)  # Some share the host's.
    uuid, name = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
    return Gpu(index=index, uuid=uuid, name=name, memory=memory or 0)


def _ask(question: Callable[[Any], Any], handle: object) -> Any:
    """None if the device does not tell."""
    with suppress(pynvml.NVMLError):
        return question(handle)


def occupied(gpus: Collection[Gpu]) -> list[int]:
    """The indexes of those on which some process is computing."""
    return [gpu.index for gpu in gpus if _ask(_is_occupied, gpu)]


def is_exclusive(gpu: Gpu) -> bool:
    """Whether it admits only one process."""
    mode = _ask(lambda uuid: pynvml.nvmlDeviceGetComputeMode(pynvml.nvmlDeviceGetHandleByUUID(uuid)), gpu.uuid)
    return bool(mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS)


def _is_occupied(gpu: Gpu) -> bool:
    handle = pynvml.nvmlDeviceGetHandleByUUID(gpu.uuid)
    sizes = [process.usedGpuMemory for process in pynvml.nvmlDeviceGetComputeRunningProcesses(handle)]
    if not sizes:
        return False
    now = readings(gpu)
    used = now.get("memory_bytes", _IDLE_BYTES) if None in sizes else sum(sizes)
    return bool(is_exclusive(gpu) or used >= _IDLE_BYTES or now.get("percent", 0) >= _IDLE_PERCENT)


def readings(gpu: Gpu) -> dict[str, float]:
    """The readings that the device offers, by name."""
    questions: dict[str, Callable[[object], float]] = {
        "percent": lambda handle: pynvml.nvmlDeviceGetUtilizationRates(handle).gpu,
        "memory_bytes": lambda handle: pynvml.nvmlDeviceGetMemoryInfo(handle).used,
        "power_watts": lambda handle: pynvml.nvmlDeviceGetPowerUsage(handle) / 1000,
    }
    if (handle := _ask(pynvml.nvmlDeviceGetHandleByUUID, gpu.uuid)) is None:
        return {}
    answers = {name: _ask(question, handle) for name, question in questions.items()}
    return {name: float(answer) for name, answer in answers.items() if answer is not None}
