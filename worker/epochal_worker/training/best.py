"""Reloads a run's best checkpoint when its training has ended."""

import time
from typing import Any

import epochal

_RETRY_SECONDS = 1.0


def load_best(run: epochal.Run, state: dict[str, Any], final_step: int) -> int | None:
    """Load the run's best checkpoint into `state`, and return the step that `state` is then at.

    With no best checkpoint, `state` stays as it is, at `final_step`, and a note says why. An outage of the server is
    waited out; if the run is told to stop meanwhile, the result is None. Under torchrun, call it on every rank.
    """

    def say(text: str) -> None:
        if run.rank == 0:
            print(text, flush=True)

    if run.url is None:
        say("Keeping the final weights: no server has this run's checkpoints.")
        return final_step
    waiting = False
    while not run.should_stop:
        try:
            return run.load(state, "best").step
        except epochal.NotFoundError as error:
            say(f"Keeping the final weights. {error}")
            return final_step
        except epochal.UnreachableError:
            if not waiting:
                say("Waiting for the server, to reload the best checkpoint.")
            waiting = True
        time.sleep(_RETRY_SECONDS)
    return None
