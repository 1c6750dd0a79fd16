"""httpx without its command line, whose imports would take a tenth of a script's start."""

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
