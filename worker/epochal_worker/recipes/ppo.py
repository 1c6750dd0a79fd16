"""Proximal policy optimisation on any Gymnasium environment with discrete or continuous actions."""

import math
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

import epochal
from epochal_worker import training
from epochal_worker.training.rl import Environments, Network, Task, advantages, play, report_best

POLICY = {"last": 1, "best": [{"metric": "eval/reward", "mode": "max"}]}
FIGURES = ("policy_loss", "value_loss", "entropy", "kl", "clipped_share", "gradient_norm")
HALF_LOG_TAU = math.log(math.tau) / 2


class Config(training.RecipeConfig):
    """The settings of `ppo`. The defaults suit CartPole. Steps count over all environments."""

    env: str = "CartPole-v1"
    """A Gymnasium id, or `module:Name-v0` for an environment that the module registers."""
    env_options: dict[str, Any] = Field(default={})
    """For the environment's constructor."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """Seeds the weights, the environments, the actions and the order of batches."""
    steps: PositiveInt = 100_000
    """The length of the run, rounded up to whole rollouts."""
    envs: PositiveInt = 8
    """Environments that step together."""
    rollout: int = Field(default=32, ge=2)
    """Steps of each environment between rounds of updates."""
    epochs: PositiveInt = 20
    """Passes over each rollout."""
    batch_size: int = Field(default=256, ge=2)
    """The most steps in an update. A rollout is cut into batches of about equal size."""
    hidden: list[PositiveInt] = Field(default=[64, 64])
    """The widths of the dense layers of the actor, and of the critic. Pictures first pass three convolutions."""
    discount: float = Field(default=0.98, ge=0, le=1)
    """The weight of the next step's value."""
    gae_lambda: float = Field(default=0.8, ge=0, le=1)
    """From advantages of one step (0) to whole returns (1)."""
    lr: PositiveFloat = 0.001
    """Adam's learning rate."""
    clip_range: PositiveFloat = 0.2
    """How far from 1 the ratio of new to old probabilities still counts."""
    decay: bool = True
    """Lower `lr` and `clip_range` linearly to 0 over the run."""
    entropy_weight: NonNegativeFloat = 0
    """The bonus for a policy that stays random."""
    value_weight: NonNegativeFloat = 0.5
    """The weight of the critic's squared error in the loss."""
    clip_global_norm: NonNegativeFloat = 0.5
    """The bound on the gradient's global norm, or 0 for none."""
    eval_every: PositiveInt = 2_500
    """Steps between evaluations. Each is followed by a checkpoint."""
    eval_episodes: PositiveInt = 20
    """Episodes that an evaluation plays, with the most likely actions."""
    test_episodes: PositiveInt = 100
    """Episodes that the best checkpoint plays at the end."""
    save_every: training.Interval = "10m"
    """After this long without a checkpoint, it saves one to resume from."""
    device: training.DeviceName = "auto"
    """Where to train. `auto` is CUDA if the job has a GPU."""


class ActorCritic(nn.Module):
    """The actor gives logits, or the means of independent Gaussians whose spread is learnt apart from the state."""

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__()
        actions = task.count_actions(allow_continuous=True)
        activation = nn.ReLU if task.has_pixels else nn.Tanh
        self.actor = Network(task.observation_shape, config.hidden, actions, activation=activation)
        self.critic = Network(task.observation_shape, config.hidden, 1, activation=activation)
        self.log_std = None if isinstance(task.action_space, spaces.Discrete) else nn.Parameter(torch.zeros(actions))
        gains: dict[nn.Module, float] = {self.actor.head: 0.01, self.critic.head: 1.0}
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None:
                nn.init.orthogonal_(layer.weight, gains.get(layer, math.sqrt(2)))
                nn.init.zeros_(layer.bias)

    def act(self, observations: NDArray[Any], noise: NDArray[Any] | None = None) -> NDArray[Any]:
        """The most likely actions, or with a row of `noise` for each, a draw from the policy."""
        outputs = self.actor.predict(observations)
        outputs = outputs if noise is None else outputs + noise
        return outputs.argmax(axis=1) if self.log_std is None else outputs

    @torch.no_grad()
    def noise(self, steps: int, envs: int) -> NDArray[Any]:
        shape = (steps, envs, self.actor.head.out_features)
        if self.log_std is not None:
            return (torch.randn(shape) * self.log_std.exp().cpu()).numpy()
        return (-torch.empty(shape).exponential_().log_()).numpy()  # The largest logit plus this is a softmax's draw.

    def log_probabilities(self, outputs: Tensor, actions: Tensor) -> Tensor:
        """Of each action, given the actor's `outputs`."""
        if self.log_std is not None:
            distances = (actions - outputs) * (-self.log_std).exp()
            return -(distances.square() / 2 + self.log_std + HALF_LOG_TAU).sum(dim=1)
        return outputs.log_softmax(dim=1).gather(1, actions[:, None]).squeeze(1)

    def entropy(self, outputs: Tensor) -> Tensor:
        if self.log_std is not None:
            return (self.log_std + HALF_LOG_TAU + 0.5).sum()
        logs = outputs.log_softmax(dim=1)
        return (logs.exp() * logs).sum() / -len(outputs)


class Rollout(NamedTuple):
    observations: Tensor
    actions: Tensor
    log_probabilities: Tensor
    advantages: Tensor
    returns: Tensor


def build_model(config: Config, task: Task) -> ActorCritic:
    return ActorCritic(config, task)


