"""`dqn` and `ppo` as jobs. That their defaults solve CartPole on five seeds is shown by `benchmarks.cartpole`."""

import json
import math

import gymnasium as gym
import numpy as np
import psutil
import pytest
import torch

import epochal
from epochal_worker.recipes import dqn, ppo
from epochal_worker.training import DivergedError, tune_torch
from epochal_worker.training.rl import Task
from tests.support.processes import Server, Worker
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

# The recipe, which on its first attempt dies by SIGKILL at an update, once what it has saved is on the server.
KILLED = """
import json, signal, sys
import epochal
from torch.optim.optimizer import register_optimizer_step_post_hook
from epochal_worker.recipes import dqn, ppo

recipe, config, at = globals()[sys.argv[1]], json.loads(sys.argv[2]), int(sys.argv[3])
init, runs = epochal.init, []
epochal.init = lambda **arguments: runs.append(init(**arguments)) or runs[0]

def kill(optimizer, *_):
    if runs[0].attempt == 1 and next(iter(optimizer.state.values()))["step"] == at:
        runs[0].flush()
        signal.raise_signal(signal.SIGKILL)

register_optimizer_step_post_hook(kill)
recipe.train(recipe.Config(**config))
"""
BRIEF = {"eval_episodes": 5, "test_episodes": 5, "device": "cpu"}


