"""Each `attempt` stands for a new process: it has a new model, and remembers no stage."""

import csv
import json
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3 import A2C, DQN, PPO, SAC, HerReplayBuffer
from stable_baselines3.common import logger
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import VecNormalize

import epochal
from epochal.integrations import _stages, stable_baselines3
from epochal.integrations._sb3 import calls
from epochal.integrations.stable_baselines3 import EpochalCallback
from tests.support.processes import Worker


def small():
    return {"policy_kwargs": {"net_arch": [4]}, "seed": 0, "device": "cpu"}


class Each(BaseCallback):
    """Acts at some timesteps, and keeps the weights and the timestep that training began with."""

    def __init__(self, actions=()):
        super().__init__()
        self.actions, self.seen = dict(actions), []

    def _on_training_start(self):
        self.began = weights(self.model)

    def _on_step(self):
        self.seen.append(self.num_timesteps)
        return self.actions.get(self.num_timesteps, lambda _: None)(self.model) is not False


def weights(model):
    return torch.nn.utils.parameters_to_vector(model.policy.parameters()).tolist()


def stop(model):
    signal.raise_signal(signal.SIGTERM)


def cartpole(count=2):
    return VecNormalize(make_vec_env("CartPole-v1", count, seed=0))


def ppo(**more):
    return PPO("MlpPolicy", cartpole(), n_steps=16, batch_size=32, n_epochs=1, **small(), **more)


@pytest.fixture
def attempt(server, project, monkeypatch):
    monkeypatch.setenv("EPOCHAL_URL", server.url)
    monkeypatch.setenv("EPOCHAL_TOKEN", server.token)

    @contextmanager
    def start(id=project, **options):
        for known in (_stages._first, _stages._next, stable_baselines3._past_restoring, calls._of_runs):
            known.clear()
        callback = EpochalCallback(project=project, id=id, **options)
        try:
            yield callback
        finally:
            if callback.run:
                callback.run.finish()

    return start


def test_a_training_is_recorded_and_each_score_is_on_the_weights_that_earned_it(
    attempt, client, curves, project, tmp_path
):
    def log_more(model):
        model.logger.record("note", "text")
        model.logger.record("private", 1, exclude="epochal")
        model.logger.record("frame", logger.Image(np.zeros((2, 2, 3), np.uint8), "HWC"), exclude="csv")

    model, evaluated = ppo(learning_rate=lambda left: 0.01 * left + 0.001), {}
    model.set_logger(logger.configure(str(tmp_path), ["csv"]))
    note = Each({step: lambda m: evaluated.update({m.num_timesteps: weights(m)}) for step in (32, 64, 96)})
    evaluation = EvalCallback(cartpole(1), n_eval_episodes=1, eval_freq=16, verbose=0, callback_after_eval=note)
    with attempt(config={"mine": 1}) as callback:
        model.learn(96, [callback, evaluation, Each({40: log_more})])
    model.logger.close()

    run, series = client.run(project), curves(project)
    with (tmp_path / "progress.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert series == {
        name: [(int(row["time/total_timesteps"]), pytest.approx(float(row[name]))) for row in rows if row[name]]
        for name in rows[0].keys() - {"note", "private"}
    }
    assert [(item.name, item.step) for item in run.media()] == [("frame", 64), ("note", 64)]
    wanted = {"algorithm": "PPO", "env": "CartPole-v1", "n_envs": 2, "clip_range": 0.2, "n_steps": 16, "mine": 1}
    wanted |= {"learning_rate": "schedule from 0.011 to 0.001", "policy_kwargs": {"net_arch": [4]}}
    assert wanted.items() <= run.config.items()

    *scored, last = run.checkpoints()
    assert [(one.step, one.metrics["eval/mean_reward"]) for one in scored] == series["eval/mean_reward"]
    assert weights(PPO.load(scored[-1].download(tmp_path / "scored") / "model.zip")) == evaluated[96]
    assert (last.step, last.metrics) == (97, {})
    assert weights(PPO.load(last.download(tmp_path / "last") / "model.zip")) == weights(model) != evaluated[96]
    assert VecNormalize.load(tmp_path / "last/vecnormalize.pkl", cartpole().venv).obs_rms.count > 96


