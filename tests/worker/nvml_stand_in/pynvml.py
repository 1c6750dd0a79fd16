"""A host with three GPUs. Another process holds GPU N while the folder NVML_FOLDER has a file `busy-N`."""

import os
from pathlib import Path
from types import SimpleNamespace


class NVMLError(Exception):
    pass


def fail(*_):
    raise NVMLError


def nvmlInit():
    pass


def nvmlDeviceGetCount():
    return 3


def nvmlDeviceGetHandleByIndex(index):
    return SimpleNamespace(index=index)


def nvmlDeviceGetUUID(handle):
    return f"GPU-{handle.index}-ab"


def nvmlDeviceGetName(handle):
    return "Card"


def nvmlDeviceGetMemoryInfo(handle):
    return SimpleNamespace(total=2**34, used=2**30 * (handle.index + 1))


def nvmlDeviceGetUtilizationRates(handle):
    return SimpleNamespace(gpu=10 * handle.index)


def nvmlDeviceGetPowerUsage(handle):
    """In milliwatts. The last card has no sensor."""
    return fail() if handle.index == 2 else 70_500


def nvmlDeviceGetComputeRunningProcesses(handle):
    return [SimpleNamespace(pid=1)] if Path(os.environ["NVML_FOLDER"], f"busy-{handle.index}").exists() else []
