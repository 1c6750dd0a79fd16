"""Deep Q-learning on any Gymnasium environment with discrete actions, from CartPole to Atari.

In order: the presets and `Config`; `Learner`, which has all the arithmetic; and `train`, the loop around it.
"""

import copy
import math
from collections.abc import Mapping
from contextlib import closing
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import Tensor
from torch.nn import functional
from typing_extensions import Self

import epochal
from epochal_worker import training
from epochal_worker.training import Transitions
from epochal_worker.training.rl import Environments, Network, Outcome, Task, play, report_best

POLICY = {"last": 1, "best": [{"metric": "eval/reward", "mode": "max"}]}
PROBES = 500  # Transitions on which each evaluation measures the values.
LARGEST_SAVED_REPLAY = 256 * 2**20  # Bytes.
LARGEST_DRAW = 2**25  # Elements of the observations that a round samples at once.

# Each key's default in the presets `nature` and `fast`.
ATARI: dict[str, tuple[Any, Any]] = {
    "env": ("ALE/Pong-v5", "ALE/Pong-v5"),
    "steps": (50_000_000, 2_500_000),
    "envs": (1, 64),
    "hidden": ([512], [512]),
    "n_step": (1, 3),
    "double": (False, True),
    "batch_size": (32, 256),
    "round_steps": (4, 64),
    "round_updates": (1, 2),
    "target_updates": (2_500, 250),
    "optimizer": ("deepmind_rmsprop", "adam"),
    "lr": (0.00025, 0.0003),
    "eps": (0.01, 0.005 / 256),
    "clip_global_norm": (0, 10),
    "reduction": ("sum", "mean"),
    "replay_size": (1_000_000, 500_000),
    "learning_starts": (50_000, 20_000),
    "final_epsilon": (0.1, 0.01),
    "explore_steps": (1_000_000, 100_000),
    "life_is_terminal": (True, False),
    "eval_every": (250_000, 250_000),
    "eval_episodes": (4, 16),
    "eval_steps": (125_000, None),
    "eval_epsilon": (0.05, 0.001),
    "test_episodes": (30, 30),
    "save_every": (125_000, 125_000),
    "log_every": (2_500, 6_400),
    "cuda_graphs": (False, True),
    "precision": ("float32", "auto"),
}
PRESETS = {name: {key: both[i] for key, both in ATARI.items()} for i, name in enumerate(("nature", "fast"))}


