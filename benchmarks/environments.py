"""What a job's own packages add to its start: a first build beside `venv` and `pip install`, and a cached one."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

import epochal
from benchmarks.harness import heading, installation, report, timed, wait_for, worker

_START = "import sys, time; open(sys.argv[1], 'w').write(str(time.time()))"
_PROJECT = """
[project]
name = "mine"
version = "1"

[build-system]
requires = ["{0}"]
build-backend = "{1}"
"""


def start_seconds(client: epochal.Client, code: Path, environment: str = "auto") -> float:
    """From the submission to the first line of the job's script."""
    mark, submitted = code.with_name("started"), time.time()
    run = client.submit(command=["python", "-c", _START, str(mark)], code=code, environment=environment, project="b")
    if run.wait(3600).status != "finished":
        sys.exit(f"The job did not finish: {run.details()['error']}")
    return float(mark.read_text()) - submitted


def with_pip(folder: Path, requirements: Path) -> None:
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "-qq", "--no-cache-dir", "-r", requirements], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    usual = [f"torch=={version('torch')}", "transformers", "peft", "hydra-core", "einops"]
    parser.add_argument("requirements", nargs="*", default=usual, help="The worker's Python must lack one.")
    parser.add_argument("--repeats", type=int, default=7)
    arguments = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    heading()
    with installation() as (_, folder), worker(folder) as service, epochal.Client() as client:
        wait_for(lambda: "is waiting for jobs" in service.log.read_text(), "the worker")
        (code := folder / "code").mkdir()
        (code / "requirements.txt").write_text("\n".join(arguments.requirements))
        ours = start_seconds(client, code)
        theirs = timed(lambda: with_pip(folder / "venv", code / "requirements.txt"))
        result = f"{ours:.1f} s, {ours / theirs:.2f} of the {theirs:.1f} s of `venv` and `pip install`"
        report("First build, with empty caches", result, "0.33", ours <= theirs / 3)

        def compare(work: str) -> None:
            start_seconds(client, code)
            rounds = [
                (start_seconds(client, code), start_seconds(client, code, "worker")) for _ in range(arguments.repeats)
            ]
            cached, plain = map(statistics.median, zip(*rounds, strict=True))
            report(work, f"{cached - plain:.2f} s later than the worker's {plain:.2f} s", "1 s", cached - plain <= 1)

        compare("Start, with the environment cached")
        (code / "src/mine").mkdir(parents=True)
        (code / "src/mine/__init__.py").touch()
        for backend in [("hatchling", "hatchling.build"), ("setuptools", "setuptools.build_meta")]:
            (code / "pyproject.toml").write_text(_PROJECT.format(*backend))
            compare(f"The same, with a package of its own that {backend[0]} builds")
        (code / "pyproject.toml").unlink()
        (code / "requirements.txt").write_text("torch\nnumpy")
        compare("Start, when the worker's Python has the packages")


if __name__ == "__main__":
    main()
