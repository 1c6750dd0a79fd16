"""The memory of a full replay, and `dqn` on Pong as a job: to a mean of 18 on a GPU, or only its start without."""

import argparse
import math

import numpy as np
import torch

import epochal
from benchmarks.harness import Growth, heading, installation, report, worker
from epochal_worker.recipes import dqn
from epochal_worker.training import Replay


def replay_memory() -> None:
    frames, flags = np.ones((1000, 84, 84), np.uint8), np.zeros(1000, bool)
    with Growth() as growth:
        replay = Replay(1_000_000, (84, 84), envs=1000, stack=4)
        for _ in range(1100):
            replay.add(frames, flags.astype(np.int64), flags.astype(np.float32), flags, flags)
        replay.sample(256, 0.99, 3)
    report("A full replay of 1M frames, resident", f"{growth.bytes / 1e9:.2f} GB", "7.5 GB", growth.bytes <= 7.5e9)


def pong_on_gpu(client: epochal.Client, seed: int) -> None:
    config = {"preset": "fast", "seed": seed, "target_reward": 18, "steps": 5_000_000}
    run = client.submit("dqn", config=config, gpus=1).wait()
    if run.status != "finished":
        raise SystemExit(run.details()["error"])
    seconds, reward = run.summary["train/seconds"], run.summary["train/reward"]["last"]
    result = f"a mean of {reward:.1f} after {seconds['last']:.0f} s and {seconds['last_step']:,} steps"
    report(f"Pong, `fast`, {torch.cuda.get_device_name()}", result, "180 s", reward >= 18 and seconds["last"] <= 180)


def pong_on_cpu(client: epochal.Client, preset: str, steps: int) -> None:
    """The preset's own learning settings, but with a smaller replay, and short evaluations that come more often."""
    brief = {"replay_size": 100_000, "eval_every": 4_096, "eval_episodes": 1, "eval_steps": 100, "test_episodes": 1}
    total = dqn.PRESETS[preset]["learning_starts"] + steps
    run = client.submit("dqn", config={"preset": preset, "device": "cpu", "steps": total, **brief}).wait()
    if run.status != "finished":
        raise SystemExit(run.details()["error"])
    for name in ("train/loss", "train/q", "eval/mean_max_q", "eval/max_q", "eval/td_error"):
        values = run.scalars(name).values
        result = f"{values[0]:.4g} at first, {values[-1]:.4g} after {steps:,} steps of learning"
        report(f"Pong, `{preset}` on CPU, `{name}`", result, "finite", all(map(math.isfinite, values)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=40_000, help="of learning, for each preset, without a GPU")
    options = parser.parse_args()
    heading()
    replay_memory()
    with installation() as (_, folder), worker(folder), epochal.Client() as client:
        if torch.cuda.is_available():
            pong_on_gpu(client, options.seed)
        else:
            for preset in ("nature", "fast"):
                pong_on_cpu(client, preset, options.steps)


if __name__ == "__main__":
    main()
