"""One run, ten float32 values a step, in a tight loop until all is durable."""

import statistics
import time
from pathlib import Path
from typing import Any

import epochal
from benchmarks import peers
from benchmarks.harness import MB, Growth, installation, report

STEPS = 100_000
MLFLOW_STEPS = 5_000
TENSORBOARD_STEPS = 20_000
ROUNDS = 5


def size_of(folder: Path, pattern: str = "*") -> int:
    return sum(path.stat().st_size for path in folder.rglob(pattern) if path.is_file())


def ours(steps: int) -> dict[str, Any]:
    with installation() as (server, folder):
        with Growth(server.process.pid) as growth:
            result = peers.client("epochal", "log", steps, folder)
        summary = epochal.Client().run(result.pop("run")).summary
        assert sum(s["count"] for name, s in summary.items() if name.startswith("metric/")) == 10 * steps
        time.sleep(6)  # The server gives free pages back once writing has paused.
        return {**result, "bytes": size_of(server.data, "epochal.db*") / (10 * steps), "peak": growth.peak}


def trackio() -> dict[str, Any]:
    with installation() as (_, folder):
        result = peers.client("trackio", "log", STEPS, folder / "trackio")
        return {**result, "bytes": size_of(folder / "trackio") / (10 * STEPS)}


def medians(rounds: list[dict[str, Any]]) -> dict[str, float]:
    return {key: statistics.median(result[key] for result in rounds) for key in rounds[0]}


def measure() -> None:
    pairs = [(ours(STEPS), trackio()) for _ in range(ROUNDS)]
    we, they = (medians([pair[side] for pair in pairs]) for side in (0, 1))
    with installation() as (_, folder):
        with peers.mlflow_server(folder) as (_, url):
            mlflow = peers.client("mlflow", "log", MLFLOW_STEPS, folder, url)
        mlflow["bytes"] = size_of(folder, "mlflow.db*") / (10 * MLFLOW_STEPS)
        board = peers.client("tensorboard", "log", TENSORBOARD_STEPS, folder / "events")
        board["bytes"] = size_of(folder / "events") / (10 * TENSORBOARD_STEPS)

    ratio = they["median_us"] / we["median_us"]
    result = f"{we['median_us']:.2f} µs, {ratio:.1f} times faster than Trackio's {they['median_us']:.1f} µs"
    report("`log` of ten values, median", result, "10 times", ratio >= 10)
    report("The same, 99th percentile", f"{we['p99_us']:.1f} µs; Trackio {they['p99_us']:.0f} µs")
    rate = we["points_per_second"]
    report("Points a second, from the SDK over HTTP until durable", f"{rate:,.0f}")
    for name, peer, target in (("Trackio", they, 10), ("MLflow", mlflow, 200), ("TensorBoard", board, None)):
        ratio = rate / peer["points_per_second"]
        result = f"{ratio:.1f} times its {peer['points_per_second']:,.0f}"
        report(
            f"The same, beside {name}", result, f"{target} times" if target else "", ratio >= target if target else None
        )
    others = f"TensorBoard {board['bytes']:.0f}, Trackio {they['bytes']:.0f}, MLflow {mlflow['bytes']:.0f}"
    result = f"{we['bytes']:.2f}; {others}"
    report("Bytes a point, all database files", result, "6", we["bytes"] <= 6)

    large = ours(10 * STEPS)
    result = (
        f"{large['median_us']:.2f} µs, {large['points_per_second']:,.0f} points a second, {large['bytes']:.2f} bytes a"
        f" point; server peak {large['peak'] / MB:.0f} MB against {we['peak'] / MB:.0f} MB"
    )
    report("Ten times as many: 10M points", result)