class Aim(gym.Env):
    """Shows a number, and charges the squared distance of the action from it."""

    observation_space = action_space = gym.spaces.Box(-5, 5, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.goal, {}

    def step(self, action):
        return self.goal, -float((action - self.goal)[0] ** 2), True, False, {}


gym.register("Aim-v0", Aim)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reinforcement")
    with Server(folder / "server") as server, Worker(server, folder / "worker") as worker:
        yield server, worker


@pytest.fixture
def client(site, monkeypatch):
    monkeypatch.setenv("EPOCHAL_URL", site[0].url)
    monkeypatch.setenv("EPOCHAL_TOKEN", site[0].token)
    with epochal.Client() as client:
        yield client


def train_here(client, recipe, **config):
    with tune_torch(torch.device("cpu"), small=True):  # One thread, as the jobs have. The first weights depend on that.
        recipe.train(recipe.Config(**config))
    return newest(client)


def newest(client):
    return next(iter(client.runs(sort="-created")))


def curve(run, name):
    points = run.scalars(name)
    return dict(zip(points.steps.tolist(), points.values.tolist(), strict=True))


def weights(run, recipe, selector="latest"):
    config = recipe.Config(**run.config)
    model = recipe.build_model(config, Task(config.env))
    run.checkpoint(selector).load({"model": model})
    return model.state_dict()


@pytest.mark.parametrize(
    ("recipe", "config", "killed_at", "resumed_at"),
    [
        (dqn, {"steps": 4000, "hidden": [64], "lr": 0.01, "round_updates": 64, "replay_size": 2000}, 500, "2,500"),
        (ppo, {"steps": 5000, "batch_size": 128, "epochs": 10}, 250, "2,560"),
    ],
    ids=["dqn", "ppo"],
)
def test_a_killed_job_resumes_to_the_same_bits(site, client, project, recipe, config, killed_at, resumed_at):
    name, config = recipe.__name__.rpartition(".")[2], config | BRIEF
    killed = client.submit(command=["python", "-c", KILLED, name, json.dumps(config), str(killed_at)], project=project)
    calm = train_here(client, recipe, **config)
    assert killed.wait(200).status == "finished"
    assert f"Resuming after step {resumed_at}." in site[0].api.get(f"/runs/{killed.id}/console").text

    torch.testing.assert_close(weights(killed, recipe), weights(calm, recipe), rtol=0, atol=0)
    exact = [name for name in calm.summary if "second" not in name]
    assert {"train/reward", "eval/reward", "eval/episodes", "test/reward"} <= set(exact)
    assert {name: curve(killed, name) for name in exact} == {name: curve(calm, name) for name in exact}
    assert list(curve(killed, "test/reward")) == [killed.checkpoint("best").step]
    [clip] = killed.media()
    assert (clip.name, clip.kind, clip.step) == ("test/clip", "video", killed.checkpoint("best").step)
    assert clip.read() == calm.media()[0].read()


@pytest.mark.exhaustive
@pytest.mark.parametrize("recipe", [dqn, ppo], ids=["dqn", "ppo"])
def test_timed_saves_change_neither_the_result_nor_what_is_kept(client, recipe):
    config = {"steps": 2000, "eval_every": 1000} | BRIEF
    calm, timed = train_here(client, recipe, **config), train_here(client, recipe, **config, save_every="0.02s")
    torch.testing.assert_close(weights(timed, recipe), weights(calm, recipe), rtol=0, atol=0)
    assert "replaced" in {checkpoint._info.pruned_why for checkpoint in timed.checkpoints(pruned=True)}
    assert [one.step for one in timed.checkpoints()] == [one.step for one in calm.checkpoints()]


@pytest.mark.exhaustive
def test_ppo_learns_discrete_and_continuous_actions(client):
    assert train_here(client, ppo, steps=5000, **BRIEF).summary["eval/reward"]["max"] > 100  # At random: 22.
    quick = {"env": "Aim-v0", "steps": 5000, "epochs": 5}
    assert train_here(client, ppo, **quick, **BRIEF).summary["test/reward"]["last"] > -0.05  # Untrained: -0.33.


def test_dqn_learns_the_values_of_a_small_task(client):
    lake = {"env": "FrozenLake-v1", "env_options": {"desc": ["SFG"], "is_slippery": False}, "discount": 0.5}
    run = train_here(
        client, dqn, **lake, steps=2500, hidden=[16], lr=0.01, round_updates=64, target_updates=64, **BRIEF
    )
    assert run.summary["test/reward"]["last"] == 1
    assert run.summary["eval/max_q"]["last"] == pytest.approx(1, abs=0.02)
    assert 0.5 < run.summary["eval/mean_max_q"]["last"] < 1 and run.summary["eval/td_error"]["last"] < 0.02


@pytest.mark.exhaustive
def test_pong_is_killed_and_resumes_from_a_slim_checkpoint(site, client, project):
    server, worker = site
    small = {"envs": 4, "batch_size": 4, "round_steps": 16, "replay_size": 2000, "learning_starts": 64}
    config = {"preset": "fast", "env": "ALE/Pong-v5", "save_every": 128, "log_every": 32, **small}
    job = client.submit("dqn", config=config, project=project)
    wait_for(job.checkpoints, "a checkpoint", timeout=120)
    children = psutil.Process(worker.pid).children(recursive=True)
    (process,) = (child for child in children if child.cmdline()[-2:-1] == ["dqn"] and not child.children())
    process.kill()
    console = f"/runs/{job.id}/console"
    wait_for(lambda: "The replay refills" in server.api.get(console).text, "the second attempt", timeout=120)
    resumed = job.checkpoint("latest").step
    wait_for(lambda: job.checkpoint("latest").step > resumed, "a later checkpoint", timeout=120)
    job.cancel()
    assert job.wait(120).status == "cancelled"

    last = job.checkpoint("latest")
    assert job.scalars("train/epsilon").steps.tolist() == list(range(32, last.step + 1, 32))
    losses = curve(job, "train/loss")
    assert all(map(math.isfinite, losses.values())) and min(losses) < resumed < max(losses)
    assert "replay.safetensors" not in {file["path"] for file in last.files}


@pytest.mark.parametrize("recipe", [dqn, ppo], ids=["dqn", "ppo"])
def test_a_diverging_run_names_the_parameter_and_keeps_its_best(client, recipe, monkeypatch):
    step = recipe.Environments.step
    taken = []

    def poisoned(envs, actions):
        outcome = step(envs, actions)
        if len(actions) != BRIEF["eval_episodes"]:
            taken.append(len(actions))
        return outcome._replace(rewards=outcome.rewards * math.nan) if sum(taken) > 1100 else outcome

    monkeypatch.setattr(recipe.Environments, "step", poisoned)
    with pytest.raises(DivergedError, match=r"The gradient of \S*body.0.weight"):
        train_here(client, recipe, hidden=[8], eval_every=1000, **BRIEF)
    run = newest(client)
    assert run.status == "failed" and len(run.checkpoints()) == 1
    assert all(weight.isfinite().all() for weight in weights(run, recipe, "best").values())


def test_a_job_that_cannot_start_has_the_cause_on_its_run(site, client, project):
    job = client.submit("dqn", config={"preset": "nature", "replay_size": 10**10}, project=project)
    assert job.wait(120).status == "failed"
    (attempt,) = site[0].api.get(f"/runs/{job.id}/attempts").json()["items"]
    assert "The replay needs 70750.0 GB" in attempt["error"]
