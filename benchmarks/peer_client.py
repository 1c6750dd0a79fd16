"""Drives one tracker's own client, in that tracker's environment, and prints its measurements as JSON.

Usage: python peer_client.py TRACKER WORK SIZE FOLDER [URL]. It imports nothing of this repository.
"""

import importlib
import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

NAMES = [f"metric/{index}" for index in range(10)]
SPIKES = 20
Log = Callable[[dict[str, float], int], object]


def losses(steps: int, width: int, seed: int = 0) -> Any:
    """A decaying loss plus Gaussian noise, as float32."""
    decay = 2 * np.exp(-5 * np.arange(steps) / steps)[:, None] + 0.1
    return (decay + np.random.default_rng(seed).normal(0, 0.05, (steps, width))).astype(np.float32)


def spiky(steps: int) -> Any:
    values = losses(steps, 1)[:, 0]
    values[(np.arange(SPIKES) * (steps // SPIKES) + np.random.default_rng(1).integers(2, steps // 40, SPIKES))] = 100
    return values


def searched_runs(count: int) -> Iterator[tuple[dict[str, float], dict[str, float]]]:
    """The config and the metrics of each run."""
    generator = np.random.default_rng(2)
    for _ in range(count):
        config = {f"c{index}": value for index, value in enumerate(generator.random(20).round(4).tolist())}
        config["c0"] = int(generator.integers(2))
        yield config, {f"m{index}": value for index, value in enumerate(generator.random(10).tolist())}


def measure_logging(steps: int, log: Log, flush: Callable[[], object]) -> dict[str, float]:
    """Up to 100,000 rows are made beforehand, off the clock. A longer run goes through them again."""
    rows = [dict(zip(NAMES, row, strict=True)) for row in losses(min(steps, 100_000), len(NAMES)).tolist()]
    durations = np.empty(steps, np.int64)
    clock = time.perf_counter_ns
    start = clock()
    for step in range(steps):
        row = rows[step % len(rows)]
        before = clock()
        log(row, step)
        durations[step] = clock() - before
    flush()
    seconds = (clock() - start) / 1e9
    median, p99 = np.percentile(durations, [50, 99]) / 1e3
    return {"median_us": median, "p99_us": p99, "points_per_second": steps * len(NAMES) / seconds}


def epochal_log(steps: int, *_: str) -> dict[str, Any]:
    run = importlib.import_module("epochal").init(project="ingest")
    run.flush()
    result = measure_logging(steps, run.log, lambda: run.flush(600))
    run.finish()
    return {**result, "run": run.id}


def trackio_log(steps: int, *_: str) -> dict[str, Any]:
    trackio = importlib.import_module("trackio")
    trackio.init(project="ingest", embed=False)
    return measure_logging(steps, trackio.log, trackio.finish)


def mlflow_log(steps: int, _folder: str, url: str) -> dict[str, Any]:
    """Through `log_batch` with 1,000 points a request, the most that it takes and its fastest way."""
    mlflow = importlib.import_module("mlflow")
    client = mlflow.MlflowClient(url)
    run_id = client.create_run(client.create_experiment("ingest")).info.run_id
    pending: list[object] = []

    def flush() -> None:
        client.log_batch(run_id, pending)
        pending.clear()

    def log(row: dict[str, float], step: int) -> None:
        now = int(time.time() * 1000)
        pending.extend(mlflow.entities.Metric(name, value, now, step) for name, value in row.items())
        if len(pending) >= 1000:
            flush()

    return measure_logging(steps, log, flush)


def mlflow_calls(steps: int, _folder: str, url: str) -> dict[str, Any]:
    """Seconds for each call of the usual ways of logging, to whichever server is at `url`."""
    mlflow = importlib.import_module("mlflow")
    mlflow.set_tracking_uri(url)
    mlflow.set_experiment("calls")
    client = mlflow.MlflowClient()
    rows = [dict(zip(NAMES, row, strict=True)) for row in losses(steps, len(NAMES)).tolist()]

    def log_batch(first: int, run_id: str) -> None:
        now, some = int(time.time() * 1000), range(100 * first, 100 * first + 100)
        client.log_batch(run_id, [mlflow.entities.Metric(*p, now, s) for s in some for p in rows[s % steps].items()])

    ways: dict[str, tuple[int, int, Callable[[int, str], object]]] = {
        "log_metric": (steps, 1, lambda step, _: mlflow.log_metric(NAMES[0], rows[step][NAMES[0]], step)),
        "log_metrics": (steps, 1, lambda step, _: mlflow.log_metrics(rows[step], step)),
        "log_batch": (steps // 25, 100, log_batch),
    }
    seconds = {}
    for way, (calls, steps_a_call, log) in ways.items():
        with mlflow.start_run() as run:
            start = time.perf_counter()
            for call in range(calls):
                log(call, run.info.run_id)
            seconds[way] = (time.perf_counter() - start) / calls
        assert len(client.get_metric_history(run.info.run_id, NAMES[0])) == calls * steps_a_call
    return seconds


def tensorboard_log(steps: int, folder: str) -> dict[str, Any]:
    writer = importlib.import_module("tensorboardX").SummaryWriter(folder)

    def log(row: dict[str, float], step: int) -> None:
        for name, value in row.items():
            writer.add_scalar(name, value, step)

    return measure_logging(steps, log, writer.close)


def tensorboard_chart(steps: int, folder: str) -> dict[str, Any]:
    """Writes the event file directly, which is many times quicker than `add_scalar`."""
    event = importlib.import_module("tensorboardX.proto.event_pb2").Event
    Path(folder).mkdir(parents=True)
    writer = importlib.import_module("tensorboardX.record_writer").RecordWriter(f"{folder}/events.out.tfevents.1.host")
    writer.write(event(wall_time=1, file_version="brain.Event:2").SerializeToString())
    for step, value in enumerate(spiky(steps).tolist()):
        summary = {"value": [{"tag": "loss", "simple_value": value}]}
        writer.write(event(wall_time=1e9 + step / 100, step=step, summary=summary).SerializeToString())
    writer.close()
    return {}


def mlflow_search(count: int, folder: str) -> dict[str, Any]:
    """Fills its database through its own store, without HTTP, which is quicker."""
    mlflow = importlib.import_module("mlflow")
    client = mlflow.MlflowClient(f"sqlite:///{folder}/mlflow.db")
    experiment = client.create_experiment("search", artifact_location=f"{folder}/artifacts")
    for config, metrics in searched_runs(count):
        client.log_batch(
            client.create_run(experiment).info.run_id,
            [mlflow.entities.Metric(name, value, 0, 0) for name, value in metrics.items()],
            [mlflow.entities.Param(key, str(value)) for key, value in config.items()],
        )
    return {"experiment": experiment}


if __name__ == "__main__":
    tracker, work, size, *rest = sys.argv[1:]
    print("\n" + json.dumps(globals()[f"{tracker}_{work}"](int(size), *rest)))
