"""`sync_tensorboard=True`: what any `SummaryWriter` is given goes to the run too, at its own step."""

import importlib
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

import epochal
from epochal.integrations._common import warn_once
from epochal.integrations.tensorboard import SummaryWriter

_MODULES = ("torch.utils.tensorboard", "tensorboardX")
_METHODS = ("add_scalar", "add_scalars", "add_text", "add_image", "add_images", "add_figure", "add_histogram")
_inside = threading.local()


def follow(run: "epochal.Run") -> Callable[[], None]:
    """Returns what ends it."""
    for name in () if any(name in sys.modules for name in _MODULES) else _MODULES:
        with suppress(ImportError):
            importlib.import_module(name)
    classes = [sys.modules[name].SummaryWriter for name in _MODULES if name in sys.modules]
    if not classes:
        warn_once("sync_tensorboard follows the SummaryWriter of torch or tensorboardX, and neither is installed.")
    writer = SummaryWriter(".", run=run)
    originals = [(owner, method, getattr(owner, method)) for owner in classes for method in _METHODS]
    for owner, method, original in originals:
        setattr(owner, method, _doubled(original, getattr(writer, method)))

    def end() -> None:
        for owner, method, original in originals:
            setattr(owner, method, original)

    return end


def _doubled(original: Callable[..., Any], copy: Callable[..., None]) -> Callable[..., Any]:
    @wraps(original)
    def both(self: object, *arguments: Any, **named: Any) -> Any:
        if getattr(_inside, "is_set", False):  # One method may call another, as add_figure does add_image.
            return original(self, *arguments, **named)
        _inside.is_set = True
        try:
            result = original(self, *arguments, **named)
        finally:
            _inside.is_set = False
        try:
            copy(*arguments, **named)
        except (TypeError, epochal.UsageError) as error:
            warn_once(f"sync_tensorboard has dropped a call of {original.__name__}: {error}")
        return result

    return both
