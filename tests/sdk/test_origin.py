"""Watching a script from another thread must not freeze it."""

import subprocess
import sys

from tests.support.processes import clean_environment

COLLECTING = """
import faulthandler, gc, threading
from epochal._tracking import origin

faulthandler.dump_traceback_later(60, exit=True)

def look():
    return origin._stack_of(threading.get_ident())

for threshold in range(1, 40):
    gc.collect(0)
    cycle = [threading.local()]
    cycle.append(cycle)
    del cycle
    gc.set_threshold(threshold)
    assert look()
assert gc.isenabled()
"""


def test_a_collection_while_a_stack_is_read_does_not_deadlock():
    done = subprocess.run([sys.executable, "-c", COLLECTING], env=clean_environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