def test_a_stop_saves_and_the_next_start_trains_the_rest(attempt, client, curves, project, tmp_path):
    def script(model, each, folder):
        evaluation = EvalCallback(
            cartpole(1), n_eval_episodes=1, eval_freq=20, verbose=0, best_model_save_path=tmp_path / folder
        )
        with attempt(policy={"best": [{"metric": "eval/mean_reward", "mode": "max"}]}) as callback:
            model.learn(128, [evaluation, callback, each])
        return evaluation

    first = ppo()
    with pytest.raises(SystemExit) as stopped:
        script(first, Each({50: stop}), "here")
    assert (stopped.value.code, client.run(project).checkpoint("latest").step) == (0, 50)

    def check(model):
        assert model.env.obs_rms.count == first.env.obs_rms.count + 2
        assert model.env.ret_rms.count == first.env.ret_rms.count + 2
        assert (tmp_path / "there/best_model.zip").read_bytes() == (tmp_path / "here/best_model.zip").read_bytes()
        assert {int(state["step"]) for state in model.policy.optimizer.state.values()} == {1}

    second, each = ppo(), Each({52: check})
    evaluation = script(second, each, "there")
    assert (each.began, each.seen) == (weights(first), list(range(52, 148, 2)))
    scores = curves(project)["eval/mean_reward"]
    assert [step for step, _ in scores] == [40, 80, 120]
    best = max(scores, key=lambda score: score[1])
    assert evaluation.best_mean_reward == best[1]
    assert [one.step for one in client.run(project).checkpoints()] == [best[0], 146]


def test_the_policy_bounds_a_loop_of_short_calls(attempt, client, project):
    model = A2C("MlpPolicy", "CartPole-v1", **small())
    with attempt(policy={"last": 1}) as callback:
        for _ in range(6):
            model.learn(5, callback, reset_num_timesteps=False)
    assert [one.step for one in client.run(project).checkpoints()] == [5, 10, 15, 20, 30]


@pytest.mark.exhaustive
@pytest.mark.parametrize("reset", [False, True])
def test_a_loop_of_short_calls_keeps_few_checkpoints_and_resumes(attempt, client, curves, project, reset):
    def script(model, stop_in=None):
        with attempt() as callback:
            for call in range(9):
                each = Each({(0 if reset else 32 * call) + 2: stop} if call == stop_in else {})
                model.learn(32, [callback, each], reset_num_timesteps=reset)
                done.append((len(each.seen), model.num_timesteps, each.began))

    done = []
    with pytest.raises(SystemExit):
        script(stopped := ppo(), 7)
    done.clear()
    script(ppo())
    ends = [32] * 7 + [34, 32] if reset else [*range(32, 225, 32), 258, 290]
    assert [one[:2] for one in done] == list(zip([0] * 7 + [16, 16], ends, strict=True))
    assert done[7][2] == weights(stopped)
    assert [step for step, _ in curves(project)["time/fps"]] == [*range(32, 225, 32), 258, 290]
    assert [one.step for one in client.run(project).checkpoints()] == [32, 64, 96, 128, 226, 290]
    script(ppo())
    assert [one[:2] for one in done[9:]] == [(0, end) for end in ends]


@pytest.mark.exhaustive
@pytest.mark.parametrize("reset", [False, True])
def test_each_call_of_learn_resumes_as_itself(attempt, curves, project, reset):
    def script(model, second):
        with attempt() as callback:
            model.learn(1000, [callback, first := Each({40: lambda _: False})])
            between = model.num_timesteps, weights(model)
            model.learn(64, [callback, second], reset_num_timesteps=reset)
        return first.seen, between

    start = 0 if reset else 40
    with pytest.raises(SystemExit):
        script(stopped := ppo(), before := Each({start + 34: stop}))
    assert script(ppo(), after := Each()) == ([], (40, before.began))
    assert (after.began, after.seen[0], after.seen[-1]) == (weights(stopped), start + 36, start + 66)
    assert [step for step, _ in curves(project)["time/fps"]] == [32, 72, 106]


def _dqn(**more):
    return DQN("MlpPolicy", "CartPole-v1", buffer_size=40, learning_starts=10, batch_size=4, **small(), **more)


def _sac():
    return SAC("MlpPolicy", gymnasium.make("Pendulum-v1"), learning_starts=45, batch_size=4, n_steps=2, **small())


def _her():
    env = BitFlippingEnv(4, max_steps=4)
    return DQN(
        "MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, learning_starts=10, buffer_size=99, **small()
    )


@pytest.mark.exhaustive
@pytest.mark.parametrize("make", [_dqn, _sac, _her])
def test_the_replay_buffer_comes_back(attempt, make):
    first, second = make(), make()
    with pytest.raises(SystemExit), attempt() as callback:
        first.learn(60, [callback, Each({51: stop})])

    def check(model):
        ours, theirs = model.replay_buffer, first.replay_buffer
        assert (ours.pos, ours.full, model._n_updates) == (theirs.pos, theirs.full, first._n_updates)
        np.testing.assert_equal([ours.observations, ours.rewards], [theirs.observations, theirs.rewards])
        assert getattr(model, "log_ent_coef", 0) == getattr(first, "log_ent_coef", 0)
        assert getattr(model, "exploration_rate", 0) == getattr(first, "exploration_rate", 0)

    with attempt() as callback:
        second.learn(60, [callback, each := Each({52: check})])
    assert (each.began, each.seen[0]) == (weights(first), 52)


