"""What counts as a divergence, from series alone."""

import numpy as np
import pytest

from epochal.protocol.batch import Group
from epochal_server.lifecycle import rollback_rules
from epochal_server.scalars import streaks, tail

NAN, INF = float("nan"), float("inf")


def follow(series, every=1, size=7, seconds=0.01):
    """The streaks after each request of `size` rows."""
    values, known = np.array(list(series.values()), np.float64).T, dict.fromkeys(series, streaks.Streak())
    for start in range(0, len(values), size):
        rows = np.arange(start, min(start + size, len(values)))
        group = Group(tuple(series), rows + 1, rows * every, (rows * seconds * 1e6).astype(np.int64), values[rows])
        arrived = tail.split([(1, [group])])
        finite_loss = streaks.last_finite_loss(arrived)
        known = {name: streaks.advance(streak, arrived[name], finite_loss) for name, streak in known.items()}
        yield known


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize(
    ("series", "spacing"),
    [
        ({"loss": [1] * 10 + [NAN] * 50}, {}),
        ({"train/loss": [1] * 10 + [INF] * 50}, {}),
        ({"valLoss": [1] * 10 + [NAN] * 4}, {"every": 500}),
        ({"epoch_loss": [1] * 10 + [NAN] * 4}, {"seconds": 300}),
        ({"loss/box": [1] * 10 + [NAN] * 50, "loss/unused": [0] * 60}, {}),
        ({"loss": [INF] * 5 + [1] * 5 + [NAN] * 50, "precision": [NAN] * 60}, {}),
    ],
)
def test_a_loss_that_stays_away_has_diverged_at_its_first_bad_step(series, spacing, size):
    *_, last = follow(series, size=size, **spacing)
    assert streaks.has_diverged(last)
    (name,) = streaks.involved(last)
    assert (name, last[name].step) == (next(iter(series)), 10 * spacing.get("every", 1))


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize(
    "series",
    [
        {"loss": [1] * 400, "precision": [0.5] * 5 + [NAN] * 395},
        {"mean_return": [NAN] * 50 + [3] + [NAN] * 349},
        {"loss": [NAN] * 300 + [1] * 100},
        {"loss": [INF] * 18 + [1] * 50 + [INF] * 20 + [1] * 50 + [NAN] * 2 + [1, INF]},
        {"loss": [1] * 100, "grad_norm": [INF] * 16 + [1] * 10 + [NAN] * 74},
        {"loss": [1] * 100, "loss/mask": [1] + [NAN] * 99},
        {"loss": ([NAN] * 99 + [1]) * 3 + [NAN] * 99},
        {"loss_scale": [1] + [INF] * 99},
    ],
)
def test_what_is_nan_by_nature_or_skipped_is_no_divergence(series, size):
    history = list(follow(series, size=size))
    assert not any(map(streaks.has_diverged, history))
    assert not streaks.left_at_the_end(history[-1], 1, has_failed=False)


def test_the_weights_are_worth_a_look_only_while_no_loss_is_finite():
    assert not any(map(streaks.in_doubt, follow({"loss": [1] * 99, "precision": [1] + [NAN] * 98})))
    assert not any(map(streaks.in_doubt, follow({"loss": [INF] * 18 + [1]}, size=1)))
    *_, hidden = follow({"train/loss": [1] + [0] * 9, "train/grad_norm": [1] + [NAN] * 9})
    assert streaks.in_doubt(hidden) == ["train/grad_norm"]


@pytest.mark.parametrize(
    ("error", "blames"),
    [
        ("epochal_worker.training.gradients.DivergedError: The gradient of 0.weight", True),
        ('  File "t.py", line 3\n    assert torch.isfinite(loss)\n           ^^^^^^\nAssertionError', True),
        ("[rank1]: ValueError: Expected parameter loc to satisfy Real(), but found:\n[rank1]: tensor([[nan, nan", True),
        ("RuntimeError: Function 'MulBackward0' returned nan values in its 0th output.", True),
        ("step 7\nLoss is nan, stopping training", True),
        ("precision nan\nKeyError: 'nan'", False),
        ("    x = kl_divergence(p, q).isnan()\nRuntimeError: size mismatch", False),
        ("FileNotFoundError: /data/nan/file", False),
        ("ValueError: no nanoseconds", False),
    ],
)
def test_an_error_may_tell_of_nan(error, blames):
    assert streaks.blames_nan(error) == blames


def test_a_rollback_sets_values_and_scales_numbers():
    config = {"lr": 0.3, "warmup": 25, "rate": 1, "glob": "a", "opt": {"eps": 1e-8}}
    wanted = {"lr": "*0.1", "warmup": "*1.5", "rate": "*.5", "glob": "*.png", "opt": {"eps": "*10"}, "gone": "*2"}
    changed = {"lr": 0.03, "warmup": 38, "rate": 0.5, "glob": "*.png", "opt": {"eps": 1e-7}}
    assert rollback_rules.changes(wanted, config) == changed
