"""Reloads a run's best checkpoint when its training has ended."""

import time
from contextlib import suppress
from typing import Any

import epochal

_RETRY_SECONDS = 1.0


def load_best(run: epochal.Run, state: dict[str, Any], final_step: int) -> int | None:
    """Load the run's best checkpoint into `state`, and return the step that `state` is then at.

    With no best checkpoint, `state` stays as it is, at `final_step`, and a note says why. An outage of the server is
    waited out; if the run is told to stop meanwhile, the result is None.
    """
    if run.url is None:
        print("Keeping the final weights: no server has this run's checkpoints.", flush=True)
        return final_step
    waiting = False
    while not run.should_stop:
        # Until the server has every checkpoint, its best may not be the run's best.
        if run.flush():
            with suppress(epochal.UnreachableError):
                return _load(run.id, state, final_step)
        else:
            _raise_if_locked_out(run.id)
        if not waiting:
            print("Waiting for the server, to reload the best checkpoint.", flush=True)
            waiting = True
        time.sleep(_RETRY_SECONDS)
    return None


def _raise_if_locked_out(run_id: str) -> None:
    """`flush` fails alike for an outage and for a revoked token, and only the first is worth waiting for."""
    with epochal.Client(patience=0) as client, suppress(epochal.UnreachableError, epochal.NotFoundError):
        client.run(run_id)


def _load(run_id: str, state: dict[str, Any], final_step: int) -> int:
    with epochal.Client(patience=_RETRY_SECONDS) as client:
        try:
            best = client.run(run_id).checkpoint("best")
        except epochal.NotFoundError as error:
            print(f"Keeping the final weights. {error}", flush=True)
            return final_step
        best.load(state)
    return best.step
