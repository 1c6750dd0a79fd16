import json
import math
import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from fractions import Fraction

import numpy as np
import pandas
import pytest
import torch

import epochal
from epochal._histograms import binning
from epochal.cli.export import export
from epochal.protocol import bins
from tests.support.proxy import Fault, once

RANDOM = np.random.default_rng(0)
NORMAL = RANDOM.normal(size=70_001)
MOST = np.finfo(float).max
AWKWARD = {
    "normal": NORMAL.astype(np.float32),
    "empty": np.zeros((0, 3), np.float32),
    "constant": np.full(5, -2.5, np.float32),
    "zeros": np.zeros(5),
    "one": np.array(7.0),
    "nonfinite": np.array([np.nan, 1, np.inf, -np.inf, np.nan, 3], np.float32),
    "nothing finite": np.array([np.nan, np.inf]),
    "huge": np.array([-MOST, -5e-324, 0, 1, MOST]),
    "huge float32": np.array([-3.4e38, -1e-45, 1e-45, 3.4e38], np.float32),
    "denormal": np.array([-5e-324, 0, 5e-324, 2e-322]),
    "denormal float32": np.array([-1e-45, 0, 3e-45], np.float32),
    "neighbours": np.array([1e15, np.nextafter(1e15, 2e15)]),
    "neighbours float32": np.array([-1e30, np.nextafter(np.float32(-1e30), 0)], np.float32),
    "half": np.array([-65504, 6e-8, 65504], np.float16),
    "whole": np.array([3, 3, 4, 9], np.int8),
    "large whole": np.array([2**40, 2**40 + 1]),
    "bool": np.array([True, False, True]),
}


@pytest.fixture(params=["array", "host", "device", "deterministic device"])
def binned(request, monkeypatch):
    """A device's way runs on the CPU here."""
    if "device" in request.param:
        monkeypatch.setattr(binning, "is_on_host", lambda _: False)
        monkeypatch.setattr(binning, "_DEVICE_PIECE", 30_000)
        monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: request.param != "device")
    return lambda values: binning.bin_all([values if request.param == "array" else torch.as_tensor(values)])[0]


def assert_true(found, values):
    [(entry, _)] = bins.unpack(bins.pack([bins.Entry("x", 0, 0, found)]))
    found, values = entry.bins, np.asarray(values, float).ravel()
    finite = values[np.isfinite(values)]
    assert (found.nan, found.posinf, found.neginf) == (
        *(np.isnan(values).sum(), np.isposinf(values).sum(), np.isneginf(values).sum()),
    )
    assert found.counts.sum() == len(finite)
    if len(finite):
        edges = found.all_edges()
        holders = np.searchsorted(edges, finite, "right").clip(max=len(edges) - 1) - 1
        assert found.counts.tolist() == np.bincount(holders).tolist()
        assert (found.min, found.max) == (finite.min(), finite.max())
        size = np.abs(finite).max()
        mean = float(sum(map(Fraction, finite)) / len(finite)) if len(finite) < 100 else finite.mean()
        assert found.mean == pytest.approx(mean, abs=size * 1e-5)
        assert found.norm == pytest.approx(math.hypot(*finite), rel=1e-4, abs=0)


def test_awkward_values_give_true_histograms(binned):
    for values in AWKWARD.values():
        assert_true(binned(values), values)
    assert binned(AWKWARD["whole"]).all_edges().tolist() == list(range(3, 11))
    assert len(binned(AWKWARD["normal"]).counts) >= 32
    for _ in range(30):
        centre, spread = 10.0 ** RANDOM.uniform(-44, 37, 2)
        values = (RANDOM.choice([-1, 0, 1]) * centre + spread * NORMAL[:50]).astype(RANDOM.choice(["f4", "f8"]))
        assert_true(binned(values), values)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_every_kind_of_tensor_is_binned(binned):
    dense = torch.from_numpy(NORMAL[:120]).float().reshape(2, 3, 4, 5)
    holed = dense.relu().reshape(6, 20) + 3 * (dense > 0).reshape(6, 20)
    repeated = torch.sparse_coo_tensor([[1, 1]], [[1.0, 2.0], [3.0, 4.0]], (3, 2), check_invariants=True)
    kinds = [dense.bfloat16(), dense.to(torch.float8_e4m3fn), dense.contiguous(memory_format=torch.channels_last)]
    for tensor in (*kinds, dense[:, ::2], dense.clone().requires_grad_(), holed.to_sparse(), holed.to_sparse_csr()):
        assert_true(binned(tensor), tensor.detach().to_dense().double().numpy())
    assert_true(binned(repeated), [0, 0, 4, 6, 0, 0])


