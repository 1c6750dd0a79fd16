"""Seeded random sequences of W&B's calls, one run for each seed. It writes down what the calls answer."""

import json
import random
import sys
from pathlib import Path

import numpy as np
import wandb

NAMES = ["loss", "acc", "val/loss", "val/acc", "epoch", "best", "mean", "first", "unlisted"]
DEFINITIONS = [
    ("val/*", {"step_metric": "epoch"}),
    ("acc", {"step_metric": "epoch", "step_sync": False}),
    ("best", {"summary": "max"}),
    ("mean", {"summary": "mean", "step_metric": "tokens"}),
    ("first", {"summary": "first"}),
    ("unlisted", {"summary": "none", "hidden": True}),
    ("inner.low", {"summary": "min"}),
]


def number(dice):
    value = dice.randint(-40, 40) / 4
    return dice.choice(
        [value, value, int(value), np.float32(value), np.int64(value), np.array(value), np.array([value])]
    )


def row(dice):
    values = {name: number(dice) for name in dice.sample(NAMES, dice.randint(0, 4))}
    extras = {
        "inner": {dice.choice(["low", "other"]): number(dice), "deep": {"er": number(dice)}},
        "odd": dice.choice([float("nan"), float("inf"), True, False]),
        "note": dice.choice(["cat", "dog", "a long naïve text"]),
        "list": dice.choice([[1, 2.5], np.arange(3), ("a", "b")]),
        "nothing": None,
        "_step": 7,
    }
    return values | {name: value for name, value in extras.items() if dice.random() < 0.08}


def play(seed, project):
    dice, answers = random.Random(seed), []
    run = wandb.init(project=project, id=f"{project}-{seed}", config={"seed": seed, "model": {"depth": 2}})
    for name, rule in dice.sample(DEFINITIONS, dice.randint(0, len(DEFINITIONS))):
        wandb.define_metric(name, **rule)
    for _ in range(60):
        luck = dice.random()
        if luck < 0.75:
            step = run.step + dice.choice([-3, -1, 0, 0, 1, 1, 4]) if dice.random() < 0.45 else None
            wandb.log(row(dice), step=step, commit=dice.choice([None, None, None, False, True]))
        elif luck < 0.85:
            run.summary[dice.choice(["loss", "note", "score"])] = dice.choice([dice.random(), "done", [1, 2]])
        elif luck < 0.88 and "score" in run.summary:
            del run.summary["score"]
        elif luck < 0.94:
            wandb.config.update({dice.choice("abc"): dice.choice([1, 0.5, "x", [1], None])}, allow_val_change=True)
        else:
            try:
                setattr(wandb.config, dice.choice("ade"), dice.choice([1, 2]))
            except Exception as error:
                answers.append(type(error).__name__)
        answers.append(run.step)
        if dice.random() < 0.1:
            answers.append({name: run.summary.get(name) for name in [*NAMES, "inner", "note", "score", "_step"]})
    answers.append(dict(run.config))
    run.finish()
    return answers


with Path("answers.json").open("w") as file:
    json.dump({seed: play(seed, sys.argv[1]) for seed in range(*map(int, sys.argv[2:]))}, file)
