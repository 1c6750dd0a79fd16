from tests.support.rest import refused


def test_resuming_gives_one_curve_and_keeps_the_old_tail_readable(run):
    run.log("loss", range(1, 101), [1] * 100)
    run.save(100)
    run.log("loss", range(101, 151), [99] * 49 + [-99])
    second = run.reopen().restore()
    assert run.view()["summary"]["loss"] == {"last": 1, "min": 1, "max": 1, "count": 100, "last_step": 100}
    second.log("loss", [101], [2])
    second.restore()
    assert run.curve("loss") == [*((step, 1) for step in range(1, 101)), (101, 2)]
    assert run.scalars("loss", superseded=True)["steps"] == list(range(101, 151))
    assert run.attempts()[1]["restored_step"] == 100


def test_each_curve_is_rewound_by_log_order_not_by_step(run):
    run.send([(0, 1, {"batch": 1}), (1, 2, {"batch": 1}), (2, 1, {"epoch": 1}), (3, None, {"count": 1})])
    run.save(2)
    run.send(
        [
            (4, None, {"system/cpu": 1}),
            (5, 2, {"val": 1}),
            (6, 3, {"batch": 9}),
            (7, 2, {"epoch": 9}),
            (8, None, {"count": 9, "system/cpu": 1}),
        ]
    )
    run.log("side", [7], [1], attempt=None)
    run.reopen().restore().send([(0, None, {"count": 2})])
    assert {name: run.curve(name) for name in run.view()["summary"]} == {
        "batch": [(1, 1), (2, 1)],
        "epoch": [(1, 1)],
        "val": [(2, 1)],
        "count": [(0, 1), (1, 2)],
        "system/cpu": [(0, 1), (1, 1)],
        "side": [(7, 1)],
    }


def test_with_nothing_to_restore_everything_is_superseded(run):
    run.log("x", None, [1, 2])
    second = run.reopen().restore()
    assert run.view()["summary"] == {}
    second.log("x", None, [3])
    assert run.curve("x") == [(0, 3)]


def test_restoring_nothing_discards_nothing_while_there_is_a_checkpoint(run):
    run.save(1, {"x": 1})
    run.reopen().rewind(None)
    assert (run.curve("x"), len(run.restore_points())) == ([(1, 1)], 1)


def test_without_a_restore_only_repeated_steps_are_superseded(run):
    run.log("x", [1, 2, 3], [1, 1, 1])
    run.log("n", None, [1])
    second = run.reopen()
    second.log("x", [2], [2])
    second.log("n", None, [2])
    assert (run.curve("x"), run.curve("x", superseded=True)) == ([(1, 1), (2, 2), (3, 1)], [(2, 1)])
    assert run.curve("n") == [(0, 1), (1, 2)]


def test_three_attempts_leave_one_curve(run):
    run.save(1, {"x": 1})
    run.log("x", [2, 3, 4], [1, 1, 1])
    second = run.reopen().restore()
    second.save(2, {"x": 2})
    second.log("x", [3], [2])
    run.reopen().restore()
    assert run.curve("x") == [(1, 1), (2, 2)]


def test_checkpoints_after_the_restored_one_are_ranked_but_are_not_the_latest(start):
    run = start(policy={"last": 3, "best": [{"metric": "loss", "mode": "min"}]})
    saved = [run.save(step, {"loss": loss}) for step, loss in [(1, 0.9), (2, 0.1), (3, 0.5)]]
    second = run.reopen()
    second.rewind(saved[0]["id"])
    assert run.kept() == {1: ["last"], 2: ["best:loss"], 3: ["resume"]}
    assert [run.select(selector).json()["step"] for selector in ("latest", "best")] == [1, 2]
    second.save(4, {"loss": 0.6})
    assert (list(run.kept()), run.pruned()) == ([1, 2, 4], {3: "superseded"})


def test_a_script_that_forgets_to_restore_destroys_nothing(start):
    run = start(policy={"last": 1})
    run.save(100)
    run.reopen().save(0)
    assert run.kept() == {100: ["resume"], 0: ["last"]}
    third = run.reopen().restore()
    third.save(50)
    assert run.kept() == {100: ["resume"], 50: ["last"]}
    third.save(101)
    assert run.kept() == {101: ["last"]}


def test_an_unknown_checkpoint_rewinds_nothing(api, run):
    run.log("x", [1], [1])
    refused(api.post(f"{run.reopen().attempt_path}/rewind", json={"checkpoint": "nope"}), 404, field="checkpoint")
    assert run.curve("x") == [(1, 1)]
