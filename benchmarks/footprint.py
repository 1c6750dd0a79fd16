"""The idle server's memory beside MLflow's, how soon a job starts, and the server's memory under large checkpoints."""

import shutil
import statistics
import time
from pathlib import Path

import numpy as np

import epochal
from benchmarks import peers
from benchmarks.harness import MB, Growth, Server, heading, installation, report, timed, wait_for, worker

GIB = 2**30


def idle_memory(server: Server, folder: Path) -> None:
    with peers.mlflow_server(folder) as (mlflow, _):
        time.sleep(5)
        ours, theirs = server.rss(), mlflow.rss()
    result = f"{ours / MB:.0f} MB, {ours / theirs:.2f} of MLflow's {theirs / MB:.0f} MB"
    report("Idle server", result, "under 120 MB", ours < 120 * MB)


def job_start(server: Server, folder: Path) -> None:
    client = epochal.Client()
    with worker(folder) as running:
        wait_for(lambda: "waiting for jobs" in running.log.read_text(), "the worker")
        delays = []
        for _ in range(20):
            time.sleep(0.3)
            submitted = time.time()
            run = client.submit(command=["date", "+%s.%N"]).wait()
            delays.append(float("".join(run.logs())) - submitted)
    result = f"median {statistics.median(delays):.2f} s, slowest of 20 {max(delays):.2f} s"
    report("From submitting a job to its first instruction", result, "within 1 s", max(delays) < 1)
    report("Server with a worker, after those jobs", f"{server.rss() / MB:.0f} MB")


def large_checkpoint(server: Server, folder: Path, size: int, label: str) -> None:
    source = folder / "weights.bin"
    generator = np.random.default_rng(size)
    with source.open("wb") as file:
        for start in range(0, size, 2**26):
            file.write(generator.bytes(min(2**26, size - start)))
    with Growth(server.process.pid) as on_server, Growth() as on_client:
        run = epochal.init(project="footprint")
        up = timed(lambda: run.save_files(source, step=1)) + timed(run.finish)
        source.unlink()
        down = timed(lambda: epochal.Client().run(run.id).checkpoint("latest").download(folder / "out"))
    shutil.rmtree(folder / "out")
    result = (
        f"server +{on_server.bytes / MB:.0f} MB, client +{on_client.bytes / MB:.0f} MB;"
        f" {size / up / MB:.0f} MB/s up, {size / down / MB:.0f} MB/s down"
    )
    report(f"A {label} checkpoint up and down", result, "server grows by under 100 MB", on_server.bytes < 100 * MB)


def main() -> None:
    heading()
    with installation() as (server, folder):
        idle_memory(server, folder)
        job_start(server, folder)
    for size, label in ((GIB, "1 GiB"), (3 * 10**9, "3 GB")):
        with installation() as (server, folder):
            large_checkpoint(server, folder, size, label)


if __name__ == "__main__":
    main()
