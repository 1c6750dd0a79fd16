"""A CUDA tensor is logged without waiting for the GPU."""

from types import SimpleNamespace

import pytest
import torch

from epochal._tracking.rows import Rows
from epochal._tracking.values import DeviceValue


@pytest.fixture
def gpu(monkeypatch):
    """Stands in for a stream whose copies end only when awaited. Copying None ends in a CUDA error."""
    queue, waits = [], []

    class Event:
        def record(self, stream):
            self.host, self.value = queue.pop()

        def synchronize(self):
            waits.append(self)
            if self.value is None:
                raise RuntimeError("CUDA error: device-side assert triggered")
            self.host.fill_(self.value)

    def value(number):
        def to(device, non_blocking):
            assert (device, non_blocking) == ("cpu", True)
            queue.append((torch.tensor(-1.0), number))
            return queue[-1][0]

        return DeviceValue(SimpleNamespace(device="cuda:0", detach=lambda: SimpleNamespace(to=to)))

    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: None)
    return SimpleNamespace(value=value, waits=waits)


def taken(rows):
    return sorted(
        (step, name, value)
        for groups in rows.take()
        for group in groups
        for step, values in zip(group.steps.tolist(), group.values.tolist(), strict=True)
        for name, value in zip(group.names, values, strict=True)
    )


def test_values_are_awaited_only_when_the_rows_are_taken(gpu):
    rows, pending = Rows(), [gpu.value(value) for value in (1.0, 4.0, 5.0)]
    for step, values in enumerate([[pending[0], 2.0], [3.0, 3.5], pending[1:]]):
        rows.add(("a", "b"), step, values)
    assert not gpu.waits
    assert taken(rows) == [(0, "a", 1), (0, "b", 2), (1, "a", 3), (1, "b", 3.5), (2, "a", 4), (2, "b", 5)]
    rows.add(("a", "b"), 3, [6.0, 7.0])
    assert taken(rows) == [(3, "a", 6), (3, "b", 7)]


def test_a_cuda_error_loses_only_the_calls_that_waited_for_the_gpu(gpu):
    rows = Rows()
    for step, value in enumerate([1.0, gpu.value(None), gpu.value(3.0)]):
        rows.add(("a",), step, [value])
    rows.add(("b",), 0, [gpu.value(None)])
    assert taken(rows) == [(0, "a", 1), (2, "a", 3)]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_logging_a_cuda_tensor_neither_waits_nor_sees_later_changes(start, curve):
    value = torch.zeros((), device="cuda")
    with start() as run:
        run.log({"loss": value.add_(1)}, 0)  # Loads the kernel and pins memory, which may wait.
        assert run.flush(60)
        torch.cuda._sleep(5 * 10**9)  # Cycles: seconds of work are queued ahead of the value.
        queued = torch.cuda.Event()
        queued.record()
        run.log({"loss": value.add_(1)}, 1)
        assert not queued.query()
        value.add_(100)
    assert curve("loss") == [(0, 1), (1, 2)]
