"""Real servers and workers, each in its own process, on loopback."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from tests.support.preloading import running
from tests.support.waiting import wait_for

EPOCHAL = [sys.executable, "-m", "epochal"]
NO_AWS = {"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull}
"""No test finds the developer's own keys, or asks a cloud for any."""


def clean_environment(**extra):
    """A PYTHONPATH that is given goes before the present one."""
    if "PYTHONPATH" in extra and "PYTHONPATH" in os.environ:
        extra["PYTHONPATH"] = f"{extra['PYTHONPATH']}{os.pathsep}{os.environ['PYTHONPATH']}"
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("EPOCHAL_", "AWS_"))}
    kept |= {"OMP_NUM_THREADS": "1", "COLUMNS": "200", "EPOCHAL_SYSTEM_SECONDS": "0"} | NO_AWS
    return {**kept, **{name: str(value) for name, value in extra.items()}}


class Process:
    """A process whose output goes to a file, and which can be killed and started again."""

    def __init__(self, command, env, log: Path, cwd=None):
        self.command, self.env, self.log, self.cwd = [str(part) for part in command], env, log, cwd
        self.popen = None

    def start(self):
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("wb") as log:
            self.popen = subprocess.Popen(
                self.command, env=self.env, cwd=self.cwd, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        return self

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def wait_for_output(self, pattern):
        def found():
            alive = self.popen.poll() is None
            match = re.search(pattern, self.output)
            assert match or alive, f"it exited without printing {pattern!r}:\n{self.output}"
            return match

        return wait_for(found, pattern, timeout=120)

    def wait(self):
        return self.popen.wait(120)

    @property
    def pid(self):
        return running(self.popen.pid).pid

    def kill(self):
        if self.popen.poll() is None:
            with suppress(psutil.NoSuchProcess):
                running(self.popen.pid).kill()
        self.popen.wait()

    def stop(self):
        if self.popen and self.popen.poll() is None:
            self.popen.send_signal(signal.SIGTERM)
            try:
                self.popen.wait(20)
            except subprocess.TimeoutExpired:
                self.kill()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()


class Server(Process):
    """`api` is an admin's HTTP client, whose paths are relative to /api/v1. A restart keeps the port."""

    token = "test-admin-token"
    key = "a-key-for-the-secrets-of-test-servers"
    """Servers on PostgreSQL get it, since they may share their database."""

    def __init__(self, folder: Path, *flags, **env):
        self.data = folder / "data"
        defaults = {
            "EPOCHAL_HOME": folder / "home",
            "EPOCHAL_ADMIN_TOKEN": self.token,
            "EPOCHAL_DOWNLOAD_HOLD_SECONDS": 2,
            "EPOCHAL_LOW_SPACE_BYTES": 0,
        }
        python = os.environ.get("EPOCHAL_TEST_SERVER_PYTHON", sys.executable)
        command = [python, *EPOCHAL[1:], "serve", "--data", self.data, *flags, "--port", "0"]
        super().__init__(command, clean_environment(**defaults | env), folder / "server.log")
        self.api = self._bucket = None

    def start(self):
        if self.key and (self.flag("--db") or "").startswith("postgres") and not (self.data / "secret-key").exists():
            self.data.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self.data / "secret-key").write_text(self.key)
        super().start()
        self.url, self.port = self.wait_for_output(r'serving on (http://[\d.]+:(\d+)[^\s"]*)["\n]').groups()
        self.command[-1] = self.port
        if self.api:
            self.api.close()
        self.api = self.http(self.token)
        return self

    def stop(self):
        if self.api:
            self.api.close()
        super().stop()

    def http(self, token):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return httpx.Client(base_url=f"{self.url}/api/v1", headers=headers, timeout=60)

    def client_environment(self, home, **extra):
        """For a script, the CLI or a worker that talks to this server."""
        return clean_environment(**{"EPOCHAL_URL": self.url, "EPOCHAL_TOKEN": self.token, "EPOCHAL_HOME": home} | extra)

    def flag(self, name):
        return self.command[self.command.index(name) + 1] if name in self.command else None

    @property
    def on_s3(self):
        return (self.flag("--store") or "").startswith("s3://")

    def blob_files(self):
        if self.on_s3:
            from tests.support import minio

            self._bucket = self._bucket or minio.connect(self.flag("--store"), self.env)
            return minio.files(self._bucket)
        return [Path(top, name) for top, _, names in os.walk(self.data / "blobs") for name in names]


class Worker(Process):
    """Workers share their description of the recipes, so that only the first waits for torch to load."""

    _recipes = None

    def __init__(self, server, folder: Path, *flags, **env):
        self.folder = folder / "work"
        command = [*EPOCHAL, "worker", "--dir", self.folder, *flags]
        super().__init__(command, server.client_environment(folder / "home", **env), folder / "worker.log")

    def start(self):
        cache = self.folder / "recipes.json"
        if Worker._recipes and not cache.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            cache.write_bytes(Worker._recipes)
        super().start()
        self.wait_for_output("is waiting for jobs")
        if cache.exists():
            Worker._recipes = cache.read_bytes()
        return self
