"""One server under 500 live runs and 100 waiting workers, and ingest on PostgreSQL beside SQLite and MLflow."""

import argparse
import http.client
import json
import random
import statistics
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

import numpy as np
import psutil

from benchmarks import peers
from benchmarks.harness import MB, TOKEN, Growth, Server, heading, installation, postgres, report
from benchmarks.scalars import charts
from epochal.protocol import batch

NAMES = tuple(f"metric/{index}" for index in range(10))
WORKERS = 100


class Crowd:
    """Clients that send what the SDK and a worker would, at the pace that they would, on far less CPU time."""

    def __init__(self, server: Server, heeds: bool) -> None:
        self._address, self._heeds = server.url.removeprefix("http://"), heeds
        self.over = threading.Event()
        self.statuses: list[int] = []
        self.sent: Counter[str] = Counter()
        self.lags: list[float] = []

    def _post(self, link: http.client.HTTPConnection, path: str, body: object = None) -> Any:
        content = body if isinstance(body, bytes | None) else json.dumps(body)
        link.request("POST", f"/api/v1{path}", content, {"Authorization": f"Bearer {TOKEN}"})
        reply = link.getresponse()
        self.statuses.append(reply.status)
        return json.loads(reply.read())

    def _repeat(
        self, name: str, seconds: float, send: Callable[[http.client.HTTPConnection], Any], factor: int = 1
    ) -> None:
        due = time.monotonic() + random.Random(name).uniform(0, max(10, seconds))
        with closing(http.client.HTTPConnection(self._address, timeout=120)) as link:
            while not self.over.wait(max(0, due - time.monotonic())):
                asked = send(link).get("send_seconds", 0)
                self.lags.append(time.monotonic() - due)
                due += max(seconds, min(factor * asked, 15) if self._heeds else 0)

    def log(self, run: str) -> None:
        """Ten values a second."""
        start, generator = time.monotonic() - 1, np.random.default_rng(0)

        def send(link: http.client.HTTPConnection) -> Any:
            first = self.sent[run] // len(NAMES)
            steps = np.arange(first, max(first + 1, int(time.monotonic() - start)))
            values = generator.random((len(steps), len(NAMES)), np.float32).astype(np.float64)
            self.sent[run] += values.size
            body = batch.encode([batch.Group(NAMES, steps, steps, 10**15 + steps * 10**6, values)])
            return self._post(link, f"/runs/{run}/scalars/batch?writer=w&attempt=1", body)

        self._repeat(run, 1.2, send)

    def beat(self, run: str) -> None:
        self._repeat(f"beat {run}", 2, lambda link: self._post(link, f"/runs/{run}/attempts/1/heartbeat"), factor=2)

    def report(self, worker: str) -> None:
        self._repeat(worker, 20, lambda link: self._post(link, f"/workers/{worker}/heartbeat", {}))

    def wait_for_jobs(self, worker: str) -> None:
        with closing(http.client.HTTPConnection(self._address, timeout=120)) as link:
            self.over.wait(random.Random(worker).uniform(0, 10))
            while not self.over.is_set():
                self._post(link, f"/workers/{worker}/claim", {"key": "k", "wait": 25})


def crowd(work: str, env: Mapping[str, str], count: int, seconds: float, heeds: bool) -> None:
    with installation(env) as (server, _), server.api() as api, ThreadPoolExecutor(2 * (count + WORKERS)) as pool:
        query = {"runs": [charts.fill(api, charts.POINTS)], "names": ["loss"]}
        policy = {"best": [{"metric": "val/loss", "mode": "min"}]}
        runs = [api.post("/runs", json={"project": "crowd", "policy": policy}).json()["id"] for _ in range(count)]
        workers = [f"w{index}" for index in range(WORKERS)]
        for name in workers:
            offer = {"name": name, "host": name, "queues": ["default"], "slots": 1}
            api.put(f"/workers/{name}", json=offer).raise_for_status()

        def chart_ms(seconds: float) -> list[float]:
            times, end = [], time.monotonic() + seconds
            while time.monotonic() < end:
                times.append(api.post("/charts/query", json=query).raise_for_status().elapsed.total_seconds() * 1e3)
                time.sleep(0.2)
            return times

        idle = statistics.median(chart_ms(10))
        clients, process = Crowd(server, heeds), psutil.Process(server.process.pid)
        with Growth(server.process.pid) as growth:
            tasks = [pool.submit(act, run) for run in runs for act in (clients.log, clients.beat)]
            tasks += [pool.submit(act, name) for name in workers for act in (clients.report, clients.wait_for_jobs)]
            time.sleep(10)
            before, requests = sum(process.cpu_times()[:2]), len(clients.statuses)
            busy = chart_ms(seconds)
            cpu, requests = sum(process.cpu_times()[:2]) - before, len(clients.statuses) - requests
            clients.over.set()
            for task in tasks:
                task.result()
        stored = {run: sum(s["count"] for s in api.get(f"/runs/{run}").json()["summary"].values()) for run in runs}
    errors, exact = sum(status >= 400 for status in clients.statuses), stored == clients.sent
    median, slow = np.percentile(busy, [50, 95])
    result = (
        f"{errors} errors, {clients.sent.total():,} points, counts {'exact' if exact else 'WRONG'};"
        f" {requests / seconds:.0f} requests a second on {cpu / seconds:.0%} of a core,"
        f" answered within {np.percentile(clients.lags, 99):.2f} s (99%); peak {growth.peak / MB:.0f} MB;"
        f" chart {median:.1f} ms, {median / idle:.1f} times its idle {idle:.1f} ms (95%: {slow:.0f} ms)"
    )
    met = not errors and exact and growth.peak < 500 * MB and median <= 5 * idle
    report(f"{count} live runs and {WORKERS} workers, {work}", result, "exact, 500 MB, 5 times", met)


def ingest(new_database: Callable[[], str]) -> None:
    def rate(env: Mapping[str, str]) -> float:
        with installation(env) as (_, folder):
            return float(peers.client("epochal", "log", 100_000, folder)["points_per_second"])

    rounds = [(rate({}), rate({"EPOCHAL_DB": new_database()})) for _ in range(3)]
    sqlite, ours = map(statistics.median, zip(*rounds, strict=True))
    with installation() as (_, folder), peers.mlflow_server(folder, new_database()) as (_, url):
        theirs = peers.client("mlflow", "log", 3_000, folder, url)["points_per_second"]
    result = f"{ours:,.0f} points a second, {ours / sqlite:.2f} of SQLite's {sqlite:,.0f}"
    report("Ingest on PostgreSQL", result, "half", ours >= sqlite / 2)
    report("The same, beside MLflow on it", f"{ours / theirs:.0f} times its {theirs:,.0f}", "100", ours >= 100 * theirs)


def main() -> None:
    parts = ("ingest", "sqlite", "postgres")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=parts, help="run just this part; repeatable")
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--seconds", type=float, default=90)
    parser.add_argument("--unpaced", action="store_true", help="as clients that ignore send_seconds")
    options = parser.parse_args()
    chosen, load = options.only or parts, (options.runs, options.seconds, not options.unpaced)
    heading()
    with postgres() as new_database:
        if "ingest" in chosen:
            ingest(new_database)
        if "sqlite" in chosen:
            crowd("SQLite", {}, *load)
        if "postgres" in chosen:
            crowd("PostgreSQL", {"EPOCHAL_DB": new_database()}, *load)


if __name__ == "__main__":
    main()
