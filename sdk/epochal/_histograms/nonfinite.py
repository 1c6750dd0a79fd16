"""Looks at every backward pass for gradients that are not finite, as cheaply as the device allows."""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from epochal import _cuda
from epochal._state import modules, shards
from epochal.protocol.bins import UNCOUNTED, Bins

SENTINEL_VALUES = 4096


def _stored(gradient: Any) -> Any:
    return gradient._values() if gradient.is_sparse else shards.local(gradient)


def looks_finite(gradient: Any) -> bool:
    """On a CPU, reading all gradients would cost too much. NaN flows back, so an early layer stands for all."""
    values = _stored(gradient)
    if values.numel() > SENTINEL_VALUES:
        values = values.reshape(-1)[:SENTINEL_VALUES]
    return math.isfinite(values.sum()) or bool(values.isfinite().all())


class Check(NamedTuple):
    names: list[str]
    peaks: Any
    """Each gradient's largest magnitude, on the device."""
    worst: _cuda.DeviceValue | float


def check(parameters: Mapping[str, Any]) -> Check | None:
    """On a GPU all gradients are read, by a few kernels that nobody waits for."""
    torch = modules.loaded_torch()
    found = {name: _stored(gradient) for name, one in parameters.items() if (gradient := one.grad) is not None}
    if not (found := {name: values for name, values in found.items() if values.numel()}):
        return None
    alike: dict[object, list[str]] = {}  # With mixed types or devices, torch would take a kernel for each tensor.
    for name, values in found.items():
        alike.setdefault((values.device, values.dtype), []).append(name)
    with torch.no_grad():
        norms = [norm for some in alike.values() for norm in torch._foreach_norm([found[n] for n in some], math.inf)]
        # A copy to the host that nobody waits for could be read before it arrives.
        device = next((norm.device for norm in norms if not norm.is_cpu), norms[0].device)
        peaks = torch.stack([norm if norm.device == device else norm.to(device, non_blocking=True) for norm in norms])
        names = [name for some in alike.values() for name in some]
        return Check(names, peaks, _cuda.fetch(peaks.max()) if peaks.is_cuda else float(peaks.max()))


class Checks:
    """Those whose results are on their way."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[int, Check]] = deque()

    def add(self, update: int, one: Check) -> None:
        self._waiting.append((update, one))

    def failed(self, wait: bool) -> Iterator[tuple[int, dict[str, Bins]]]:
        """Each update that had such gradients, with a mark for each. Their values are gone by now."""
        if wait and self._waiting:
            _cuda.await_values()
        while self._waiting and not getattr(self._waiting[0][1].worst, "is_awaited", False):
            update, one = self._waiting.popleft()
            if not math.isfinite(one.worst):
                peaks = zip(one.names, one.peaks.tolist(), strict=True)
                yield update, {name: _mark(peak) for name, peak in peaks if not math.isfinite(peak)}

    def clear(self) -> None:
        self._waiting.clear()


def _mark(peak: float) -> Bins:
    return Bins(nan=UNCOUNTED) if math.isnan(peak) else Bins(posinf=UNCOUNTED)
