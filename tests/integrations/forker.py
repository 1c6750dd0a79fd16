"""Imports the frameworks once, and then forks a process for each rank of each script that it is asked to run."""

import atexit
import gc
import json
import os
import runpy
import signal
import sys

code = 1
# Registered first, so it runs last. Tearing torch down would cost each script more than its training.
atexit.register(lambda: (sys.stdout.flush(), sys.stderr.flush(), os._exit(code)))


def serve():
    """Returns in each child."""
    for line in sys.stdin:
        children = []
        for request in json.loads(line):
            if not (pid := os.fork()):
                return request
            children.append(pid)
        print(json.dumps([os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in children]), flush=True)
    os._exit(0)


if __name__ == "__main__":
    import httpcore  # noqa: F401
    import lightning  # noqa: F401
    import pytorch_lightning  # noqa: F401
    import torch._dynamo  # noqa: F401
    from transformers import BertForSequenceClassification, Trainer  # noqa: F401
    from transformers.conversion_mapping import get_checkpoint_conversion_mapping

    import epochal._tracking.start  # noqa: F401

    get_checkpoint_conversion_mapping("bert")  # Else each script's first save compiles a thousand patterns.
    gc.freeze()
    request = serve()
    signal.alarm(120)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.chdir(request["folder"])
    os.environ.update(request["env"])
    log = os.open("output.txt", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    sys.path.insert(0, os.path.dirname(request["script"]))  # noqa: PTH120
    try:
        runpy.run_path(request["script"], run_name="__main__")
        code = 0
    except SystemExit as leaving:
        code = leaving.code or 0