def test_histograms_arrive_once_and_bad_ones_are_dropped_alone(start, proxy, client, run_id, caplog, tmp_path):
    proxy.rule = once(Fault.DROP_REPLY, "POST", "/histograms")
    with start() as run:
        for name, values in AWKWARD.items():
            run.log_histogram(name, values, 3)
        run.log_histogram("counted", [1, 2])
        run.log_histogram("counted", [torch.tensor(3.0)], 10)
        run.log_histogram("counted", [2, 0, 0.5], edges=torch.tensor([-1, 0, 8, 9]))
        bad = {"text": ["a"], "none": None, "complex": torch.ones(1) * 1j, "ragged": [[1], [1, 2]], "": [1]}
        for name, values in bad.items():
            run.log_histogram(name, values)
        run.log_histogram("step", [1], 0.5)
        for counts, edges in ([1], [0]), ([-1], [0, 1]), ([1], [1, 0]), ([1], [0, np.inf]), ([1] * 2049, range(2050)):
            run.log_histogram("edges", counts, edges=edges)
        with epochal.attach(run_id) as beside:
            beside.log_histogram("beside", [1], 5)
    handle = client.run(run_id)
    assert len(proxy.faults) == 1
    assert sorted(handle.histogram_names()) == sorted([*AWKWARD, "counted", "beside"])
    assert handle.attempts()[0]["dropped"] == 11
    assert "'ragged'" in caplog.text
    first, second, third = handle.histograms("counted")
    assert (first.step, second.step, third.step) == (0, 10, 11)
    assert (third.counts.tolist(), third.edges.tolist()) == ([2, 0, 0.5], [-1, 0, 8, 9])
    [odd], [huge], [empty] = map(handle.histograms, ("nonfinite", "huge", "empty"))
    assert (odd.nan, odd.posinf, odd.neginf, odd.mean, odd.counts.sum()) == (2, 1, 1, 2, 2)
    assert (huge.edges[0], huge.edges[-1], huge.norm) == (-MOST, MOST, math.inf)
    assert (len(empty.counts), math.isnan(empty.min)) == (0, True)
    with pytest.raises(epochal.NotFoundError, match="counted"):
        handle.histograms("countd")

    for suffix, read in ("csv", pandas.read_csv), ("parquet", pandas.read_parquet):
        export([run_id], path := tmp_path / f"all.{suffix}", histograms=True)
        rows = read(path).set_index(["name", "step"])
        assert (len(rows), rows.nan["nonfinite", 3], rows.norm["huge", 3]) == (len(AWKWARD) + 4, 2, math.inf)
        assert [json.loads(rows[key]["counted", 11]) for key in ("counts", "edges")] == [[2, 0, 0.5], [-1, 0, 8, 9]]


def test_they_rewind_and_fork_with_the_run(start, client, run_id, curve):
    def train(run, steps, value):
        for step in steps:
            if step == 2:
                run.save({"w": np.zeros(1)}, step)
            run.log_histogram("h", [value], step)
            run.log({"loss": value}, step)

    def seen(run):
        return [(one.step, one.mean) for one in client.run(run).histograms("h")]

    with start() as run:
        train(run, range(6), 1)
    fork = client.run(run_id).fork(2)
    with start() as run:
        run.restore({"w": np.zeros(1)})
        train(run, [0, 3], 2)
    assert seen(run_id) == curve("loss") == [(0, 2), (1, 1), (2, 1), (3, 2)]
    assert seen(fork.id) == curve("loss", fork.id) == [(0, 1), (1, 1), (2, 1)]


@pytest.mark.exhaustive
@pytest.mark.parametrize("mode", ["online", "offline"])
def test_those_of_a_pools_workers_and_of_watch_arrive_also_by_sync(start, client, run_id, spooled, monkeypatch, mode):
    monkeypatch.setenv("EPOCHAL_MODE", mode)
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with start() as run:
        run.watch(model, every=2)
        for step in range(4):
            model(torch.ones(2)).sum().backward()
            optimizer.step()
            run.log({"loss": 1}, step)
        run.log_histogram("own", [1], 0)
        for method in ("fork", "spawn"):
            with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
                list(pool.map(run.log_histogram, [method] * 6, [[n] for n in range(6)], range(6)))
    monkeypatch.delenv("EPOCHAL_MODE")
    subprocess.run([sys.executable, "-m", "epochal", "sync"], check=True)
    handle = client.run(run_id)
    found = {name: [one.step for one in handle.histograms(name)] for name in handle.histogram_names()}
    watched = {f"{kind}/{name}": [0, 2] for kind in ("gradients", "weights") for name in ("weight", "bias")}
    assert (found, spooled()) == ({"own": [0], "fork": [*range(6)], "spawn": [*range(6)], **watched}, [])
