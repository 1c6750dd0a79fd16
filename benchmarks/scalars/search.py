"""Runs of 20 config values and 10 metrics: filter on one of each, sort by another metric, and take the first 100."""

from functools import partial
from pathlib import Path

import httpx

from benchmarks import peers
from benchmarks.harness import MB, Server, installation, median_ms, report
from benchmarks.peer_client import searched_runs
from epochal.protocol.runs import FinishAttempt, StartRun
from epochal.protocol.scalars import WriteScalars
from epochal_server.auth.access import Principal
from epochal_server.installation import open_existing
from epochal_server.runs import attempts
from epochal_server.runs import service as runs
from epochal_server.scalars import service as scalars
from epochal_server.settings import Settings

RUNS, MANY_RUNS = 2_000, 30_000


def fill(server: Server, count: int) -> None:
    """Through the server's own services, without HTTP, which is quicker."""
    db = open_existing(Settings(data=server.data)).db
    who = Principal("", "admin", frozenset({"admin"}))
    made = list(searched_runs(count))
    for start in range(0, count, 200):
        with db.write() as session:
            for config, metrics in made[start : start + 200]:
                run = runs.start(session, who, StartRun(project="search", config=config), 60)
                series = {name: {"steps": [0], "values": [value]} for name, value in metrics.items()}
                request = WriteScalars.model_validate({"attempt": 1, "series": series})
                scalars.write(session, who, run.id, request, scalars.groups_of(request, 0), 60)
                attempts.finish(session, who, run.id, 1, FinishAttempt(), 60)
    db.engine.dispose()


def ours(count: int) -> tuple[float, list[float], int]:
    with installation() as (server, _), server.api() as api:
        fill(server, count)
        query = {"project": "search", "filter": 'config.c0 == 1 and last("m0") > 0.5', "sort": '-last("m1")'}
        ask = partial(api.get, "/runs", params=query)
        return median_ms(ask, 51), [run["summary"]["m1"]["last"] for run in ask().json()["items"]], server.rss()


def mlflow(folder: Path) -> tuple[float, list[float]]:
    experiment = peers.client("mlflow", "search", RUNS, folder)["experiment"]
    with peers.mlflow_server(folder) as (_, url), httpx.Client(timeout=600) as http:
        query = {"filter": "params.c0 = '1' and metrics.m0 > 0.5", "order_by": ["metrics.m1 DESC"], "max_results": 100}
        ask = partial(http.post, f"{url}/api/2.0/mlflow/runs/search", json={"experiment_ids": [experiment], **query})
        found = [m["value"] for run in ask().json()["runs"] for m in run["data"]["metrics"] if m["key"] == "m1"]
        return median_ms(ask), found


def measure() -> None:
    with installation() as (_, folder):
        theirs, expected = mlflow(folder)
    base, found, _ = ours(RUNS)
    assert found == expected and len(found) == 100, "the two trackers disagree"
    result = f"{base:.1f} ms, {theirs / base:.1f} times faster than MLflow's {theirs:.0f} ms"
    report("Filter and sort 2,000 runs", result, "10 times", theirs >= 10 * base)
    many, _, memory = ours(MANY_RUNS)
    result = f"{many:.1f} ms, {many / base:.1f} times the above; server {memory / MB:.0f} MB"
    report("Filter and sort 30,000 runs", result, "5 times", many <= 5 * base)
