"""Prints Stable-Baselines3's training steps a second on CartPole, with the settings of a recipe, on one thread."""

import sys
import time

import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env


def main(recipe: str, seed: int) -> None:
    torch.set_num_threads(1)
    if recipe == "ppo":
        steps = 100_000
        model = PPO(
            "MlpPolicy",
            make_vec_env("CartPole-v1", 8),
            n_steps=32,
            batch_size=256,
            n_epochs=20,
            gamma=0.98,
            gae_lambda=0.8,
            learning_rate=lambda left: 0.001 * left,
            clip_range=lambda left: 0.2 * left,
            seed=seed,
            device="cpu",
        )
    else:
        steps = 50_000
        model = DQN(
            "MlpPolicy",
            "CartPole-v1",
            learning_rate=0.0023,
            batch_size=64,
            buffer_size=100_000,
            learning_starts=1_000,
            target_update_interval=256,
            train_freq=256,
            gradient_steps=128,
            exploration_fraction=0.18,
            exploration_final_eps=0.04,
            policy_kwargs={"net_arch": [256, 256]},
            seed=seed,
            device="cpu",
        )
    start = time.perf_counter()
    model.learn(steps)
    print(model.num_timesteps / (time.perf_counter() - start))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
