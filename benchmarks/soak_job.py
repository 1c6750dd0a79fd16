"""The job that the soak kills. It is deterministic, so the soak can work out what it should have logged."""

import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import epochal

BATCHES = 25
RUNNING = 2.0
POLICY = {"last": 2, "best": [{"metric": "score", "mode": "max", "keep": 3}]}


def new_state(seed: int) -> dict[str, Any]:
    generator = np.random.default_rng(seed)
    return {
        "model": {"frozen": generator.normal(size=50_000), "live": np.zeros(20_000)},
        "generator": generator,
        "due": [],
    }


def train_step(state: dict[str, Any], step: int, steps: int) -> Iterator[tuple[dict[str, float], int | None]]:
    """What to log, and with which step: per batch, without steps and per epoch.

    A score comes late, every third one after the next save, and a running value that would win goes before it.
    """
    weights = state["model"]["live"]
    weights += state["generator"].normal(size=len(weights))
    yield {"batch": float(weights.mean())}, step
    yield {"stepless": float(weights[0])}, None
    if step % BATCHES == 0:
        yield {"epoch": float(weights.std())}, step // BATCHES
        state["due"].append([step, float(state["generator"].random())])
    for at, score in state["due"].copy():
        if step in (steps, at + (10 if at % (3 * BATCHES) else BATCHES + 5)):
            yield {"score": RUNNING}, at
            yield {"score": score}, at
            state["due"].remove([at, score])


def join_ranks() -> Callable[[int], None]:
    """Gives a collective for each step, which also shows that all ranks have resumed at the same one."""
    if "RANK" not in os.environ:
        return lambda _: None
    import torch
    from torch import distributed

    distributed.init_process_group("gloo")

    def meet(step: int) -> None:
        total = torch.tensor(step)
        distributed.all_reduce(total)
        assert total == step * distributed.get_world_size(), f"The ranks are out of step at {step}."

    return meet


def main() -> None:
    meet = join_ranks()
    with epochal.init(policy=POLICY) as run:
        state = new_state(run.config["seed"])
        if "RANK" not in os.environ:
            Path(f"attempt-{run.attempt}.txt").write_text(f"{run.id} {run.attempt}")
            print(f"Wrote attempt-{run.attempt}.txt")
        restored = run.restore(state)
        for step in range(restored.step + 1 if restored else 1, run.config["steps"] + 1):
            for values, at in train_step(state, step, run.config["steps"]):
                run.log(values, at)
            if step % BATCHES == 0:
                run.save(state, step)
            meet(step)
            time.sleep(0.004)
    if run.rank == 0:
        Path("model.bin").write_bytes(state["model"]["live"].tobytes())


if __name__ == "__main__":
    main()
