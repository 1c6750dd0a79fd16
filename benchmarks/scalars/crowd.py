"""Many live runs and one very wide one on SQLite, while charts and the run table are being read."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from benchmarks.harness import MB, Growth, Server, installation, report
from epochal.protocol import batch

SECONDS = 30


class Crowd:
    """Each writer sends what the SDK would: a batch each second, and a heartbeat every two seconds."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self.statuses: list[int] = []
        self.sent: Counter[str] = Counter()
        self.chart_ms: list[float] = []
        self.journal = 0
        self.done = threading.Event()

    def write(self, run: str, width: int, rows: int) -> None:
        names = tuple(f"m{index}" for index in range(width))
        generator = np.random.default_rng(width)
        params: dict[str, Any] = {"writer": "w", "attempt": 1}
        start = time.monotonic() + random.Random(run).random()
        with self.server.api() as api:
            for tick in range(SECONDS):
                time.sleep(max(0, start + tick - time.monotonic()))
                steps = np.arange(tick * rows, (tick + 1) * rows)
                values = generator.random((rows, width), np.float32).astype(np.float64)
                body = batch.encode([batch.Group(names, steps, steps, np.full(rows, time.time_ns() // 1000), values)])
                self.statuses.append(api.post(f"/runs/{run}/scalars/batch", params=params, content=body).status_code)
                self.sent[run] += values.size
                if tick % 2 == 0:
                    self.statuses.append(api.post(f"/runs/{run}/attempts/1/heartbeat").status_code)

    def read(self, runs: list[str]) -> None:
        with self.server.api() as api:
            while not self.done.wait(0.5):
                reply = api.post("/charts/query", json={"runs": runs[-8:], "names": ["m0"]})
                self.chart_ms.append(reply.elapsed.total_seconds() * 1e3)
                self.statuses += [reply.status_code, api.get("/runs", params={"limit": 50}).status_code]
                self.journal = max(self.journal, self.server.journal_points())


def measure_crowd(count: int, wide: int) -> None:
    with installation() as (server, _), server.api() as api, ThreadPoolExecutor(count + 2) as pool:
        runs = [api.post("/runs", json={"project": "crowd"}).json()["id"] for _ in range(count + 1)]
        crowd = Crowd(server)
        start = time.monotonic()
        with Growth(server.process.pid) as growth:
            reader = pool.submit(crowd.read, runs)
            writers = [pool.submit(crowd.write, run, 10, 100) for run in runs[:-1]]
            for writer in (*writers, pool.submit(crowd.write, runs[-1], wide, 1)):
                writer.result()
            crowd.done.set()
            reader.result()
        seconds = time.monotonic() - start
        stored = {run: sum(s["count"] for s in api.get(f"/runs/{run}").json()["summary"].values()) for run in runs}
    errors, exact = sum(status >= 400 for status in crowd.statuses), stored == crowd.sent
    result = (
        f"{errors} errors; {crowd.sent.total():,} points in {seconds:.0f} s, counts {'exact' if exact else 'WRONG'};"
        f" journal at most {crowd.journal:,} points; server peak {growth.peak / MB:.0f} MB;"
        f" chart of 8 runs {np.median(crowd.chart_ms):.0f} ms"
    )
    met = not errors and exact and seconds < 1.2 * SECONDS and growth.peak < 300 * MB
    report(f"{count} live runs and one of {wide:,} series", result, "keeps up, no errors, exact, under 300 MB", met)


def measure() -> None:
    measure_crowd(32, 2_000)
    measure_crowd(320, 20_000)
