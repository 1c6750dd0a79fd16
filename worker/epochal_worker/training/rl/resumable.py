"""Environments that can be saved without knowing their insides: as each episode's seed and its actions so far."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray


class ResumableEnvs:
    """Steps as a Gymnasium vector environment does, resetting on the step after an episode has ended."""

    def __init__(self, envs: Sequence[gym.Env[Any, Any]]) -> None:
        self._envs = envs
        self._is_discrete = isinstance(envs[0].action_space, gym.spaces.Discrete)
        self._seeder = np.random.default_rng(0)
        self._seeds = [0] * len(envs)
        self._actions: list[list[Any]] = [[] for _ in envs]
        self._ended = [False] * len(envs)

    def reset(self, *, seed: int) -> tuple[NDArray[Any], dict[str, Any]]:
        self._seeder = np.random.default_rng(seed)
        return np.array([self._begin(index) for index in range(len(self._envs))]), {}

    def step(self, actions: NDArray[Any]) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        steps = [
            (self._begin(index), 0.0, False, False) if self._ended[index] else self._act(index, action)
            for index, action in enumerate(actions.tolist() if self._is_discrete else actions.copy())
        ]
        observations, rewards, terminated, truncated = zip(*steps, strict=True)
        return np.array(observations), np.array(rewards), np.array(terminated, bool), np.array(truncated, bool), {}

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _begin(self, index: int, seed: int | None = None) -> Any:
        self._seeds[index] = int(self._seeder.integers(2**31)) if seed is None else seed
        self._actions[index], self._ended[index] = [], False
        return self._envs[index].reset(seed=self._seeds[index])[0]

    def _act(self, index: int, action: Any) -> tuple[Any, float, bool, bool]:
        self._actions[index].append(action)
        observation, reward, terminated, truncated, _ = self._envs[index].step(action)
        self._ended[index] = terminated or truncated
        return observation, float(reward), terminated, truncated

    def history(self) -> dict[str, Any]:
        actions = [np.array(taken) for taken in self._actions]
        return {"seeder": self._seeder.bit_generator.state, "seeds": list(self._seeds), "actions": actions}

    def repeat(self, history: Mapping[str, Any]) -> NDArray[Any]:
        """Play each episode again. Returns what is then observed, which differs if seeds do not fix all chance."""
        self._seeder.bit_generator.state = history["seeder"]
        observations = []
        for index, (seed, actions) in enumerate(zip(history["seeds"], history["actions"], strict=True)):
            observation = self._begin(index, seed)
            for action in actions.tolist() if self._is_discrete else actions:
                if not self._ended[index]:
                    observation = self._act(index, action)[0]
            observations.append(observation)
        return np.array(observations)
