"""Lets an agent play without learning: to score it, and to film it."""

import io
import os
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from PIL import Image
from torch import nn

import epochal
from epochal_worker.training.best import load_best
from epochal_worker.training.rl.environments import Environments, Seed
from epochal_worker.training.rl.tasks import Task

Agent = Callable[[NDArray[Any]], NDArray[Any]]
"""Gives an action for each of a batch of observations."""

_CLIP_SECONDS, _CLIP_RATE, _CLIP_PIXELS = 12, 25, 320
_TEST_STREAM = 2**31


class Played(NamedTuple):
    scores: list[float]
    """Of the episodes that were finished."""
    reward_count: int
    """Steps with a reward other than zero."""
    frames_per_second: float

    def metrics(self) -> dict[str, float]:
        """With no finished episode there is no `reward`."""
        counts = {"episodes": len(self.scores), "reward_count": self.reward_count}
        reward = {"reward": statistics.fmean(self.scores)} if self.scores else {}
        return {**reward, **counts, "frames_per_second": self.frames_per_second}


def play(
    task: Task,
    agent: Agent,
    episodes: int,
    seed: Seed,
    *,
    steps: int | None = None,
    epsilon: float = 0.0,
    interrupt: Callable[[], bool] = lambda: False,
) -> Played | None:
    """Play `episodes` side by side, each to its end, so that short ones do not count for more.

    With `steps`, those environments play that many steps in all, through as many episodes as fit. A share `epsilon`
    of discrete actions is random. No global random generator is used. None if `interrupt` said to stop.
    """
    agent = _exploring(task, agent, epsilon, seed)
    scores: list[float] = []
    playing, taken, reward_count = np.ones(episodes, bool), 0, 0
    with closing(Environments(task, episodes, seed, resumable=False)) as envs:
        start = time.perf_counter()
        while playing.any() if steps is None else taken < steps:
            if interrupt():
                return None
            outcome = envs.step(agent(envs.observations))
            taken += int(playing.sum())
            reward_count += int(np.count_nonzero(outcome.rewards[playing]))
            scores += outcome.scores[outcome.ended & playing].tolist()
            if steps is None:
                playing &= ~outcome.ended
        return Played(scores, reward_count, taken * task.frames_per_step / (time.perf_counter() - start))


def record_clip(task: Task, agent: Agent, seed: int, *, epsilon: float = 0.0) -> bytes:
    """An animated GIF of the first seconds of an episode. Raises what the environment's renderer does."""
    pictures, seconds = _clip(task, agent, seed, epsilon)
    out = io.BytesIO()
    pictures[0].save(out, "GIF", save_all=True, append_images=pictures[1:], duration=1000 * seconds, loop=0)
    return out.getvalue()


def report_best(
    run: epochal.Run,
    model: nn.Module,
    task: Task,
    agent: Agent,
    *,
    step: int,
    episodes: int,
    seed: int,
    epsilon: float = 0.0,
) -> None:
    """Load the run's best `model`, with which `agent` acts, and log `test/reward` on fresh seeds and `test/clip`."""
    best = load_best(run, {"model": model}, final_step=step)
    fresh = (seed, _TEST_STREAM)
    if best is None or not (
        played := play(task, agent, episodes, fresh, epsilon=epsilon, interrupt=lambda: run.should_stop)
    ):
        return
    reward = played.metrics()["reward"]
    run.log({"test/reward": reward}, step=best)
    print(f"test/reward {reward:.2f} over {episodes} episodes with the weights of step {best}", flush=True)
    try:
        pictures, seconds = _clip(task, agent, seed % 2**30, epsilon)
        run.log_video("test/clip", pictures, step=best, fps=1 / seconds, caption=f"{task.id}, the agent of step {best}")
    except Exception as error:  # A missing renderer is no reason to fail a run that has trained.
        print(f"There is no clip, because {task.id} could not be drawn: {error}", flush=True)


def _clip(task: Task, agent: Agent, seed: int, epsilon: float) -> tuple[list[Image.Image], float]:
    """The first frames of an episode, and the seconds for which each shows."""
    film = _film_atari if task.is_atari else _film
    pictures, each = [], 0.0
    with closing(film(task, _exploring(task, agent, epsilon, seed), seed)) as frames:  # type: ignore[type-var]
        for frame, seconds in islice(frames, _CLIP_SECONDS * _CLIP_RATE):
            pictures.append(Image.fromarray(frame))
            pictures[-1].thumbnail((_CLIP_PIXELS, _CLIP_PIXELS))
            each = seconds
    return pictures, each


def _exploring(task: Task, agent: Agent, epsilon: float, seed: Seed) -> Agent:
    if not epsilon or not isinstance(task.action_space, spaces.Discrete):
        return agent
    chance, choices = np.random.default_rng(seed), task.count_actions()

    def act(observations: NDArray[Any]) -> NDArray[Any]:
        count = len(observations)
        return np.where(chance.random(count) < epsilon, chance.integers(choices, size=count), agent(observations))

    return act


def _film(task: Task, agent: Agent, seed: int) -> Iterator[tuple[NDArray[np.uint8], float]]:
    """Frames, each with the seconds for which it shows."""
    for name in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):
        os.environ.setdefault(name, "dummy")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    with closing(task.make()) as env:
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise ValueError("it has no render mode rgb_array.")
    with closing(task.make("rgb_array")) as env:
        rate = env.metadata.get("render_fps") or _CLIP_RATE
        stride, space = max(1, round(rate / _CLIP_RATE)), env.action_space
        observation, ended = env.reset(seed=seed)[0], False
        while not ended:
            yield np.asarray(env.render(), np.uint8), stride / rate
            for _ in range(stride):
                action = agent(np.array([observation], np.uint8 if task.has_pixels else np.float32))[0]
                if isinstance(space, spaces.Box):
                    action = action.reshape(space.shape).clip(space.low, space.high)
                observation, _, terminated, truncated, _ = env.step(action if action.ndim else action.item())
                if ended := terminated or truncated:
                    break


def _film_atari(task: Task, agent: Agent, seed: int) -> Iterator[tuple[NDArray[np.uint8], float]]:
    """ALE's vector environment has no renderer. A twin in colour, with the same seed and actions, shows the game."""
    colour = {"grayscale": False, "img_height": 210, "img_width": 160, "stack_num": 1}
    with closing(task.make_atari(1)) as game, closing(task.make_atari(1, **colour)) as twin:
        observations, pictures, ended = game.reset(seed=seed)[0], twin.reset(seed=seed)[0], False
        while not ended:
            yield pictures[0, 0], task.frames_per_step / 60
            actions = agent(observations)
            observations, _, terminated, truncated, _ = game.step(actions)
            pictures, ended = twin.step(actions)[0], bool(terminated[0] or truncated[0])
