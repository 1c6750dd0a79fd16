"""Logging and saving CUDA tensors, against a stand-in for CUDA. `tests/gpu` has the real thing."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import epochal
from epochal import _cuda
from epochal._state import buffers
from tests.support.cuda import DeviceTensor, Gpu, Stream
from tests.support.waiting import wait_for


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(_cuda, "_values", _cuda._Values())
    gpu = Gpu(monkeypatch.setattr)
    yield gpu
    assert gpu.threads <= {threading.main_thread().name}


def test_a_value_is_logged_as_it_was_and_sent_with_no_call_to_cuda(gpu, start, curve, client):
    with start() as run:
        for step, dtype in enumerate([torch.bfloat16, torch.int64, torch.float64]):
            value = gpu.tensor([[step + 1]], dtype=dtype)
            run.log({"loss": value, "lr": 0.5}, step)
            value.add_(100)
        run.log({"loss": gpu.tensor(float("nan"))}, 3)
        assert len(gpu.stream.queue) == 4
        gpu.stream.run()
        wait_for(lambda: client.run(run.id).summary.get("loss", {}).get("count") == 4)
    np.testing.assert_equal(curve("loss"), [(0, 1), (1, 2), (2, 3), (3, np.nan)])


def test_slots_are_used_again_only_when_written_and_read(gpu, monkeypatch):
    monkeypatch.setattr(_cuda, "_SLOTS", 2)
    unread = [_cuda.fetch(gpu.tensor(number)) for number in (1.0, 2.0)]
    gpu.stream.run()
    _cuda.fetch(gpu.tensor(-1.0))  # Nobody reads it, but its stream has yet to write it.
    gpu.stream = Stream(gpu)
    for number in range(100):
        with torch.inference_mode(number % 3 == 0):
            value = _cuda.fetch(gpu.tensor(number))
        gpu.stream.run()
        assert float(value) == number
    assert (list(map(float, unread)), len(gpu.pinned)) == ([1, 2], 4)


@pytest.mark.parametrize("in_thread", [False, True])
def test_a_cuda_error_loses_only_the_values_behind_it(gpu, start, run_id, curve, client, caplog, in_thread):
    def train():
        with start() as run:
            run.log({"loss": gpu.tensor(1.0), "lr": 0.1}, 0)
            gpu.stream.run()
            run.log({"loss": gpu.tensor(2.0), "lr": 0.2}, 1)
            run.log({"loss": gpu.tensor(3.0)}, 2)
            gpu.is_broken = True

    with ThreadPoolExecutor(1, "script") as pool:
        pool.submit(train).result() if in_thread else train()
    gpu.threads.discard("script_0")
    assert (curve("loss"), curve("lr")) == ([(0, 1)], [(0, 0.1), (1, 0.2)])
    assert client.run(run_id).attempts()[0]["dropped"] == 2
    assert "'loss'" in caplog.text and "device-side assert" in caplog.text


def test_a_signals_handler_may_log_in_the_middle_of_a_log(gpu, monkeypatch):
    values = []

    def interrupted(device):
        monkeypatch.setattr(torch.cuda, "current_stream", gpu.current_stream)
        values.append(_cuda.fetch(gpu.tensor(1.0)))
        return gpu.stream

    monkeypatch.setattr(_cuda, "_SLOTS", 1)
    monkeypatch.setattr(torch.cuda, "current_stream", interrupted)
    values.append(_cuda.fetch(gpu.tensor(2.0)))
    _cuda.await_values()
    assert list(map(float, values)) == [1, 2]


def test_a_gpu_that_hangs_does_not_hold_the_other_values_for_ever(gpu, monkeypatch):
    monkeypatch.setattr(_cuda, "_TIMEOUT_SECONDS", 0)
    with pytest.raises(RuntimeError, match="did not compute"):
        float(_cuda.fetch(gpu.tensor(1.0)))


def test_nothing_is_added_to_a_graph_that_is_being_captured(gpu, start, curve, caplog):
    with start() as run:
        gpu.is_capturing = True
        run.log({"loss": gpu.tensor(1.0), "lr": 0.1}, 0)
        with pytest.raises(epochal.CheckpointError, match="captured"):
            run.save({"w": gpu.tensor([1.0])}, 0)
        gpu.is_capturing = False
    assert (gpu.stream.queue, gpu.pinned, curve("lr")) == ([], [], [(0, 0.1)])
    assert "replay" in caplog.text


def test_a_value_is_waited_for_if_no_memory_can_be_pinned(gpu):
    gpu.can_pin = 0
    assert _cuda.fetch(gpu.tensor(3.0)) == 3


@pytest.mark.parametrize("can_pin", [0, 2, 100])
def test_a_state_is_saved_whole_across_chunks_however_few_can_be_pinned(gpu, start, monkeypatch, can_pin):
    monkeypatch.setattr(buffers, "_CHUNK_BYTES", 4096)
    gpu.can_pin = can_pin
    plain = {
        "turned": torch.rand(40, 50).T,
        "half": torch.rand(3001).bfloat16(),
        "flags": torch.rand(5000) > 0.5,
        "one": torch.tensor(7),
        "none": torch.zeros(0),
    }
    hosted = {"tensor": torch.rand(60, 30).T, "array": np.arange(1500.0)}
    with start() as run:
        run.save({**{name: tensor.as_subclass(DeviceTensor) for name, tensor in plain.items()}, **hosted}, 1)
    assert max(gpu.pinned, default=4096) == 4096 and (len(gpu.pinned) == can_pin or can_pin == 100)
    loaded = {name: tensor * 0 if name != "flags" else ~tensor for name, tensor in (plain | hosted).items()}
    with start() as run:
        run.restore(loaded)
    assert [name for name, tensor in (plain | hosted).items() if not (loaded[name] == tensor).all()] == []


def test_forked_children_free_no_pinned_memory_not_even_at_exit(script, curve, kept):
    process = script(
        """
        import gc, torch
        from tests.support.cuda import Gpu

        gpu = Gpu(setattr)
        loader = torch.utils.data.DataLoader(range(4), num_workers=2, worker_init_fn=lambda _: gc.collect())
        with start() as run:
            for epoch in range(2):
                run.log({"loss": gpu.tensor(1.0)}, epoch)
                run.save({"w": gpu.tensor([1.0])}, epoch)
                run.log({"late": gpu.tensor(1.0)}, epoch)
                assert sum(loader) == 6
            if not (child := os.fork()):
                sys.exit(0)
            assert os.waitpid(child, 0)[1] == 0
        """,
        PYTHONPATH=Path(__file__).parents[2],
    )
    assert process.wait() == 0, process.output
    assert (curve("late"), kept()) == ([(0, 1), (1, 1)], [0, 1])
