import math
import threading

import numpy as np
import pytest

import epochal
from tests.support.waiting import wait_for


def test_values_come_back_bit_for_bit(start, client):
    values = [1, math.nan, math.inf, -math.inf, 2, -0.0, 5e-324, 0.1 + 0.2, True, np.float32(0.1), np.array([[3]])]
    with start() as run:
        for step, value in enumerate(values):
            run.log_scalar("loss", value, step)
    expected = np.array([np.asarray(value, float).item() for value in values])
    assert client.run(run.id).scalars("loss").values.tobytes() == expected.tobytes()


def test_bad_steps_are_dropped_alone_and_visibly(start, client, curve, caplog):
    with start() as run:
        for value, step in enumerate([10**10, 50.0, np.int32(7), 0.5, 2**63, math.nan, True, "3"]):
            run.log({"loss": value}, step=step)
    assert curve("loss") == [(7, 2), (50, 1), (10**10, 0)]
    assert client.run(run.id).details()["dropped"] == 5
    assert caplog.text.count("Dropped 'loss'") == 1


@pytest.mark.parametrize("bad", ["text", None, [1, 2], np.zeros(2), 1j, 10**400], ids=lambda bad: type(bad).__name__)
def test_a_bad_value_is_dropped_alone_with_one_warning(start, client, curve, caplog, bad):
    with start() as run:
        for step, value in enumerate([1, bad, bad]):
            run.log({"good": step, "bad": value}, step)
    assert (curve("good"), curve("bad")) == ([(0, 0), (1, 1), (2, 2)], [(0, 1)])
    assert (client.run(run.id).details()["dropped"], caplog.text.count("Dropped 'bad'")) == (2, 1)


def test_a_strict_run_raises_instead(start):
    with start(strict=True) as run:
        for values, step in [({"a": "x"}, 1), ({"a": 1}, 0.5), ({"": 1}, 1), ({"a\n": 1}, 1), ({"a" * 513: 1}, 1)]:
            with pytest.raises(epochal.UsageError, match="Cannot log"):
                run.log(values, step)


def test_a_flood_of_bad_values_does_not_silence_other_warnings(start, proxy, caplog):
    run = start()
    run.log({f"bad{n}": None for n in range(200)})
    proxy.down = True
    run.log({"loss": 1})
    wait_for(lambda: "Training goes on" in caplog.text)


def test_values_without_steps_count_on_across_resumes(start, curve):
    for first in (0, 50):
        with start() as run:
            for value in range(first, first + 50):
                run.log({"a": value, "b": value} if value % 2 else {"a": value})
    assert curve("a") == [(n, n) for n in range(100)]
    assert curve("b") == [(n, 2 * n + 1) for n in range(50)]


def test_any_name_and_nested_dicts(start, curve):
    names = ["MAP@k", "Train Reward:", "acc_%", "huber[δ=1.3]", "../x", "<b>x</b>", "=1+1"]
    with start() as run:
        run.log({**dict.fromkeys(names, 1), "val": {"top": {5: 1}}}, step=0)
    assert [curve(name) for name in [*names, "val/top/5"]] == [[(0, 1)]] * 8


def test_steps_in_any_order_and_twice(start, curve):
    with start() as run:
        for value, step in enumerate([4, 3, 4, -1]):
            run.log({"loss": value}, step)
    assert curve("loss") == [(-1, 3), (3, 1), (4, 0), (4, 2)]


def test_a_value_is_taken_as_it_is_at_the_call(start, curve):
    total = np.zeros(1)
    with start() as run:
        for step in range(2):
            run.log({"total": total}, step)
            total += 1
    assert curve("total") == [(0, 0), (1, 1)]


def test_wide_rows_and_many_rows_are_split(start, client):
    with start() as run:
        run.log({f"layer/{n}": n for n in range(5000)}, 0)
        for step in range(150_000):
            run.log({"loss": step}, step)
    summary = client.run(run.id).summary
    assert (len(summary), summary["layer/4999"]["last"], summary["loss"]["count"]) == (5001, 4999, 150_000)


def test_threads_that_log_and_flush_lose_nothing(start, curve):
    def work(first):
        for step in range(first, 4000, 4):
            run.log({"loss": step}, step)
            if step % 1001 == 0:
                run.flush()

    with start() as run:
        threads = [threading.Thread(target=work, args=(first,)) for first in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert curve("loss") == [(n, n) for n in range(4000)]
