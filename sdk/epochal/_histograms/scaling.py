"""Undoes a `GradScaler`'s factor in gradients that are binned already."""

import inspect
import math

from epochal._state import modules
from epochal.protocol.bins import Bins, grid


def loss_scale() -> float | None:
    """That of the `GradScaler` which has called the optimizer, if one has. torch tells a hook nothing of it."""
    scaler, frame = modules.loaded_torch().amp.GradScaler, inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "step" and isinstance(caller := frame.f_locals.get("self"), scaler):
            return float(caller.get_scale()) if caller.is_enabled() else None
    return None


def divided(bins: Bins, scale: float) -> Bins:
    if not len(bins.counts) or not 0 < scale < math.inf:
        return bins
    low, high = bins.min / scale, bins.max / scale
    moved = bins._replace(min=low, max=high, mean=bins.mean / scale, norm=bins.norm / scale)
    mantissa, power = math.frexp(scale)
    if mantissa == 0.5 and grid(low, high, exponent := bins.exponent - power + 1) == (exponent, bins.base):
        return moved._replace(exponent=exponent)
    return moved._replace(edges=bins.all_edges() / scale)
