"""`epochal import` of event files, beside TensorBoard's EventAccumulator reading the same files unsampled."""

import argparse
import os
import struct
import subprocess
import sys
import time
from pathlib import Path

import google_crc32c
import numpy as np
import psutil

import epochal
from benchmarks import peers
from benchmarks.harness import MB, heading, installation, report
from epochal.importers.event_messages import Event

SERIES = 10
ACCUMULATE = """
import sys, time
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
start = time.perf_counter()
events = EventAccumulator(sys.argv[1], size_guidance={"scalars": 0}).Reload()
print(time.perf_counter() - start, sum(len(events.Scalars(tag)) for tag in events.Tags()["scalars"]))
"""


def checked(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return data + struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


def write_events(folder: Path, points: int) -> Path:
    """One record a point, as `add_scalar` writes them."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    event = Event()
    value = event.summary.value.add()
    tags = [f"metric/{number}".encode() for number in range(SERIES)]
    path = folder / "events.out.tfevents.1700000000.host"
    with path.open("wb") as file:
        for step in range(points // SERIES):
            event.step = step
            for tag, noise in zip(tags, rng.normal(0, 0.05, SERIES).tolist(), strict=True):
                event.wall_time, value.tag, value.simple_value = time.time(), tag, 1 / (1 + step / 1000) + noise
                payload = event.SerializeToString()
                file.write(checked(struct.pack("<Q", len(payload))) + checked(payload))
    os.utime(path, (time.time() - 60,) * 2)  # A file that was written a moment ago is always read again.
    return folder


def run_import(folder: Path, points: int, *flags: str) -> tuple[float, int]:
    """The whole command's seconds, and its peak memory."""
    command = [sys.executable, "-m", "epochal", "import", str(folder), "--project", folder.name, *flags]
    start, peak = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
    seconds = time.perf_counter() - start
    [run] = epochal.Client().runs(folder.name)
    assert process.returncode == 0 and sum(series["count"] for series in run.summary.values()) == points
    return seconds, peak


def accumulate(folder: Path, points: int) -> float:
    command = [str(peers.program("python")), "-P", "-c", ACCUMULATE, str(folder)]
    seconds, count = subprocess.check_output(command, env={**os.environ, **peers.QUIET}, text=True).split()
    assert int(count) == points
    return float(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.importing")
    parser.add_argument("--points", type=int, default=1_000_000, help="memory is also measured at ten times this")
    points = parser.parse_args().points
    heading()
    with installation() as (_, folder):
        small = write_events(folder / "small", points)
        seconds, peak = run_import(small, points)
        theirs = accumulate(small, points)
        result = f"{seconds:.1f} s, {theirs / seconds:.1f} times faster than EventAccumulator's {theirs:.1f} s"
        report(f"Import {points:,} points", result, "3 times", theirs >= 3 * seconds)
        report("The same again, with nothing new", f"{run_import(small, points)[0]:.1f} s")
        report("The same with --recheck", f"{run_import(small, points, '--recheck')[0]:.1f} s")
        seconds, large = run_import(write_events(folder / "large", 10 * points), 10 * points)
        result = f"{seconds:.1f} s; peak {large / MB:.0f} MB against {peak / MB:.0f} MB"
        report("Ten times as many", result, "within 20%", large <= 1.2 * peak)


if __name__ == "__main__":
    main()
