import json
import os
import signal

SETTINGS = json.loads(os.environ["SETTINGS"])
RUN = {"project": SETTINGS["project"], "id": SETTINGS["id"]}


def strike(step, run):
    """`fault` is a step and what happens in it. With several ranks, it happens to the last."""
    at, what = SETTINGS.get("fault", (None, None))
    if step != at or int(os.environ.get("LOCAL_RANK", 0)) != int(os.environ.get("WORLD_SIZE", 1)) - 1:
        return
    if what == "crash":
        raise RuntimeError("the loss is on fire")
    if what == "SIGKILL":
        assert run.flush()  # So the server has points past the checkpoint, which a resume must take back.
    os.kill(os.getpid(), signal.Signals[what])
