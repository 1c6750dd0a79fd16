import json
import os
import signal

import torch

SETTINGS = json.loads(os.environ["SETTINGS"])
RUN = {key: SETTINGS[key] for key in ("project", "id", "save_every") if key in SETTINGS}


def _rank():
    return torch.distributed.get_rank() if torch.distributed.is_initialized() else 0


def strike(step, run):
    """`fault` is a step and what happens in it. With several ranks, it happens to the last, and in a job only once."""
    at, what = SETTINGS.get("fault", (None, None))
    if step != at or _rank() != int(os.environ.get("WORLD_SIZE", 1)) - 1:
        return
    if os.environ.get("EPOCHAL_ATTEMPT", "1") != "1":
        return
    if what == "crash":
        raise RuntimeError("the loss is on fire")
    if what == "SIGKILL" and not run.rank:
        assert run.flush()  # So the server has points past the checkpoint, which a resume must take back.
    os.kill(os.getpid(), signal.Signals[what])
