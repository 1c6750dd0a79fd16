"""A routine decision, which leaves old checkpoints out, is the one that looking at all of them gives."""

import random

import pytest

from tests.support.rest import Run, ok

BEST = [{"metric": "acc", "mode": "max", "keep": 2}]
POLICIES = [
    {},
    {"last": 30},
    {"last": 2, "every": 3, "best": BEST},
    {"max_bytes": 1500},
    {"last": 35, "every": 4, "max_bytes": 1700},
    {"best": [{"metric": "misspelt", "mode": "min"}]},
]


def _first_reasons(kept):
    """Once the first of an interval has been pruned, a second decision gives `every` to the next."""
    return {step: reasons[0] for step, reasons in kept.items()}


@pytest.mark.slow
@pytest.mark.parametrize("new_server", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=[pytest.mark.exhaustive] * (n > 0)) for n in range(len(POLICIES))]
)
def test_a_full_decision_changes_nothing(api, project, seed):
    choose, run = random.Random(seed), Run.start(api, project)
    ok(api.put(f"{run.path}/policy", json=POLICIES[seed]))
    for step in range(110):
        own = choose.randbytes(choose.choice([20, 20, 40, 300 if step % 50 == 49 else 30]))
        saved = run.save(step, {"acc": choose.random()}, {"model.pt": [b"frozen %d" % (step // 7) * 3, own]})
        if step % 23 == 22:
            ok(api.put(f"{run.path}/checkpoints/{saved['id']}/pin"))
        if step == 80:
            run.log("acc", [choose.choice(list(run.kept()))], [2], attempt=None)
        if step > 30 and step % 4 == 0:
            full = ok(api.put(f"{run.path}/policy", params={"dry_run": True}, json=POLICIES[seed]))
            reasons = {found["step"]: found["kept_by"] for found in full["kept"]}
            assert (_first_reasons(reasons), full["pruned"]) == (_first_reasons(run.kept()), [])
    assert len(run.kept()) >= 30
    assert [found["step"] for found in run.restore_points()] == list(run.kept())[:-21:-1]


def test_a_long_list_comes_in_pages(api, project):
    run = Run.start(api, project)
    for step in range(4):
        run.save(step, files={f"{number}.txt": b"" for number in range(7000)})
    first = ok(api.get(f"{run.path}/checkpoints"))
    rest = ok(api.get(f"{run.path}/checkpoints", params={"cursor": first["next_cursor"]}))
    assert [[found["step"] for found in page["items"]] for page in (first, rest)] == [[0, 1, 2], [3]]
    assert rest["next_cursor"] is None


def test_late_scores_for_the_newest_few_do_not_speak_for_those_that_rest(api, project):
    run = Run.start(api, project, policy={"last": 2, "best": BEST})
    for step in range(10, 610, 10):
        run.save(step)
        if step == 10:
            run.log("acc", [step], [0.1], attempt=None)
        run.log("acc", [step + 3], [0.2])
    for step in range(420, 600, 10):
        run.log("acc", [step], [step], attempt=None)
    assert len(run.kept()) == 60


def test_a_state_is_judged_by_the_last_of_its_sort_however_old(api, project):
    run = Run.start(api, project)
    for step, parts in enumerate([["model"], *[["model", "ema"]] * 27, ["model"]]):
        run.save(step, files={f"{part}.safetensors": b"w" for part in parts}, kind="state", parts=parts)
    assert not any(checkpoint["export"] for checkpoint in run.checkpoints())
