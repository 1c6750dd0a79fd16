import math
import sys
from itertools import product

import pytest

from epochal.protocol.sweeps import Halving, StartSweep
from epochal_server.auth.access import Principal, Rights
from epochal_server.errors import Invalid
from epochal_server.scheduling.sweeps import halving, sampling, sweeps

SPACE = {
    "lr": {"log_uniform": [1e-6, 1]},
    "x": {"uniform": [0, 1]},
    "depth": {"integers": [1, 3]},
    "hidden": [[8], {"a": 1}, True, 1],
}


def spec(method, parameters=SPACE, **more):
    search = {"metric": "m", "mode": "max", "method": method, "parameters": parameters, "trials": 100}
    return StartSweep.model_validate({"project": "p", "recipe": "r", **search, **more})


def test_a_grid_has_each_combination_once():
    grid = spec("grid", {"a": ["x", "y"], "b": {"integers": [1, 3]}})
    chosen = [tuple(sampling.choose(grid, number, []).values()) for number in range(1, grid.total + 1)]
    assert chosen == list(product("xy", [1, 2, 3]))


def test_random_is_seeded_and_covers_each_range():
    drawn = [sampling.choose(spec("random"), number, []) for number in range(200)]
    assert drawn[7] == sampling.choose(spec("random"), 7, []) != sampling.choose(spec("random", seed=1), 7, [])
    assert {math.floor(math.log10(trial["lr"])) for trial in drawn} == set(range(-6, 0))
    assert {int(trial["x"] * 4) for trial in drawn} == {0, 1, 2, 3}
    assert {trial["depth"] for trial in drawn} == {1, 2, 3}
    assert len({repr(trial["hidden"]) for trial in drawn}) == 4


@pytest.mark.parametrize(("mode", "sign"), [("max", -1), ("min", 1)])
def test_tpe_closes_in_on_the_best_and_avoids_failures(mode, sign):
    pytest.importorskip("optuna")
    drawn = [sampling.choose(spec("random"), number, []) for number in range(40)]
    history = [sampling.Tried(p, None if p["x"] < 0.3 else sign * abs(p["x"] - 0.8)) for p in drawn[1:]]
    history.append(sampling.Tried(drawn[0], None, live=True))
    chosen = [sampling.choose(spec("tpe", mode=mode), number, history) for number in range(41, 50)]
    assert sorted(abs(trial["x"] - 0.8) for trial in chosen)[4] < 0.1
    assert chosen[0] == sampling.choose(spec("tpe", mode=mode), 41, history) != chosen[1]


def test_only_tpe_needs_optuna(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(Invalid, match=r"method: tpe needs Optuna.*epochal\[sweeps\]"):
        sweeps.start(None, Principal("", "ada", frozenset({"submit"}), Rights(everywhere="member")), spec("tpe"), None)
    assert sampling.can_sample(spec("random"))


def test_rungs_end_before_max_step():
    assert [halving.rung_step(Halving(min_step=10, max_step=90), rung) for rung in range(3)] == [10, 30, None]


@pytest.mark.parametrize(
    ("mode", "own", "others", "words"),
    [
        ("max", [0.1], [[]], None),
        ("max", [0.1], [[0.1], [0.1]], None),
        ("max", [0.1], [[None], [None]], None),
        ("max", [0.5], [[0.9], [0.1]], "2 of 3"),
        ("max", [0.5], [[0.9], [0.1], [0.2]], None),
        ("min", [0.5], [[0.9]], None),
        ("min", [0.1, 0.5], [[0.9, 0.4], [0.0]], "step 30"),
        ("min", [None], [], "not finite"),
    ],
)
def test_halving(mode, own, others, words):
    reason = halving.verdict(Halving(min_step=10), "m", mode, own, others)
    assert words in reason if words else reason is None