@torch.no_grad()
def collect(config: Config, model: ActorCritic, envs: Environments, device: torch.device) -> Rollout:
    seen, taken, outcomes = [envs.observations], [], []
    for noise in model.noise(config.rollout, config.envs):
        taken.append(model.act(seen[-1], noise))
        outcomes.append(envs.step(taken[-1]))
        seen.append(envs.observations)
    observations, actions, rewards, terminated, ended, is_reset = (
        torch.as_tensor(np.array(column), device=device)
        for column in (seen, taken, *list(zip(*outcomes, strict=True))[:4])
    )

    # The weights stood still meanwhile, so values and probabilities can be computed in large batches.
    size = max(config.batch_size, 1024)
    values = torch.cat([model.critic.infer(part) for part in torch.split(observations.flatten(0, 1), size)]).view(
        -1, config.envs
    )
    gains = advantages(rewards, values, terminated, ended, config.discount, config.gae_lambda)
    observations, actions, gains, returns = (
        column[~is_reset] for column in (observations[:-1], actions, gains, gains + values[:-1])
    )
    outputs = torch.cat([model.actor.infer(part) for part in torch.split(observations, size)])
    return Rollout(observations, actions, model.log_probabilities(outputs, actions), gains, returns)


def normalized(batch: Rollout) -> Rollout:
    spread, mean = torch.std_mean(batch.advantages, correction=0)
    return batch._replace(advantages=(batch.advantages - mean) / (spread + 1e-8))


def learn(
    config: Config, model: ActorCritic, optimizer: torch.optim.Optimizer, rollout: Rollout, clip: float
) -> Tensor:
    """Returns the means of `FIGURES` over the last epoch."""
    weights, size = list(model.parameters()), len(rollout.returns)
    count, figures = math.ceil(size / config.batch_size), []
    batches = [normalized(rollout)]
    for epoch in range(1, config.epochs + 1):
        if count > 1:
            order = torch.randperm(size, device=rollout.returns.device)
            batches = [normalized(Rollout(*(column[rows] for column in rollout))) for rows in order.tensor_split(count)]
        for batch in batches:
            values, critic_backward = model.critic.vjp(batch.observations)
            errors = values - batch.returns[:, None]
            critic_backward(errors * (2 * config.value_weight / len(errors)))

            outputs, actor_backward = model.actor.vjp(batch.observations)
            log_ratios = model.log_probabilities(outputs.requires_grad_(), batch.actions) - batch.log_probabilities
            ratios = log_ratios.detach().exp()
            gains = ratios * batch.advantages
            clipped_gains = ratios.clamp(1 - clip, 1 + clip).mul_(batch.advantages)
            if model.log_std is not None:
                model.log_std.grad = None
            # The loss is the mean of the lesser gain, negated. Where that is the clipped one, it has no gradient.
            log_ratios.backward((gains <= clipped_gains) * gains / -len(gains))  # type: ignore[no-untyped-call]
            if config.entropy_weight:
                (-config.entropy_weight * model.entropy(outputs)).backward()  # type: ignore[no-untyped-call]
            assert outputs.grad is not None
            actor_backward(outputs.grad)
            norm = training.clip_gradients(weights, global_norm=config.clip_global_norm)
            optimizer.step()
            if epoch == config.epochs:
                with torch.no_grad():
                    policy_loss, value_loss = -torch.minimum(gains, clipped_gains).mean(), errors.square().mean()
                    kl = (ratios - 1 - log_ratios).mean()
                    clipped = ((ratios - 1).abs() > clip).float().mean()
                    figures.append(torch.stack([policy_loss, value_loss, model.entropy(outputs), kl, clipped, norm]))
    return torch.stack(figures).mean(dim=0)


def train(config: Config) -> None:
    training.require_one_rank("ppo")
    device = training.pick_device(config.device)
    task = Task(config.env, config.env_options)
    torch.manual_seed(config.seed)
    model = build_model(config, task).to(device)
    optimizer = training.keep_settings(torch.optim.Adam(model.parameters(), config.lr, eps=1e-5, fused=True))
    envs, pace, guard = Environments(task, config.envs, config.seed), training.Pace(), training.NonFiniteGuard(model)
    state = {"model": model, "optimizer": optimizer, "envs": envs, "pace": pace}

    def evaluate() -> None:
        seed = (config.seed, pace.step)
        if played := play(task, model.act, config.eval_episodes, seed, interrupt=lambda: run.should_stop):
            run.log({"eval": played.metrics()}, step=pace.step)
            print(f"step {pace.step:,}  eval/reward {played.metrics()['reward']:.2f}", flush=True)
            pace.done("evaluate")

    with (
        closing(envs),
        epochal.init(config=config.model_dump(), policy=POLICY, save_every=config.save_every) as run,
        training.tune_torch(device, small=not task.has_pixels),
    ):
        with pace.paused():
            if run.restore(state):
                print(f"Resuming after step {pace.step:,}.", flush=True)

        while True:
            over = pace.step >= config.steps
            evaluating = pace.is_due("evaluate", config.eval_every, at_end=over)
            if evaluating or run.should_save or run.should_stop:
                with pace.paused():
                    if evaluating:
                        evaluate()
                    run.save(state, step=pace.step, interim=not (evaluating or run.should_stop))
                if run.should_stop:
                    print(f"Stopped after step {pace.step:,}.", flush=True)
                    return
            if over:
                break

            left = 1 - pace.step / config.steps if config.decay else 1
            optimizer.param_groups[0]["lr"] = config.lr * left
            means = learn(config, model, optimizer, collect(config, model, envs, device), config.clip_range * left)
            pace.step += config.envs * config.rollout
            figures = dict(zip(FIGURES, means.tolist(), strict=True)) | envs.metrics()
            figures |= {"lr": config.lr * left, "steps_per_second": pace.speed(), "seconds": pace.seconds}
            run.log({"train": figures}, step=pace.step)
            guard.allows_step()

        report_best(run, model, task, model.act, step=pace.step, episodes=config.test_episodes, seed=config.seed)
