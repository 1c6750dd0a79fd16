"""What logging an artifact costs: at first, with one file changed, and unchanged. It needs thrice its size in disk."""

import argparse
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

import epochal
from benchmarks.harness import MB, Growth, heading, installation, report, timed
from epochal._tracking.output import SpoolOutput

GIB = 2**30


def write(folder: Path, index: int, size: int) -> None:
    """No two blobs are alike, so nothing is saved by sharing within a version."""
    path, block = folder / str(index // 1000) / f"{index}.bin", os.urandom(min(size, 2**20))
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for start in range(0, size, len(block)):
            file.write((os.urandom(16) + block[16:])[: size - start])


def measure(count: int, size: int) -> None:
    with installation() as (server, folder), epochal.init("artifacts") as run:
        data, output = folder / "files", run._output
        assert isinstance(output, SpoolOutput)
        sender = output.sender
        assert sender is not None
        for index in range(count):
            write(data, index, size)

        def log(work: str, most: int | None = None) -> epochal.Artifact:
            before, started = sender.uploaded_bytes, time.perf_counter()
            with Growth() as in_script, Growth(server.process.pid) as in_server:
                logged = run.log_artifact("data", data)
                held = time.perf_counter() - started
                copied = 0
                for path in output.spool.artifacts.folder.glob("*/files/*"):
                    with suppress(FileNotFoundError):
                        copied += path.stat().st_size
                version = logged.wait()
            sent = sender.uploaded_bytes - before
            report(
                f"{count:,} files of {size / 2**10:,.0f} KiB, {work}",
                f"v{version.version}: returned after {held:.1f} s, stored after {time.perf_counter() - started:.1f} s;"
                f" {copied:,} bytes in the spool, {sent:,} sent;"
                f" script +{in_script.bytes / MB:.0f} MB, server +{in_server.bytes / MB:.0f} MB",
                "" if most is None else f"at most {most:,} bytes",
                None if most is None else max(copied, sent) <= most,
            )
            return version

        log("the first time")
        write(data, count // 2, size)
        log("one changed", size)
        version = log("unchanged", 0)
        shutil.rmtree(data)
        first, again = (timed(lambda: version.download(data)) for _ in range(2))
        report(f"{count:,} files, downloaded", f"{first:.1f} s, and {again:.1f} s when they are there")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=float, nargs="*", default=[5], help="In files of 64 MiB.")
    parser.add_argument("--files", type=int, nargs="*", default=[10_000], help="Of 4 KiB each.")
    args = parser.parse_args()
    heading()
    for gib in args.gib:
        measure(round(gib * 16), GIB // 16)
    for count in args.files:
        measure(count, 4096)


if __name__ == "__main__":
    main()
