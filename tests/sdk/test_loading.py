"""The shortcuts by which the SDK loads quickly leave the script's httpx and garbage collector as they were."""

import subprocess
import sys

SCRIPT = """
import gc, sys, weakref
import epochal

class Cycle:
    def __init__(self):
        self.own = self

gc.set_threshold(10**6)
for name in ("Run", "Image", "UsageError"):
    gc.collect()
    garbage = weakref.ref(Cycle())
    getattr(epochal, name)
    gc.collect(1)
    assert garbage() is None and gc.isenabled(), name
gc.disable()
epochal.Client
assert not gc.isenabled() and "httpx._main" not in sys.modules

import httpx
first = httpx.main
try:
    from httpx._main import main
except ImportError:
    main = first
assert first is main and not hasattr(httpx, "other")
"""


def test_it_keeps_no_garbage_alive_and_httpx_keeps_its_command_line():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
