"""What `watch` costs beside `wandb.watch`, and how soon a heat map of 100,000 histograms is there."""

import argparse
import importlib
import os
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import httpx
import numpy as np
import torch
from torch import nn

import epochal
from benchmarks.harness import heading, installation, median_ms, report, wait_for
from benchmarks.scalars import charts
from epochal._histograms import binning
from epochal.protocol import bins

HISTOGRAMS = 100_000
OUTLIER = 61_803
EVERY = 100
_A_REQUEST = 10_000


def _transformer() -> tuple[nn.Module, torch.Tensor]:
    layer = nn.TransformerEncoderLayer(128, 4, 512, dropout=0)
    return nn.TransformerEncoder(layer, 4, enable_nested_tensor=False), torch.randn(2, 1, 128)


def _mlp() -> tuple[nn.Module, torch.Tensor]:
    layers = (nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10))
    return nn.Sequential(*layers), torch.randn(2, 784)


def _stepper(make: Callable[[], tuple[nn.Module, torch.Tensor]], watch: Callable[[nn.Module], object]) -> Any:
    """The batch is tiny, so that the step's own noise does not hide what watching adds."""
    torch.manual_seed(0)
    model, batch = make()
    optimizer = torch.optim.SGD(model.parameters(), 1e-4)
    watch(model)

    def step() -> float:
        start = time.thread_time()
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
        return time.thread_time() - start

    return step


def _cost(seconds: list[float], plain: list[float]) -> float:
    """Microseconds a step: the medians of ordinary steps and of those that sample, each by how often it comes."""
    added = np.sort((np.array(seconds) - plain).reshape(-1, EVERY), axis=0)
    samples = added[len(added) // 2].argmax()
    return (
        float(np.median(np.delete(added, samples, axis=1)) * (EVERY - 1) + np.median(added[:, samples])) * 1e6 / EVERY
    )


def watching() -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update({f"WANDB_{name}": folder for name in ("DIR", "CONFIG_DIR", "CACHE_DIR", "DATA_DIR")})
        os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", WANDB_BASE_URL="http://127.0.0.1:9")
        os.environ.update(WANDB_SILENT="true", EPOCHAL_MODE="offline", EPOCHAL_HOME=folder, EPOCHAL_CONSOLE="off")
        wandb = importlib.import_module("wandb")
        for name, make in (("transformer, 48 tensors", _transformer), ("MLP, 6 tensors", _mlp)):
            with wandb.init() as theirs, epochal.init("watch") as ours:
                watches = (id, partial(ours.watch, every=EVERY), partial(theirs.watch, log="all", log_freq=EVERY))
                steppers = [_stepper(make, watch) for watch in watches]
                seconds: list[list[float]] = [[], [], []]
                for step in range(9 * EVERY):
                    for side in np.roll(range(3), step):
                        seconds[side].append(steppers[side]())
                    ours.log({"loss": 0.0}, step)
                    theirs.log({"loss": 0.0}, step=step)
            own, peer = (_cost(side, seconds[0]) for side in seconds[1:])
            result = f"{own:.0f} µs a step, {own / peer:.2f} of wandb's {peer:.0f} µs"
            report(f"`watch`, {name}", result, "half", own <= peer / 2)
        wandb.teardown()
        del os.environ["EPOCHAL_MODE"]


def fill(api: httpx.Client, run: str) -> None:
    """A narrowing bell, with one far value at one step."""
    normal = np.random.default_rng(0).normal(size=(1000, 2000)).astype(np.float32)
    shapes = binning.bin_all([values / (1 + index / 500) for index, values in enumerate(normal)])
    odd = binning.bin_all([np.append(normal[0], 1000)])[0]
    for start in range(0, HISTOGRAMS, _A_REQUEST):
        steps = range(start, start + _A_REQUEST)
        entries = (bins.Entry("logits", n, 0, odd if n == OUTLIER else shapes[n // 100], n + 1) for n in steps)
        api.post(f"/runs/{run}/histograms", params={"writer": "w"}, content=bins.pack(entries)).raise_for_status()


def heat_map() -> None:
    from benchmarks.dashboard.browser import DRAWN, chromium
    from benchmarks.dashboard.loading import first_chart

    with installation() as (server, _), server.api() as api, closing(sqlite3.connect(server.data / "epochal.db")) as db:
        run = charts.fill(api, HISTOGRAMS)
        start = time.perf_counter()
        fill(api, run)
        wait_for(lambda: db.execute("SELECT backlog < 64 FROM histogram_series").fetchone()[0], "digests", interval=0.2)
        size = db.execute("SELECT total(pgsize) FROM dbstat WHERE name LIKE '%histogram%'").fetchone()[0]
        result = f"{time.perf_counter() - start:.0f} s, {size / HISTOGRAMS:.0f} bytes each"
        report("100,000 histograms sent and digested", result)

        def ask(**bounds: int) -> httpx.Response:
            return api.get(f"/runs/{run}/heat-map", params={"name": "logits", **bounds})

        scalar = partial(api.post, "/charts/query", json={"runs": [run], "names": ["loss"], "buckets": 500})
        rounds = [(median_ms(ask, 11), median_ms(scalar, 11)) for _ in range(5)]
        own, base = map(statistics.median, zip(*rounds, strict=True))
        is_shown = OUTLIER in ask().json()["notable"]
        result = f"{own:.1f} ms, {own / base:.1f} times the {base:.1f} ms of a chart of as many points"
        report("Their heat map's request", result, "3 times, with the outlier", own <= 3 * base and is_shown)
        zoomed = [median_ms(partial(ask, to=50_000 + n, **{"from": 50_000}), 11) for n in (10_000, 1000, 100)]
        report("Zoomed to 10,000, 1,000 and 100 steps", ", ".join(f"{ms:.1f}" for ms in zoomed) + " ms")
        with chromium() as browser:
            pages = ((f"/runs/{run}?tab=histograms", "figure canvas[width]"), (f"/runs/{run}", DRAWN))
            loads = [[first_chart(browser, server, server.url + path, at)[0] for path, at in pages] for _ in range(5)]
        own, base = map(statistics.median, zip(*loads, strict=True))
        result = f"{own:.0f} ms, {own / base:.1f} times the chart's {base:.0f} ms"
        report("From opening the page until it is drawn", result, "3 times", own <= 3 * base)


if __name__ == "__main__":
    parts = {"watch": watching, "heat-map": heat_map}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    heading()
    for name in [only] if only else parts:
        parts[name]()
