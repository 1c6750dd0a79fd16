"""httpx, whose command line loads only when it is asked for: its imports would take a tenth of a script's start."""

import importlib
import sys

_is_first = "httpx" not in sys.modules
if _is_first:
    sys.modules["httpx._main"] = None  # type: ignore[assignment]
try:
    import httpx
finally:
    if _is_first:
        sys.modules.pop("httpx._main", None)

__all__ = ["httpx"]


def _load_main(name: str) -> object:
    if name != "main":
        raise AttributeError(f"module 'httpx' has no attribute {name!r}")
    try:
        return importlib.import_module("httpx._main").main
    except ImportError:
        return _without_dependencies


if _is_first and (_without_dependencies := vars(httpx).pop("main", None)):
    vars(httpx)["__getattr__"] = _load_main
