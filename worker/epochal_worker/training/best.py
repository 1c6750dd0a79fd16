"""Reloads a run's best checkpoint when its training has ended."""

import os
import time
from typing import Any

import epochal

_RETRY_SECONDS = 1.0


def load_best(run: epochal.Run, state: dict[str, Any], final_step: int) -> int | None:
    """Load the run's best checkpoint into `state`, and return the step that `state` is then at.

    With no best checkpoint, `state` stays as it is, at `final_step`, and a note says why. An outage of the server is
    waited out; if the run is told to stop meanwhile, the result is None.
    """
    if os.environ.get("EPOCHAL_MODE") in ("offline", "disabled"):
        print("Keeping the final weights: no server has this run's checkpoints.", flush=True)
        return final_step
    waiting = False
    while not run.should_stop:
        try:
            run.flush()
            with epochal.Client() as client:
                best = client.run(run.id).checkpoint("best")
                best.load(state)
            return best.step
        except epochal.NotFoundError as error:
            print(f"Keeping the final weights. {error}", flush=True)
            return final_step
        except epochal.UnreachableError as error:
            if not waiting:
                print(f"Waiting for the server, to reload the best checkpoint. {error}", flush=True)
            waiting = True
            time.sleep(_RETRY_SECONDS)
    return None
