import os
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import epochal
from tests.support.waiting import wait_for


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    for module in ("due", "run"):
        monkeypatch.setattr(f"epochal._tracking.{module}.monotonic", lambda: now[0])
    return now


@pytest.mark.parametrize(
    ("mode", "every"), [("online", "10m"), ("offline", 600), ("disabled", timedelta(minutes=10))], ids=str
)
def test_it_is_true_from_the_time_until_a_save(start, monkeypatch, clock, mode, every):
    monkeypatch.setenv("EPOCHAL_MODE", mode)
    with start(save_every=every) as run:
        clock[0] = 1000
        run.restore({"x": 1})
        clock[0] = 1599
        assert not run.should_save
        clock[0] = 1600
        assert run.should_save and run.should_save and not run.should_stop
        clock[0] = 1700
        run.save({"x": 1}, 1)
        clock[0] = 2299
        assert not run.should_save
        clock[0] = 2300
        assert run.should_save


def test_disabled_ranks_do_not_follow_their_own_clocks(monkeypatch, clock):
    monkeypatch.setenv("EPOCHAL_MODE", "disabled")
    monkeypatch.setenv("EPOCHAL_RANK_PROCESS", "")
    with epochal.init(save_every=1, rank=1, world_size=2) as run:
        clock[0] = 1000
        assert not run.should_save


@pytest.mark.parametrize("every", [0, -1, "0m", "soon", "10 minutes", float("nan"), True, [60], timedelta(0)], ids=repr)
def test_a_bad_interval_is_refused(every):
    with pytest.raises(epochal.UsageError, match="save_every"):
        epochal.init(save_every=every)


def test_a_stop_between_the_two_reads_does_not_skip_the_save(start, client, run_id, kept):
    with start() as run:
        for step in range(1, 10):
            if run.should_save:
                run.save({"x": step}, step)
                assert not run.should_save
            if step == 3:
                os.kill(os.getpid(), signal.SIGTERM)
            if run.should_stop:
                break
    assert (step, kept(), client.run(run_id).status) == (4, [4], "cancelled")


def test_a_loop_may_look_at_should_stop_only_after_a_save(start, kept):
    with start() as run:
        assert not run.should_save
        os.kill(os.getpid(), signal.SIGTERM)
        assert run.should_save
        run.save({"x": 1}, 1)
        assert run.should_stop
    assert kept() == [1]


@pytest.mark.parametrize("how", ["SIGINT", pytest.param("SIGTERM", marks=pytest.mark.exhaustive)])
def test_a_script_that_reads_only_should_save_ends_with_the_save(script, client, run_id, kept, curve, how):
    source = """
        run = start()
        for step in range(1, 10):
            run.log({"loss": 1.0}, step)
            if step == 3:
                os.kill(os.getpid(), getattr(signal, sys.argv[1]))
            if run.should_save:
                run.save({"x": step}, step)
        print("published")
    """
    process = script(source, how)
    assert process.wait() == 0 and "published" not in process.output
    assert (kept(), len(curve("loss")), client.run(run_id).status) == ([3], 3, "cancelled")


def test_interim_checkpoints_leave_the_best_alone(start, client, run_id, kept):
    with start(policy={"best": [{"metric": "loss", "mode": "min"}]}) as run:
        for step in range(1, 12):
            metrics = {4: {"loss": 1}, 8: {"loss": 2}}.get(step)
            run.save({"x": step}, step, metrics, interim=not metrics)
            if step == 3:
                assert run.flush() and (kept(), client.run(run_id).details()["warnings"]) == ([3], [])
    assert (kept(), client.run(run_id).checkpoint("best").step) == ([4, 8, 11], 4)
    with start() as run:
        assert run.restore({"x": 0}).step == 11


def test_a_request_is_answered_once_and_its_checkpoint_is_kept(start, client, run_id, kept):
    with start() as run, ThreadPoolExecutor() as pool:
        with pytest.raises(epochal.ConflictError) as refusal:
            client._transport.call("POST", f"/runs/{run_id}/save")
        assert refusal.value.code == "not_listening"
        run.save({"x": 1}, 1)
        assert run.flush() and not run.should_save
        asking = pool.submit(client.run(run_id).save, 60)
        wait_for(lambda: run.should_save, "the request")
        run.save({"x": 2}, 2, interim=True)
        assert asking.result().step == 2 and not run.should_save
        run.save({"x": 3}, 3)
    assert kept() == [1, 2, 3]
    assert [event.kind for event in client.run(run_id).events()].count("save_requested") == 1
    with pytest.raises(epochal.ConflictError) as refusal:
        client.run(run_id).save()
    assert refusal.value.code == "not_running"
