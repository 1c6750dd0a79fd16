"""Runs of 20 config values and 10 metrics: filter on one of each, sort by another metric, and take the first 100."""

import statistics
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import httpx

from benchmarks import peers
from benchmarks.harness import MB, Server, installation, median_ms, report
from benchmarks.peer_client import searched_runs
from epochal.protocol.runs import FinishAttempt, StartRun
from epochal.protocol.scalars import WriteScalars
from epochal_server.auth.access import Principal, Rights
from epochal_server.lifecycle import ingest, nodes, runs
from epochal_server.operations.installation import open_existing
from epochal_server.settings import Settings

RUNS, MANY_RUNS = 2_000, 30_000


def fill(server: Server, count: int) -> None:
    """Through the server's own services, without HTTP, which is quicker."""
    db = open_existing(Settings(data=server.data)).db
    who = Principal("", "admin", frozenset({"admin"}), Rights(is_admin=True))
    made = list(searched_runs(count))
    for start in range(0, count, 200):
        with db.write() as session:
            for config, metrics in made[start : start + 200]:
                run = runs.start(session, who, StartRun(project="search", config=config), 60)
                series = {name: {"steps": [0], "values": [value]} for name, value in metrics.items()}
                request = WriteScalars.model_validate({"attempt": 1, "series": series})
                ingest.store(session, ingest.Write(who, run.id, request, ingest.groups_of(request, 0)), 60)
                nodes.finish(session, who, run.id, 1, FinishAttempt(), 60)
    db.engine.dispose()


def ask_epochal(api: httpx.Client) -> httpx.Response:
    query = {"project": "search", "filter": 'config.c0 == 1 and last("m0") > 0.5', "sort": '-last("m1")'}
    return api.get("/runs", params=query)


def ask_mlflow(http: httpx.Client, experiment: str) -> httpx.Response:
    query = {"filter": "params.c0 = '1' and metrics.m0 > 0.5", "order_by": ["metrics.m1 DESC"], "max_results": 100}
    return http.post("/api/2.0/mlflow/runs/search", json={"experiment_ids": [experiment], **query})


def measure() -> None:
    with ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        (few, folder), (many, _) = (stack.enter_context(installation()) for _ in range(2))
        filling = pool.submit(peers.client, "mlflow", "search", RUNS, folder)
        fill(few, RUNS)
        fill(many, MANY_RUNS)
        experiment = filling.result()["experiment"]
        _, url = stack.enter_context(peers.mlflow_server(folder))
        asks = [partial(ask_epochal, stack.enter_context(server.api())) for server in (few, many)]
        asks.append(partial(ask_mlflow, stack.enter_context(httpx.Client(base_url=url, timeout=600)), experiment))

        found = [run["summary"]["m1"]["last"] for run in asks[0]().json()["items"]]
        expected = [m["value"] for run in asks[2]().json()["runs"] for m in run["data"]["metrics"] if m["key"] == "m1"]
        assert found == expected and len(found) == 100, "the two trackers disagree"
        # They take turns, so that a drifting machine favours none.
        rounds = [[median_ms(ask, 5) for ask in asks] for _ in range(11)]
        base, large, theirs = map(statistics.median, zip(*rounds, strict=True))
        memory = many.rss()
    result = f"{base:.1f} ms, {theirs / base:.1f} times faster than MLflow's {theirs:.0f} ms"
    report("Filter and sort 2,000 runs", result, "10 times", theirs >= 10 * base)
    result = f"{large:.1f} ms, {large / base:.1f} times the above; server {memory / MB:.0f} MB"
    report("Filter and sort 30,000 runs", result, "5 times", large <= 5 * base)
