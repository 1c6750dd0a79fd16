"""Rewinds, forks, side writers and aliases, as a script sees them."""

import numpy as np
import pytest

import epochal
from tests.support.rest import ok
from tests.support.waiting import wait_for

BEST = {"last": 1, "best": [{"metric": "loss", "mode": "min"}]}


def weights(value=0):
    return {"w": np.full(3, value)}


def test_a_resume_leaves_one_curve_and_the_old_tail_readable(start, client, curve):
    with start() as run:
        for step in range(1, 151):
            run.log({"loss": step if step <= 100 else 1000}, step)
            if step == 100:
                run.save(weights(step), step)
    with start() as run:
        state = weights()
        assert run.restore(state).step == state["w"][0] == 100
        run.log({"loss": 101}, 101)
    assert curve("loss") == [(n, n) for n in range(1, 102)]
    assert curve("loss", superseded=True) == [(n, 1000) for n in range(101, 151)]
    assert client.run(run.id).summary["loss"]["max"] == 101


def test_each_curve_is_rewound_by_log_order(start, curve):
    def epoch(number):
        for batch in (2 * number - 1, 2 * number):
            run.log({"batch": batch}, batch)
            run.log({"counted": batch})
        run.log({"epoch": number}, number)

    with start() as run:
        epoch(1)
        run.save(weights(), 2)
        run.log({"val": 0.5}, 2)
        epoch(2)
    with start() as run:
        run.restore(weights())
        assert (curve("epoch"), curve("val")) == ([(1, 1)], [(2, 0.5)])
        epoch(2)
    assert (curve("batch"), curve("epoch")) == ([(n, n) for n in range(1, 5)], [(1, 1), (2, 2)])
    assert curve("counted") == [(n - 1, n) for n in range(1, 5)]


def test_only_restore_rewinds_and_with_no_checkpoint_it_rewinds_everything(start, curve):
    for step in (1, 2):
        with start() as run:
            run.log({"loss": step}, step)
    assert curve("loss") == [(1, 1), (2, 2)]
    with start() as run:
        assert run.restore(weights()) is None
        run.log({"loss": 0}, 0)
    assert curve("loss") == [(0, 0)]


def test_the_duration_is_the_sum_of_the_attempts(start, client):
    for _ in range(3):
        with start() as run:
            pass
    handle = client.run(run.id)
    assert handle.details()["duration"] == pytest.approx(sum(attempt["duration"] for attempt in handle.attempts()))


def test_the_best_survives_a_resume(start, client, kept):
    for step, loss in enumerate([0.5, 0.6]):
        with start(policy=BEST) as run:
            run.restore(weights())
            run.save(weights(step), step, {"loss": loss})
    assert (client.run(run.id).checkpoint().metrics, kept()) == ({"loss": 0.5}, [0, 1])


def test_a_script_that_forgets_restore_destroys_nothing(start, kept):
    for step in (100, 0):
        with start(policy={"last": 1}) as run:
            run.save(weights(step), step)
    assert kept() == [100, 0]


def test_restore_within_an_attempt_sees_the_save_just_made(start):
    with start() as run:
        run.save(weights(7), 7)
        state = weights()
        assert run.restore(state).step == state["w"][0] == 7


def test_restore_and_restore_files_each_take_their_own_kind(start, tmp_path, caplog):
    (tmp_path / "model.bin").write_text("first")
    with start() as run:
        run.save_files(tmp_path / "model.bin", 1)
    with start() as run:
        assert run.restore(weights()) is None and "restore_files" in caplog.text
        run.save(weights(), 2)
    with start() as run:
        assert run.restore_files(tmp_path / "out").step == 1
    assert (tmp_path / "out/model.bin").read_text() == "first"


def test_a_fork_has_its_history_and_holds_its_source_until_it_saves(start, client, curve, kept, run_id):
    with start(policy={"last": 1}, config={"lr": 1, "depth": 2}) as run:
        run.log({"loss": 1}, 1)
        run.save(weights(1), 1)
        run.flush()
        fork = client.run(run_id).fork(1, config={"lr": 3})
        run.log({"loss": 2}, 2)
        run.save(weights(2), 2)
    assert kept() == [1, 2]
    with start(id=fork.id, config={"lr": 1}) as run:
        state = weights()
        restored = run.restore(state)
        assert (restored.run, state["w"][0], run.config) == (run_id, 1, {"lr": 3, "depth": 2})
        for step in (2, 3):
            run.log({"loss": -step}, step)
            run.save(weights(step), step)
    assert (curve("loss", fork.id), curve("loss")) == ([(1, 1), (2, -2), (3, -3)], [(1, 1), (2, 2)])
    assert (kept(), kept(fork.id)) == ([2], [3])


def test_a_fork_loads_only_the_parts_it_names(start, client):
    with start() as run:
        run.save({"a": 1, "b": 1}, 1)
    with start(id=client.run(run.id).fork(parts=["a"]).id) as run:
        state = {"a": 0, "b": 0, "new": 0}
        run.restore(state)
    assert state == {"a": 1, "b": 0, "new": 0}


def test_a_side_writer_scores_late_changes_no_status_and_is_never_rewound(start, client, curve, kept):
    with start(policy=BEST | {"unscored": 3}) as run:
        for step in (1, 2, 3):
            run.save(weights(step), step)
    with epochal.attach(run.id) as side:
        for step, loss in [(1, 0.9), (2, 0.1), (3, 0.5), (4, 0.0)]:
            side.log({"loss": loss}, step)
        assert side.flush()
        handle = client.run(run.id)
        assert (handle.status, handle.attempt, handle.checkpoint().step, kept()) == ("finished", 1, 2, [2, 3])
    with start() as run:
        run.restore(weights())
    assert len(curve("loss")) == 4


def test_attaching_to_no_run_raises(proxy):
    with pytest.raises(epochal.NotFoundError):
        epochal.attach("no-such-run")
    with pytest.raises(epochal.UsageError):
        epochal.attach("../x")


def test_aliases_pins_and_scores_keep_a_checkpoint(start, client, project, kept):
    with start(policy=BEST) as run:
        handle = client.run(run.id)
        changes = [lambda c: c.alias("production"), lambda c: c.pin(), lambda c: c.score({"loss": 0}), repr, repr]
        for step, change in enumerate(changes):
            run.save(weights(step), step, {"loss": 1})
            run.flush()
            change(handle.checkpoint("latest"))
    assert kept() == [0, 1, 2, 4]
    assert client.checkpoint(project, "@production") == handle.checkpoint("@production") == handle.checkpoint(0)
    assert client.checkpoint(project, metric="loss", mode="min").step == 2
    client.remove_alias(project, "@production")
    handle.checkpoint(1).unpin()
    assert kept() == [2, 4]


def test_a_cancel_sets_should_stop(start, server, client):
    with start() as run:
        assert not run.should_stop
        ok(server.api.post(f"/runs/{run.id}/cancel"))
        wait_for(lambda: run.should_stop)
        run.save(weights(), 1)
    assert (client.run(run.id).status, client.run(run.id).checkpoint("latest").step) == ("cancelled", 1)
