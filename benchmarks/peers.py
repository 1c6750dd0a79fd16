"""Other trackers, installed with pip in an environment of their own, and run on loopback with telemetry off."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

from benchmarks.harness import Service, answers, free_port, wait_for

PACKAGES = ("mlflow==3.18.2", "trackio==0.47.0", "tensorboard==2.22.*", "tensorboardX", "crc32c", "psycopg[binary]")
ENVIRONMENT = Path(os.environ.get("EPOCHAL_PEERS") or Path(__file__).with_name(".peers"))
QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "DO_NOT_TRACK": "1",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
}


def program(name: str) -> Path:
    marker = ENVIRONMENT / "installed"
    if not marker.exists() or marker.read_text() != " ".join(PACKAGES):
        print(f"Installing {', '.join(PACKAGES)} in {ENVIRONMENT}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
        subprocess.run([ENVIRONMENT / "bin" / "pip", "install", "-q", *PACKAGES], check=True)
        marker.write_text(" ".join(PACKAGES))
    return ENVIRONMENT / "bin" / name


@contextmanager
def mlflow_server(folder: Path, database: str | None = None) -> Iterator[tuple[Service, str]]:
    """On SQLite unless given a database, with one worker process instead of its default four."""
    port = free_port()
    store = [
        "--backend-store-uri",
        database.replace("postgresql:", "postgresql+psycopg:") if database else f"sqlite:///{folder / 'mlflow.db'}",
        "--artifacts-destination",
        folder / "artifacts",
    ]
    command = [program("mlflow"), "server", *store, "--host", "127.0.0.1", "--port", port, "--workers", 1]
    with Service(command, folder / "mlflow.log", QUIET) as service:
        wait_for(lambda: answers(f"http://127.0.0.1:{port}/health"), "MLflow", 300, 0.2)
        children = psutil.Process(service.process.pid).children(recursive=True)
        try:
            yield service, f"http://127.0.0.1:{port}"
        finally:
            for child in filter(psutil.Process.is_running, children):
                child.terminate()


@contextmanager
def tensorboard_server(logs: Path) -> Iterator[str]:
    port = free_port()
    command = [program("tensorboard"), "--logdir", logs, "--host", "127.0.0.1", "--port", port]
    with Service(command, logs.with_suffix(".log"), QUIET):
        wait_for(lambda: answers(f"http://127.0.0.1:{port}/data/environment"), "TensorBoard", 300, 0.2)
        yield f"http://127.0.0.1:{port}"


def client(tracker: str, work: str, size: int, folder: Path, *rest: str) -> dict[str, Any]:
    """What `peer_client.py` measures, in a process of its own."""
    python = sys.executable if tracker == "epochal" else program("python")
    command = [python, "-P", Path(__file__).with_name("peer_client.py"), tracker, work, size, folder, *rest]
    env = {**os.environ, **QUIET, "TRACKIO_DIR": str(folder)}
    done = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{tracker} failed:\n{done.stderr}")
    return dict(json.loads(done.stdout.splitlines()[-1]))
