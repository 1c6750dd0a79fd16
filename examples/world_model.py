"""Learns a model of Gymnasium's pendulum from replayed sequences, and swings it up by planning in that model.

As a script:  python world_model.py --id swing    (run it again to go on)
As a job:     epochal submit rounds=30 -- python world_model.py
"""

import argparse

import gymnasium
import numpy as np
import torch
from torch import Tensor, nn

import epochal
from epochal_worker.training import Replay, Rounds, Schedule, Sequences, clip_gradients, make_optimizer

ENVS, EPISODE, MAX_TORQUE = 4, 200, 2.0
DISCOUNT = 0.95
# These bring observations and rewards to about 1 in size.
STATE_SCALE, REWARD_SCALE = np.array([1, 1, 1 / 8], dtype=np.float32), 0.1


def mlp(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, outputs))


class WorldModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.dynamics, self.critic = mlp(3 + 1, 3 + 1), mlp(3, 1)

    def forward(self, state: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The states and rewards that follow from `state`, each predicted from the prediction before it."""
        states, rewards = [], []
        for action in actions.unbind(dim=-2):
            output = self.dynamics(torch.cat([state, action], dim=-1))
            state = state + 0.1 * output[..., :-1]
            states.append(state)
            rewards.append(output[..., -1])
        return torch.stack(states, dim=-2), torch.stack(rewards, dim=-1)

    def value(self, states: Tensor) -> Tensor:
        values: Tensor = 10 * self.critic(states)[..., 0]
        return values


def losses(model: WorldModel, batch: Sequences) -> dict[str, Tensor]:
    states, rewards = model(batch.observations[:, 0], batch.actions)
    # The pendulum only ever runs out of time, so a return always goes on with the value of the last observation.
    returns = model.value(batch.observations[:, -1]).detach()
    for reward, real in zip(batch.rewards.flip(1).T, batch.mask.flip(1).T, strict=True):
        returns = torch.where(real, reward + DISCOUNT * returns, returns)
    return {
        "state": (states - batch.observations[:, 1:])[batch.mask].square().mean(),
        "reward": (rewards - batch.rewards)[batch.mask].square().mean(),
        "value": (model.value(batch.observations[:, 0]) - returns).square().mean(),
    }


@torch.no_grad()
def plan(model: WorldModel, state: Tensor, horizon: int, tries: int = 32) -> Tensor:
    """For each pendulum, the first action of the best of some random plans. A plan changes its action once."""
    actions = (torch.rand(len(state), tries, 2, 1) * 3 - 1.5).clamp(-1, 1)[:, :, torch.arange(horizon) * 2 // horizon]
    states, rewards = model(state[:, None].expand(-1, tries, -1), actions)
    returns = rewards @ DISCOUNT ** torch.arange(horizon) + DISCOUNT**horizon * model.value(states[:, :, -1])
    return actions[torch.arange(len(state)), returns.argmax(dim=1), 0]


def play(model: WorldModel | None, horizon: int, seed: int, replay: Replay | None = None) -> float:
    """The mean reward of one episode in each environment. With no model, it acts at random."""
    envs = gymnasium.make_vec("Pendulum-v1", ENVS, vectorization_mode="sync")
    observations, _ = envs.reset(seed=seed)
    total = 0.0
    # One more step, in which the environments reset, gives the replay the episodes' last observations.
    for _ in range(EPISODE + 1):
        state = torch.as_tensor(observations * STATE_SCALE)
        actions = torch.rand(ENVS, 1) * 2 - 1 if model is None else plan(model, state, horizon)
        observations, rewards, terminated, truncated, _ = envs.step(actions.numpy() * MAX_TORQUE)
        total += float(rewards.mean())
        if replay is not None:
            replay.add(state, actions, rewards * REWARD_SCALE, terminated, terminated | truncated)
    envs.close()
    return total


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--id", help="the run to start or to go on with")
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--updates", type=int, default=150, help="in each round, and twice as many in the first")
    parser.add_argument("--horizon", type=int, default=8, help="the steps in a sequence, and in a plan")
    parser.add_argument("--lr", type=float, default=0.005)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    policy = {"last": 1, "best": [{"metric": "eval/reward", "mode": "max"}]}
    with epochal.init(project="examples", id=args.id, resume="allow", config=args, policy=policy) as run:
        torch.manual_seed(args.seed)
        model = WorldModel()
        optimizer = make_optimizer(model, "adam", lr=args.lr, fused=True)
        scheduler = Schedule("linear", length=args.rounds, floor=0.1).attach(optimizer)
        replay = Replay(20_000, (3,), envs=ENVS, dtype=torch.float32, action_shape=(1,), action_dtype=torch.float32)
        rounds = Rounds(args.rounds, args.updates, first_updates=2 * args.updates)

        def collect() -> None:
            # Whole episodes from a new seed, so that a checkpoint needs nothing from the environments.
            reward = play(model if rounds.round else None, args.horizon, int(torch.randint(2**31, ())), replay)
            run.log({"round/reward": reward}, step=rounds.round + 1)

        def update() -> None:
            parts = losses(model, replay.sample_sequences(64, args.horizon))
            optimizer.zero_grad()
            torch.autograd.backward(10 * parts["state"] + parts["reward"] + 0.1 * parts["value"])
            norm = clip_gradients(model.parameters(), global_norm=1)
            optimizer.step()
            run.log({"loss": parts, "gradient_norm": norm}, step=rounds.updates)

        state = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "replay": replay, "rounds": rounds}
        run.restore(state)
        for number in rounds.run(collect, update, scheduler=scheduler):
            reward = play(model, args.horizon, seed=0)
            print(f"round {number}  eval/reward {reward:.0f}")
            run.save(state, step=rounds.updates, metrics={"eval/reward": reward})
            if run.should_stop:
                break


if __name__ == "__main__":
    main()