class Config(training.RecipeConfig):
    """The settings of `dqn`. The defaults are those of the preset `cartpole`. Steps count over all environments."""

    preset: Literal["cartpole", "nature", "fast"] = "cartpole"
    """Sets the defaults of the other keys: for small tasks, for Atari as in Nature (2015), or for Atari in minutes."""
    env: str = "CartPole-v1"
    """A Gymnasium id, or `module:Name-v0` for an environment that the module registers."""
    env_options: dict[str, Any] = Field(default={})
    """For the environment's constructor."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """Seeds the weights, the environments, exploration and sampling."""
    steps: PositiveInt = 50_000
    """The length of the run."""
    target_reward: float | None = None
    """Ends the run sooner, once the mean of the last 100 training episodes reaches this."""
    envs: PositiveInt = 1
    """Environments that step together."""
    hidden: list[PositiveInt] = Field(default=[256, 256])
    """The widths of the dense layers. Pictures first pass three convolutions."""
    discount: float = Field(default=0.99, ge=0, le=1)
    """The weight of the next step's value."""
    n_step: PositiveInt = 1
    """Rewards that a target sums before it bootstraps."""
    double: bool = False
    """Double Q-learning: the trained network chooses the next action, and the target network values it."""
    batch_size: PositiveInt = 64
    """Transitions in each update."""
    round_steps: PositiveInt = 256
    """Steps between rounds of updates."""
    round_updates: PositiveInt = 128
    """Updates in each round."""
    target_updates: PositiveInt = 128
    """The target network is synchronised after the round that passes a multiple of this many updates."""
    optimizer: Literal["adam", "deepmind_rmsprop"] = "adam"
    """What turns gradients into updates."""
    lr: PositiveFloat = 0.0023
    """The learning rate."""
    eps: PositiveFloat = 1e-8
    """The optimizer's epsilon."""
    clip_global_norm: NonNegativeFloat = 10
    """The bound on the gradient's global norm, or 0 for none."""
    reduction: Literal["mean", "sum"] = "mean"
    """Of the Huber loss over a batch."""
    replay_size: PositiveInt = 100_000
    """Steps that the replay holds."""
    learning_starts: PositiveInt = 1_000
    """Steps that the replay must hold before any update."""
    final_epsilon: float = Field(default=0.04, ge=0, le=1)
    """The share of random actions in training, which starts at 1."""
    explore_steps: PositiveInt = 8_000
    """Steps over which it falls, from when learning starts."""
    life_is_terminal: bool = False
    """Atari: learn as if a lost life ended the game."""
    eval_every: PositiveInt = 2_500
    """Steps between evaluations. Each is followed by a checkpoint."""
    eval_episodes: PositiveInt = 20
    """Episodes that an evaluation plays side by side."""
    eval_steps: PositiveInt | None = None
    """If set, an evaluation plays this many steps instead, in `eval_episodes` environments."""
    eval_epsilon: float = Field(default=0, ge=0, le=1)
    """The share of random actions in evaluations and the test."""
    test_episodes: PositiveInt = 100
    """Episodes that the best checkpoint plays at the end."""
    save_every: PositiveInt | training.Interval | None = None
    """Steps between further checkpoints, or a time such as `5m`. With steps, it also saves after 10 minutes."""
    log_every: PositiveInt = 500
    """Steps between the points of `train/`."""
    device: training.DeviceName = "auto"
    """Where to train and to keep the replay. `auto` is CUDA if the job has a GPU."""
    cuda_graphs: bool = False
    """On CUDA, act and update by replaying captured graphs."""
    precision: training.PrecisionName = "float32"
    """Of all but the last layer; weights stay float32. `auto` is bfloat16 on a GPU that has it."""

    @model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, given: Any) -> Any:
        return {**PRESETS.get(str(given.get("preset")), {}), **given} if isinstance(given, dict) else given

    @model_validator(mode="after")
    def _can_learn(self) -> Self:
        least, most = self.envs * (self.n_step + 5), self.replay_size // self.envs * self.envs
        if not least <= self.learning_starts <= most:
            raise ValueError(
                f"learning_starts is {self.learning_starts:,}. It must be at least {least:,}, for {self.envs} envs and"
                f" n_step {self.n_step}, and at most the {most:,} steps that replay_size holds"
            )
        return self


def build_model(config: Config, task: Task) -> Network:
    """Gives the value of each action."""
    return Network(task.observation_shape, config.hidden, task.count_actions(), precision=config.precision)


def epsilon_at(config: Config, step: int) -> float:
    share = min(max(step - config.learning_starts, 0) / config.explore_steps, 1)
    return 1 + share * (config.final_epsilon - 1)


