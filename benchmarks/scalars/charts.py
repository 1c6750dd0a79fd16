"""One series with 20 one-step spikes, by the request that each tracker's own page sends."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import numpy as np

from benchmarks import peers
from benchmarks.harness import MB, Growth, Server, installation, median_ms, report, wait_for
from benchmarks.peer_client import SPIKES, spiky
from epochal.protocol import batch

POINTS = 1_000_000
_BATCH = 250_000


def fill(api: httpx.Client, points: int) -> str:
    run = api.post("/runs", json={"project": "charts"}).json()["id"]
    values = spiky(points).astype(np.float64)
    for start in range(0, points, _BATCH):
        steps = np.arange(start, min(start + _BATCH, points))
        group = batch.Group(("loss",), steps, steps, 10**15 + steps * 10_000, values[steps, None])
        params: dict[str, Any] = {"writer": "w", "attempt": 1}
        api.post(f"/runs/{run}/scalars/batch", params=params, content=batch.encode([group])).raise_for_status()
    api.post(f"/runs/{run}/attempts/1/finish").raise_for_status()
    return str(run)


def ours(server: Server, run: str, repeats: int = 51, options: Mapping[str, object] = {}) -> tuple[float, int, int]:
    """Milliseconds, spikes shown, and the server's growth in bytes."""
    with server.api() as api:
        ask = partial(api.post, "/charts/query", json={"runs": [run], "names": ["loss"], "buckets": 1000, **options})
        with Growth(server.process.pid) as growth:
            spikes = ask().json()["series"][0]["max"].count(100)
        return median_ms(ask, repeats), spikes, growth.bytes


def tensorboard(folder: Path) -> tuple[float, int]:
    peers.client("tensorboard", "chart", POINTS, folder / "events" / "run")
    with peers.tensorboard_server(folder / "events") as url, httpx.Client(timeout=600) as http:
        form = {"requests": (None, json.dumps([{"plugin": "scalars", "tag": "loss"}]))}
        ask = partial(http.post, f"{url}/data/plugin/timeseries/timeSeries", files=form)

        def loaded() -> list[Any]:
            points = ask().json()[0].get("runToSeries", {}).get("run")
            return points if points and points[-1]["step"] == POINTS - 1 else []

        spikes = sum(point["value"] == 100 for point in wait_for(loaded, "TensorBoard to load", 900, 1))
        return median_ms(ask, 51), spikes


def measure() -> None:
    with installation() as (server, folder):
        with server.api() as api:
            small, large = fill(api, POINTS), fill(api, 10 * POINTS)
        theirs, their_spikes = tensorboard(folder)
        base, spikes, _ = ours(server, small)
        peer = f"TensorBoard's {theirs:.1f} ms with {their_spikes}"
        result = f"{base:.1f} ms with {spikes} spikes, {base / theirs:.2f} of {peer}"
        report("Chart of 1M points", result, "half, with all 20", base <= theirs / 2 and spikes == SPIKES)
        wide, spikes, growth = ours(server, large)
        result = (
            f"{wide:.1f} ms with {spikes} spikes, {wide / base:.1f} times the 1M chart; server +{growth / MB:.0f} MB"
        )
        report("Chart of 10M points", result, "3 times", wide <= 3 * base and spikes == SPIKES)
        zoomed, _, _ = ours(server, large, options={"from": 5_000_000, "to": 5_100_000})
        report("The same, zoomed to 100,000 steps", f"{zoomed:.1f} ms")
        (by_time, spikes, _), (by_time_large, _, growth) = (
            ours(server, run, 3, {"x": "time"}) for run in (small, large)
        )
        result = (
            f"{by_time:.0f} ms with {spikes} spikes, and {by_time_large:.0f} ms with the server +{growth / MB:.0f} MB"
        )
        report("Charts by wall time, 1M and 10M points", result)
