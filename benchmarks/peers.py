"""Other trackers, installed with pip in an environment of their own, and run on loopback with telemetry off."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from benchmarks.harness import Service, answers, free_port, wait_for

PACKAGES = ("mlflow==3.18.2", "trackio==0.47.0", "tensorboard==2.22.*", "tensorboardX")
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
def mlflow_server(folder: Path) -> Iterator[tuple[Service, str]]:
    """On SQLite, with one worker process instead of its default four."""
    port = free_port()
    store = [
        "--backend-store-uri",
        f"sqlite:///{folder / 'mlflow.db'}",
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
