"""What counts as a stall, and which rank is to blame."""

import pytest

from epochal._stalls.judging import Judge, Pulse, combine
from epochal.protocol.stacks import Frame, Stack, Thread, fit, summarize


def changes(judge, pulse_at, seconds):
    return [(now, change) for now in range(seconds) if (change := judge.advance(Pulse(**pulse_at(now)), 1))]


def working(marks, **rest):
    return {"is_open": True, "is_working": True, "marks": marks, **rest}


@pytest.mark.parametrize(
    ("pulse_at", "restart"),
    [
        pytest.param(lambda now: working(now), None, id="a quiet loop"),
        pytest.param(lambda now: working(min(now, 5), printed=now, busy=now), 15, id="a hang under a chatty watchdog"),
        pytest.param(lambda now: working(1, is_paused=now <= 700), 710, id="a long restore, and then a hang"),
        pytest.param(lambda now: working(now) if now > 90 else {"is_open": True}, None, id="a long compile"),
        pytest.param(lambda now: {"is_open": True}, 100, id="a hang before the first step"),
        pytest.param(lambda now: {"is_open": True, "printed": now}, 599, id="the same, with output"),
        pytest.param(lambda now: {"printed": now}, None, id="output without the SDK"),
        pytest.param(lambda now: {"printed": 1}, 10, id="silence without it"),
        pytest.param(lambda now: {"printed": 1, "is_expected": True}, 100, id="a hang before init"),
        pytest.param(lambda now: {}, 99, id="never any output"),
        pytest.param(lambda now: {"printed": 1, "busy": now}, 108, id="imports that never end"),
        pytest.param(lambda now: working(now) if now < 5 else {"busy": now}, 105, id="a hang after the run's end"),
        pytest.param(lambda now: working(now) if now % 100 < 5 else {}, None, id="a slow exit, and another run"),
    ],
)
def test_a_job_is_restarted_only_when_it_makes_no_progress(pulse_at, restart):
    assert changes(Judge(600, 10), pulse_at, 1000) == ([(restart, "restart")] if restart else [])


def test_a_long_evaluation_is_recorded_once_and_a_hang_still_is():
    def pulse_at(now):
        return working(sum(step % 30 < 5 for step in range(min(now, 300) + 1)))

    assert changes(Judge(10), pulse_at, 500) == [(14, "stalled"), (30, "progressing"), (378, "stalled")]


def test_a_stall_is_recorded_before_a_late_restart():
    assert changes(Judge(10, 50), lambda now: working(1), 200) == [(10, "stalled"), (50, "restart")]


def test_output_on_one_node_does_not_hide_a_hang_of_the_sdk_on_another():
    assert combine([Pulse(**working(3)), Pulse(printed=7)]) == Pulse(**working(3, printed=7))


PLACES = {
    "s": ["train.py:9"],
    "i": ["train.py:20"],
    "c": ["site-packages/torch/distributed/distributed_c10d.py:5", "train.py:12"],
    "b": ["site-packages/torch/autograd/graph.py:5", "train.py:11"],
    "m": ["python3.11/selectors.py:4", "site-packages/epochal/_tracking/ranks/leader.py:7", "train.py:14"],
    "l": ["python3.11/queue.py:4", "site-packages/torch/utils/data/dataloader.py:7", "train.py:8"],
    "x": [],
}


def stack(rank, place):
    frames = [Frame(file=file, line=line, function="f") for file, line in (own.split(":") for own in PLACES[place])]
    threads = [Thread(name="MainThread", frames=frames)] if frames else []
    return Stack(rank=rank, state="answered" if frames else "stopped", threads=threads)


@pytest.mark.parametrize(
    ("places", "differs", "line"),
    [
        ("s", [], 9),
        ("cs", [1], 9),
        ("sm", [0], 9),
        ("bl", [1], 8),
        ("bc", [0], 11),
        ("cx", [1], None),
        ("cc", [], 12),
        ("si", [], 9),
        ("iisi", [2], 9),
        ("iici", [2], 12),
        ("ccsi", [2, 3], 9),
    ],
)
def test_the_rank_that_differs_is_the_one_that_the_others_wait_for(places, differs, line):
    found = summarize([stack(None, "s"), *(stack(rank, place) for rank, place in enumerate(places))])
    assert (found.differs, found.where) == (differs, line and f"train.py:{line} in f")


def test_stacks_are_bounded_and_keep_where_each_rank_is():
    thread = Thread(name="t", frames=[Frame(file="f" * 100, line=line, function="f") for line in range(100)])
    cut = fit([Stack(rank=rank, state="answered", threads=[thread] * 20) for rank in range(8)], 100_000)
    assert sum(len(own.model_dump_json()) for own in cut) <= 100_000
    assert [(own.frames[0].line, len(own.threads)) for own in cut] == [(0, 10)] * 8
