"""What the benchmarks share: real processes on loopback, memory readings, and the results' table."""

import importlib
import os
import platform
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import httpx
import psutil
from typing_extensions import Self

T = TypeVar("T")
TOKEN = "benchmark"
MB = 1e6


def wait_for(condition: Callable[[], T | None], what: str, timeout: float = 120, interval: float = 0.02) -> T:
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Gave up waiting for {what}.")
        time.sleep(interval)
    return result


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def answers(url: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False, verify=False).is_success
    return False


class Service:
    def __init__(self, command: Sequence[object], log: Path, env: Mapping[str, str] = {}) -> None:
        self._command, self.log, self._env = [str(part) for part in command], log, env

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self._command, env={**os.environ, **self._env}, stdout=log, stderr=log)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def rss(self) -> int:
        """Resident memory, its children's included."""
        own = psutil.Process(self.process.pid)
        return sum(process.memory_info().rss for process in (own, *own.children(recursive=True)))

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        try:
            self.process.wait(30)
        except subprocess.TimeoutExpired:
            self.kill()


class Server(Service):
    def __init__(self, folder: Path, env: Mapping[str, str] = {}, host: str = "127.0.0.1") -> None:
        port = free_port()
        self.url, self.data = f"http://{host}:{port}", folder / "data"
        command = [sys.executable, "-m", "epochal", "serve", "--data", self.data, "--host", host, "--port", port]
        super().__init__(command, folder / "server.log", {"EPOCHAL_ADMIN_TOKEN": TOKEN, **env})

    def wait_until_up(self) -> None:
        wait_for(lambda: answers(f"{self.url}/healthz"), "the server")

    def api(self) -> httpx.Client:
        return httpx.Client(base_url=f"{self.url}/api/v1", headers={"Authorization": f"Bearer {TOKEN}"}, timeout=600)

    def journal_points(self) -> int:
        with closing(sqlite3.connect(self.data / "epochal.db")) as db:
            return int(db.execute("SELECT total(points) FROM journal").fetchone()[0])

    def stored_bytes(self) -> int:
        return sum(path.stat().st_size for path in (self.data / "blobs").rglob("*") if path.is_file())


def worker(folder: Path, *flags: object) -> Service:
    command = [sys.executable, "-m", "epochal", "worker", "--dir", folder / "worker", *flags]
    return Service(command, folder / "worker.log", {"OMP_NUM_THREADS": "1"})


@contextmanager
def installation(env: Mapping[str, str] = {}, host: str = "127.0.0.1") -> Iterator[tuple[Server, Path]]:
    """A new server and a scratch folder. This process and its children become its clients."""
    with tempfile.TemporaryDirectory(prefix="epochal-benchmark-") as name:
        folder = Path(name)
        server = Server(folder, env, host)
        os.environ.update(
            EPOCHAL_HOME=str(folder / "home"), EPOCHAL_URL=server.url, EPOCHAL_TOKEN=TOKEN, EPOCHAL_CONSOLE="off"
        )
        with server:
            server.wait_until_up()
            yield server, folder


@contextmanager
def postgres() -> Iterator[Callable[[], str]]:
    """A new cluster that syncs as a real one does. Gives a function that makes a database and returns its address."""
    with importlib.import_module("tests.support.postgres").Postgres(durable=True) as cluster:
        yield cluster.new_database


class Growth:
    """How far a process's resident memory rises above where it was at the start of the block."""

    def __init__(self, pid: int | None = None) -> None:
        self._process = psutil.Process(pid)
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch)
        self._start = self._process.memory_info().rss
        self.peak = self._start

    @property
    def bytes(self) -> int:
        return self.peak - self._start

    def _watch(self) -> None:
        while not self._done.wait(0.01):
            self.peak = max(self.peak, self._process.memory_info().rss)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        self.peak = max(self.peak, self._process.memory_info().rss)


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def median_ms(action: Callable[[], object], repeats: int = 21) -> float:
    action()
    return statistics.median(timed(action) for _ in range(repeats)) * 1e3


def heading() -> None:
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
    print("| Work | Result | Target | Met |\n|---|---|---|---|")


def report(work: str, result: str, target: str = "", met: bool | None = None) -> None:
    print(f"| {work} | {result} | {target} | {'' if met is None else 'yes' if met else 'NO'} |", flush=True)
