"""MLflow's own server, on loopback and with its telemetry off."""

import contextlib
import sys
from pathlib import Path

import httpx
import psutil

from tests.support.ports import free_port
from tests.support.processes import Process, clean_environment
from tests.support.waiting import wait_for

QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "DO_NOT_TRACK": "1",
}


class MlflowServer(Process):
    def __init__(self, folder: Path):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        stores = ["--backend-store-uri", f"sqlite:///{folder}/mlflow.db", "--artifacts-destination", folder / "files"]
        command = [sys.executable, "-m", "mlflow", "server", *stores, "--host", "127.0.0.1", "--port", port]
        super().__init__([*command, "--workers", 1], clean_environment(**QUIET), folder / "mlflow.log", cwd=folder)

    def start(self):
        super().start()
        wait_for(self._answers, "MLflow's server", timeout=180)
        return self

    def _answers(self):
        assert self.popen.poll() is None, self.output
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/health").is_success

    def stop(self):
        """Its launcher does not pass SIGTERM on to the web server."""
        children = psutil.Process(self.popen.pid).children(recursive=True) if self.popen.poll() is None else []
        super().stop()
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