@pytest.mark.exhaustive
def test_without_its_replay_buffer_a_resume_collects_before_it_updates(attempt):
    with pytest.raises(SystemExit), attempt(save_replay_buffer=False) as callback:
        (first := _dqn()).learn(32, [callback, Each({30: stop})])
    updates = {}
    with attempt(save_replay_buffer=False) as callback:
        each = Each({step: lambda m: updates.update({m.num_timesteps: m._n_updates}) for step in (39, 43)})
        _dqn().learn(32, [callback, each]).learn(20, [callback, each], reset_num_timesteps=False)
    assert updates == {39: first._n_updates, 43: first._n_updates + 1}


@pytest.mark.exhaustive
def test_a_checkpoint_leads_back_to_what_was_read_before_the_run_was_opened(attempt, client, project, tmp_path):
    (tmp_path / "map.txt").write_text("map")
    client.log_artifact(project, "maps", tmp_path / "map.txt").download(tmp_path / "maps")
    with attempt() as callback:
        ppo().learn(32, callback)
    made_from = client.run(project).checkpoint("latest").lineage()["made_from"]
    assert [origin["item"]["artifact"] for origin in made_from] == [None, "maps"]


@pytest.mark.exhaustive
def test_saves_by_time_and_by_timesteps_a_fork_with_other_settings_and_misfits(attempt, client, project):
    with attempt(save_freq=25, save_every=0.000001) as callback:
        ppo().learn(64, callback)
    assert [one.step for one in client.run(project).checkpoints()] == [26, 50, 64]

    fork = client.run(project).fork(50, config={"learning_rate": 0.5, "clip_range": 0.1})
    with attempt(fork.id) as callback:
        (model := ppo()).learn(64, [callback, each := Each()])
    assert (each.seen[0], model.policy.optimizer.param_groups[0]["lr"], model.clip_range(1)) == (52, 0.5, 0.1)

    fork = client.run(project).fork(config={"n_steps": 8})
    with pytest.raises(epochal.UsageError, match="n_steps"), attempt(fork.id) as callback:
        ppo().learn(64, callback)
    with pytest.raises(epochal.CheckpointError, match="does not fit"), attempt() as callback:
        A2C("MlpPolicy", cartpole(), device="cpu").learn(64, callback)


@pytest.mark.exhaustive
def test_weights_that_turn_nan_do_not_displace_the_last_healthy_ones(attempt, client, project):
    def spoil(model):
        next(model.q_net.parameters()).data.fill_(np.nan)

    with attempt(save_freq=20, policy={"last": 1}) as callback:
        _dqn().learn(40, [callback, Each({30: spoil})])
    assert client.run(project).checkpoints()[0].step == 20


@pytest.mark.exhaustive
@pytest.mark.parametrize(("start", "fault"), [("fork", "SIGINT"), ("forkserver", "SIGTERM")])
def test_a_signal_that_also_ends_the_environments_processes_still_saves(train, client, curves, project, start, fault):
    train("sb3_subprocesses.py", project, start=start, fault=[64, fault])
    assert [one.step for one in client.run(project).checkpoints()] == [64]
    train("sb3_subprocesses.py", project, start=start)
    assert [step for step, _ in curves(project)["time/fps"]] == [32, 64, 96, 128]
    assert client.run(project).status == "finished"


@pytest.mark.exhaustive
def test_a_job_that_is_killed_goes_on_from_its_checkpoint(server, client, curves, project, tmp_path):
    settings = json.dumps({"start": "fork", "save_freq": 50, "fault": [96, "SIGKILL"]})
    command = [sys.executable, Path(__file__).parent / "scripts/sb3_subprocesses.py"]
    with Worker(server, tmp_path, "--queue", project):
        job = client.submit(
            command=command,
            project=project,
            queue=project,
            retries=1,
            env={"SETTINGS": settings},
            config={"ent_coef": 0.5},
        ).wait(120)
    assert (job.status, job.attempt, job.config["ent_coef"]) == ("finished", 2, 0.5), "".join(job.logs())
    assert [step for step, _ in curves(job.id)["time/fps"]] == [32, 82, 114, 146]


@pytest.mark.exhaustive
def test_a_new_callback_with_the_same_id_goes_on_with_the_run(attempt, client, curves, project):
    with attempt() as callback:
        (model := ppo()).learn(32, callback)
        model.learn(32, again := EpochalCallback(project=project, id=project), reset_num_timesteps=False)
        again.run.finish()
    assert [step for step, _ in curves(project)["time/fps"]] == [32, 64]
    assert [one.step for one in client.run(project).checkpoints()] == [32, 64]
