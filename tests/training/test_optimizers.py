import math
import typing

import pytest
import torch
from torch import nn

import epochal
from epochal_worker.training import (
    DeepMindRMSProp,
    EarlyStopping,
    OptimizerName,
    RollingMean,
    Schedule,
    make_optimizer,
)


def test_the_first_steps_of_deepminds_rmsprop():
    weight = nn.Parameter(torch.zeros((), dtype=torch.float64))
    optimizer, moves = DeepMindRMSProp([weight, nn.Parameter(torch.ones(1))]), []
    for _ in range(2):
        before, weight.grad = weight.item(), torch.ones_like(weight)
        optimizer.step()
        moves.append(before - weight.item())
    assert moves == pytest.approx([0.00104257, 0.00079862], abs=5e-9)


def test_groups_go_by_the_first_pattern_that_matches():
    model = nn.Sequential(nn.Linear(1, 2), nn.Linear(2, 3), nn.Linear(3, 4).requires_grad_(False))
    groups = {"*bias": {"lr": 0.2, "weight_decay": 0}, "1.*": {"momentum": 0.5}}
    optimizer = make_optimizer(model, "sgd", groups, lr=0.1, weight_decay=0.01, momentum=0.9, nesterov=True)
    found = [
        ([p.numel() for p in g["params"]], g["lr"], g["weight_decay"], g["momentum"]) for g in optimizer.param_groups
    ]
    assert found == [([2], 0.1, 0.01, 0.9), ([2, 3], 0.2, 0, 0.9), ([6], 0.1, 0.01, 0.5)]


@pytest.mark.parametrize(
    ("name", "groups", "words"),
    [
        ("adma", None, "no optimizer"),
        ("adam", {"*baas": {}}, "gets no parameter"),
        ("adam", {"*": {"rate": 1}}, "'rate'"),
    ],
)
def test_a_typo_is_refused(name, groups, words):
    with pytest.raises(ValueError, match=words):
        make_optimizer(nn.Linear(1, 1), name, groups)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (Schedule("polynomial", 10, power=0.5), {1: 0.00948683, 5: 0.00707107, 9: 0.00316228, 12: 0}),
        (Schedule("staircase", 4, rate=0.5), {3: 0.01, 4: 0.005, 11: 0.0025}),
        (Schedule("exponential", 4, rate=0.25), {2: 0.005, 4: 0.0025}),
        (Schedule("linear", 10, floor=0.1), {0: 0.01, 5: 0.0055, 12: 0.001}),
        (Schedule("cosine", 6, warmup=3), {0: 0.0025, 2: 0.0075, 3: 0.01, 5: 0.0075, 9: 0, 12: 0}),
        (Schedule(), {12: 0.01}),
    ],
)
def test_known_rates(schedule, rates):
    optimizer = make_optimizer(nn.Linear(1, 1), "sgd", lr=0.01)
    scheduler, seen = schedule.attach(optimizer), []
    for _ in range(13):
        seen.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    assert {step: seen[step] for step in rates} == pytest.approx(rates, abs=5e-9)


def test_early_stopping_counts_scores_that_are_not_better_by_enough():
    stopping = EarlyStopping(3, "min", min_change=0.25)
    scores = [math.nan, 2, 1.75, 1.5, 1.3, -math.inf, 1.25]
    assert [stopping.update(score) for score in scores] == [False] * 6 + [True]
    assert stopping.best == 1.5


def test_a_rolling_mean_forgets():
    rolling = RollingMean(2)
    assert math.isnan(rolling.mean)
    for value in (math.inf, 1, 2):
        rolling.add(value)
    assert (rolling.mean, len(rolling)) == (1.5, 2)


@pytest.mark.parametrize("name", typing.get_args(OptimizerName))
def test_every_part_resumes_through_a_checkpoint_to_the_same_bits(name, monkeypatch):
    monkeypatch.setenv("EPOCHAL_MODE", "offline")

    def train(run_id, until):
        torch.manual_seed(0)
        model = nn.Linear(3, 1)
        optimizer = make_optimizer(model, name, {"bias": {"lr": 0.02}}, lr=0.01)
        scheduler, stopping, recent = (
            Schedule("cosine", 8, warmup=2).attach(optimizer),
            EarlyStopping(9, "min"),
            RollingMean(5),
        )
        state = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "stopping": stopping, "recent": recent}
        with epochal.init(id=run_id, resume="allow") as run:
            restored = run.restore(state)
            for _ in range(restored.step if restored else 0, until):
                optimizer.zero_grad()
                (loss := model(torch.randn(4, 3)).square().mean()).backward()
                optimizer.step()
                scheduler.step()
                stopping.update(loss.item())
                recent.add(loss.item())
            run.save(state, until)
        return model.weight.tolist(), model.bias.tolist(), stopping.state_dict(), recent.mean

    halfway = train("cut", 4)
    assert train("cut", 7) == train("whole", 7) != halfway