class Learner:
    """The networks and the replay. `act` and `learn` are each one CUDA graph, if graphs are on."""

    def __init__(self, config: Config, task: Task, device: torch.device) -> None:
        self.config, self.device = config, device
        self.model = build_model(config, task).to(device)
        self.target = copy.deepcopy(self.model).requires_grad_(False)
        self.weights = list(self.model.parameters())
        self.optimizer = training.keep_settings(
            torch.optim.Adam(self.weights, config.lr, eps=config.eps, fused=True)
            if config.optimizer == "adam"
            else training.DeepMindRMSProp(self.weights, config.lr, eps=config.eps)
        )
        shape, dtype = task.observation_shape, torch.uint8 if task.has_pixels else torch.float32
        self.stack = shape[0] if task.is_atari else None
        frame_shape = shape[1:] if self.stack else shape
        self.replay = training.Replay(
            config.replay_size, frame_shape, envs=config.envs, stack=self.stack, dtype=dtype, device=device
        )
        self.chance, self.choices = np.random.default_rng(config.seed), task.count_actions()
        self.row_weight = 1 / config.batch_size if config.reduction == "mean" else 1.0
        self.updates = 0
        self.probes: Transitions | None = None
        self.totals = torch.zeros(4, device=device)  # Of loss, Q and gradient norm since the last report; their count.
        self.updates_in_draw = max(1, LARGEST_DRAW // (config.batch_size * math.prod(shape)))

        self.seen = torch.zeros((config.envs, *shape), dtype=dtype, device=device)
        self.choose = training.Graphed(lambda: self.best_actions(self.seen), device, enabled=config.cuda_graphs)
        self.run_round = training.Graphed(self.round, device, optimizer=self.optimizer, enabled=config.cuda_graphs)

    def best_actions(self, observations: Tensor) -> Tensor:
        return self.model.infer(observations).argmax(dim=1)

    def greedy(self, observations: NDArray[Any]) -> NDArray[Any]:
        actions: NDArray[Any] = self.model.predict(observations).argmax(axis=1)
        return actions

    def act(self, observations: NDArray[Any], epsilon: float) -> NDArray[Any]:
        explores = self.chance.random(len(observations)) < epsilon
        count = np.count_nonzero(explores)
        if count == len(explores):
            return self.chance.integers(self.choices, size=count)
        if self.config.cuda_graphs:
            self.seen.copy_(torch.from_numpy(observations))
            actions = self.choose().cpu().numpy().copy()
        else:
            actions = self.greedy(observations)
        if count:
            actions[explores] = self.chance.integers(self.choices, size=count)
        return actions

    def remember(self, observations: NDArray[Any], actions: NDArray[Any], outcome: Outcome) -> None:
        frames = observations[:, -1] if self.stack else observations
        self.replay.add(frames, actions, outcome.rewards, outcome.terminated, outcome.ended)

    def learn(self) -> None:
        """One round of updates. On CUDA this only launches them."""
        config = self.config
        self.probes = self.probes or self.replay.sample(PROBES, config.discount, config.n_step)
        self.run_round()
        self.updates += config.round_updates
        if self.updates % config.target_updates < config.round_updates:
            self.target.load_state_dict(self.model.state_dict())

    def round(self) -> None:
        """The target network stands still within a round, so many batches are drawn and valued at once."""
        config = self.config
        for done in range(0, config.round_updates, self.updates_in_draw):
            size = min(self.updates_in_draw, config.round_updates - done) * config.batch_size
            drawn = self.replay.sample(size, config.discount, config.n_step)
            next_values = self.target.infer(drawn.next_observations)
            taken = torch.zeros_like(next_values).scatter_(1, drawn.actions[:, None], 1.0)
            fixed = self.targets(drawn, next_values) if not config.double else None
            outputs, targets, norms = [], [], []
            for rows in (slice(start, start + config.batch_size) for start in range(0, size, config.batch_size)):
                if fixed is None:
                    targets.append(self.targets(Transitions(*(column[rows] for column in drawn)), next_values[rows]))
                else:
                    targets.append(fixed[rows])
                values, norm = self.update(drawn.observations[rows], taken[rows], targets[-1])
                outputs.append(values)
                norms.append(norm)
            values = (torch.cat(outputs) * taken).sum(dim=1)
            loss = functional.huber_loss(values, torch.cat(targets), reduction="sum") * self.row_weight
            self.totals[:3].add_(torch.stack([loss, values.sum() / config.batch_size, torch.stack(norms).sum()]))
        self.totals[3:].add_(config.round_updates)

    def update(self, observations: Tensor, taken: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """`taken` marks each row's action. Returns all actions' values before the step, and the gradient's norm."""
        values, backward = self.model.vjp(observations)
        # The gradient of the Huber loss is the error, clipped to ±1.
        backward((values - targets[:, None]).clamp_(-1, 1).mul_(taken).mul_(self.row_weight))
        norm = training.clip_gradients(self.weights, global_norm=self.config.clip_global_norm)
        self.optimizer.step()
        return values, norm

    def targets(self, batch: Transitions, next_values: Tensor) -> Tensor:
        """`next_values` are the target network's, for each action."""
        if self.config.double:
            best = next_values.gather(1, self.best_actions(batch.next_observations)[:, None]).squeeze(1)
        else:
            best = next_values.amax(dim=1)
        return batch.returns.addcmul(batch.discounts, best)

    def report(self) -> dict[str, float]:
        """Means over the updates since the last report."""
        *sums, count = self.totals.tolist()
        self.totals.zero_()
        return {name: total / count for name, total in zip(("loss", "q", "gradient_norm"), sums, strict=True) if count}

    @torch.no_grad()
    def probe(self) -> dict[str, float]:
        """On the transitions that were fixed when learning started."""
        if self.probes is None:
            return {}
        values = self.model(self.probes.observations)
        targets = self.targets(self.probes, self.target(self.probes.next_observations))
        errors = targets - values.gather(1, self.probes.actions[:, None]).squeeze(1)
        best = values.amax(dim=1)
        return {"mean_max_q": best.mean().item(), "max_q": best.max().item(), "td_error": errors.abs().mean().item()}

    def state_dict(self) -> dict[str, Any]:
        probes = self.probes and self.probes._asdict()
        return {
            "updates": self.updates,
            "totals": self.totals,
            "chance": self.chance.bit_generator.state,
            "probes": probes,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.updates, self.chance.bit_generator.state = state["updates"], state["chance"]
        self.totals.copy_(state["totals"])
        self.probes = state["probes"] and Transitions(**{k: v.to(self.device) for k, v in state["probes"].items()})


def train(config: Config) -> None:
    training.require_one_rank("dqn")
    device = training.pick_device(config.device)
    task = Task(config.env, config.env_options)
    torch.manual_seed(config.seed)
    learner, pace = Learner(config, task, device), training.Pace()
    model, replay, guard = learner.model, learner.replay, training.NonFiniteGuard(learner.model)
    envs = Environments(task, config.envs, config.seed, life_is_terminal=config.life_is_terminal)
    state = {"model": model, "target": learner.target, "optimizer": learner.optimizer, "learner": learner}
    state |= {"envs": envs, "pace": pace}
    if not task.is_atari and replay.nbytes <= LARGEST_SAVED_REPLAY:
        state["replay"] = replay

    every = config.save_every
    save_time, save_steps = (every, config.steps) if isinstance(every, str) else ("10m", every or config.steps)

    def report() -> None:
        figures = learner.report()  # Waits for the GPU, so that the clock counts finished updates.
        speed = pace.speed()
        figures |= {"steps_per_second": speed, "frames_per_second": speed * task.frames_per_step}
        figures |= {"seconds": pace.seconds, "epsilon": epsilon_at(config, pace.step), **envs.metrics()}
        run.log({"train": figures}, step=pace.step)
        pace.done("report")

    def evaluate() -> None:
        if played := play(
            task,
            learner.greedy,
            config.eval_episodes,
            (config.seed, pace.step),
            steps=config.eval_steps,
            epsilon=config.eval_epsilon,
            interrupt=lambda: run.should_stop,
        ):
            figures = played.metrics() | learner.probe()
            run.log({"eval": figures}, step=pace.step)
            print(f"step {pace.step:,}  eval/reward {figures.get('reward', math.nan):.2f}", flush=True)
            pace.done("evaluate")

    with (
        closing(envs),
        epochal.init(config=config.model_dump(), policy=POLICY, save_every=save_time) as run,
        training.tune_torch(device, small=not task.has_pixels),
    ):
        with pace.paused():
            if run.restore(state):
                if not envs.resumed_exactly:
                    replay.clear()
                refill = " The replay refills before updates go on." if len(replay) < config.learning_starts else ""
                print(f"Resuming after step {pace.step:,}.{refill}", flush=True)

        while True:
            target, recent = config.target_reward, envs.recent
            over = pace.step >= config.steps or (target is not None and recent.is_full and recent.mean >= target)
            if pace.is_due("report", config.log_every, at_end=over):
                report()
                guard.allows_step()
            evaluating = pace.is_due("evaluate", config.eval_every, at_end=over)
            planned = evaluating or pace.is_due("save", save_steps)
            if planned or run.should_save or run.should_stop:
                guard.allows_step()  # A diverged model must not become the checkpoint to resume from.
                with pace.paused():
                    if evaluating:
                        evaluate()
                    pace.done("save")
                    run.save(state, step=pace.step, interim=not (planned or run.should_stop))
                if run.should_stop:
                    print(f"Stopped after step {pace.step:,}.", flush=True)
                    return
            if over:
                break

            observations = envs.observations
            actions = learner.act(observations, epsilon_at(config, pace.step))
            # Updates come before the environments' step, so that a GPU learns while the emulator runs.
            if len(replay) >= config.learning_starts:
                for _ in range((pace.step + config.envs) // config.round_steps - pace.step // config.round_steps):
                    learner.learn()
            learner.remember(observations, actions, envs.step(actions))
            pace.step += config.envs

        report_best(
            run,
            model,
            task,
            learner.greedy,
            step=pace.step,
            episodes=config.test_episodes,
            seed=config.seed,
            epsilon=config.eval_epsilon,
        )
