import random
from collections import Counter

import pytest
import torch

import epochal
from epochal_worker.training import Replay, Rounds, Schedule

DISCOUNT = 0.5


class Played:
    """Random episodes of several environments in a replay, and the same as plain lists. Each frame is a new number."""

    def __init__(self, capacity, steps, envs=3, stack=3):
        chance = random.Random(steps)
        self.replay, self.stack = Replay(capacity, (), envs=envs, stack=stack, dtype=torch.int64), stack
        self.places, self.oldest = {}, (steps - capacity // envs) * envs
        episodes = [[] for _ in range(envs)]
        for step in range(steps):
            rows = []
            for env, episode in enumerate(episodes):
                frame = step * envs + env
                if episode and episode[-1]["ended"]:
                    row = {"frame": frame, "action": -1, "reward": 99.0, "terminated": False, "ended": False}
                    episodes[env] = []
                else:
                    terminated, ended = chance.choice(
                        [(False, False)] * 6 + [(True, True), (False, True), (True, False)]
                    )
                    row = {"frame": frame, "action": frame, "reward": float(chance.randrange(9))}
                    row |= {"terminated": terminated, "ended": ended}
                    self.places[frame] = episode, len(episode)
                episode.append(row)
                rows.append(row)
            self.replay.add(
                *([row[key] for row in rows] for key in ("frame", "action", "reward", "terminated", "ended"))
            )

    def observation(self, episode, index):
        frames = [episode[max(0, index - back)]["frame"] for back in reversed(range(self.stack))]
        assert min(frames) >= self.oldest
        return frames


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("steps", [12, 30, 31, 100])
@pytest.mark.parametrize("n_step", [1, 3])
def test_transitions_match_the_episodes(steps, n_step):
    played = Played(90, steps)
    sample = played.replay.sample(2000, DISCOUNT, n_step)
    for observation, action, total, following, discount in zip(*(column.tolist() for column in sample), strict=True):
        episode, index = played.places[action]
        taken = []
        for row in episode[index : index + n_step]:
            taken.append(row)
            if row["terminated"] or row["ended"]:
                break
        assert observation == played.observation(episode, index)
        assert following == played.observation(episode, index + len(taken))
        assert total == sum(row["reward"] * DISCOUNT**i for i, row in enumerate(taken))
        assert discount == (0 if taken[-1]["terminated"] else DISCOUNT ** len(taken))


def test_every_transition_is_about_as_likely():
    played = Played(90, 20)
    counts = Counter(played.replay.sample(200_000, DISCOUNT).actions.tolist())
    assert set(counts) == {frame for frame in played.places if frame < 19 * 3}
    assert max(counts.values()) < 1.15 * min(counts.values())


def test_sequences_stop_at_the_end_of_their_episode():
    played = Played(90, 100)
    sample = played.replay.sample_sequences(500, 4)
    for observations, actions, rewards, _, mask in zip(*(column.tolist() for column in sample), strict=True):
        episode, index = played.places[actions[0]]
        rows = [row for row in episode[index : index + 4] if row["action"] >= 0]
        assert mask == [True] * len(rows) + [False] * (4 - len(rows))
        assert rewards == [row["reward"] for row in rows] + [0] * (4 - len(rows))
        assert observations == [played.observation(episode, index + min(i, len(rows))) for i in range(5)]


@pytest.mark.parametrize("steps", [12, 100])
def test_a_replay_resumes_through_a_checkpoint(steps, monkeypatch):
    monkeypatch.setenv("EPOCHAL_MODE", "offline")
    saved, loaded = Played(90, steps).replay, Played(90, 0).replay
    with epochal.init() as run:
        run.save({"replay": saved}, 1)
        expected = saved.sample(50, DISCOUNT, 2)
        run.restore({"replay": loaded})
        torch.testing.assert_close(loaded.sample(50, DISCOUNT, 2), expected)
        with pytest.raises(epochal.CheckpointError, match="another capacity"):
            run.restore({"replay": Played(60, 0).replay})


def test_frames_are_stored_once_and_a_replay_that_cannot_fit_is_refused():
    assert Replay(1000, (84, 84), stack=4).nbytes == 1000 * (84 * 84 + 19)
    with pytest.raises(epochal.UsageError, match="Lower its capacity"):
        Replay(10**12, (84, 84))
    with pytest.raises(ValueError, match="Collect more"):
        Played(90, 3).replay.sample(1, DISCOUNT, 3)


def test_rounds_collect_update_clear_and_step_and_resume():
    replay, events = Replay(10, ()), []
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
    scheduler = Schedule("staircase", rate=0.5).attach(optimizer)

    def update():
        optimizer.step()
        events.append((len(replay), optimizer.param_groups[0]["lr"]))

    def run(rounds):
        return rounds.run(lambda: replay.add(0, 0, 0, False, False), update, clear=replay, scheduler=scheduler)

    first, second = Rounds(3, 1, first_updates=2), Rounds(3, 1, first_updates=2)
    assert next(run(first)) == 1
    second.load_state_dict(first.state_dict())
    assert (list(run(second)), second.updates) == ([2, 3], 4)
    assert events == [(1, 1), (1, 1), (1, 0.5), (1, 0.25)]
