"""A job's processes, held through the subreaper."""

import codecs
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import psutil

from epochal.internal import JOB_VARIABLE, start_thread

T = TypeVar("T")


class JobProcess:
    def __init__(
        self, command: Sequence[str], cwd: Path, env: Mapping[str, str], exit_file: Path, output: Callable[[str], None]
    ) -> None:
        self._exit_fd, exit_writer = os.pipe()
        self._output_fd, output_writer = os.pipe()
        try:
            self._subreaper = subprocess.Popen(
                [sys.executable, str(Path(__file__).with_name("subreaper.py"))],
                stdin=subprocess.PIPE,
                stdout=output_writer,
                stderr=subprocess.STDOUT,
                bufsize=0,
                # The subreaper holds the output open, or a killed worker's job could fail of a broken pipe first.
                pass_fds=[exit_writer, self._output_fd],
                start_new_session=True,
            )
        except OSError:
            os.close(self._exit_fd)
            os.close(self._output_fd)
            raise
        finally:
            os.close(exit_writer)
            os.close(output_writer)
        self.printed = 0
        """How many pieces of output have come."""
        self._folder = Path(env[JOB_VARIABLE])
        self._reader = start_thread("output", lambda: self._read(output))
        spec = {"command": command, "cwd": str(cwd), "env": env, "exit_file": str(exit_file), "exit_fd": exit_writer}
        self._tell(json.dumps(spec).encode() + b"\n")

    def _tell(self, message: bytes) -> None:
        assert self._subreaper.stdin is not None
        with suppress(OSError, ValueError):
            while message:
                message = message[self._subreaper.stdin.write(message) :]

    def _read(self, output: Callable[[str], None]) -> None:
        with os.fdopen(self._output_fd, "rb", buffering=0) as stream:
            for text in codecs.iterdecode(iter(lambda: stream.read(65536), b""), "utf-8", "replace"):
                self.printed += 1
                output(text)

    def terminate(self) -> None:
        self._tell(b"T")

    def _each(self, read: Callable[[psutil.Process], T]) -> list[T]:
        found = []
        with suppress(psutil.Error):
            for process in psutil.Process(self._subreaper.pid).children(recursive=True):
                with suppress(psutil.Error):
                    found.append(read(process))
        return found

    def members(self) -> list[psutil.Process]:
        """Each comes before its children."""
        return self._each(lambda process: process)

    def cpu_seconds(self) -> float:
        return sum(self._each(lambda process: sum(process.cpu_times()[:4])))

    def values_of(self, variable: str) -> set[str]:
        return set(self._each(lambda process: process.environ().get(variable, ""))) - {""}

    def commands(self) -> list[list[str]]:
        return self._each(lambda process: process.cmdline())

    def memory(self) -> int:
        return sum(self._each(lambda process: process.memory_info().rss))

    def written_bytes(self) -> int:
        return sum(self._each(lambda process: process.io_counters().write_chars if sys.platform == "linux" else 0))

    def ranks(self) -> set[int]:
        """The ids of the living processes that torchrun has started, and of their children."""
        return set(self._each(lambda process: process.pid if "LOCAL_RANK" in process.environ() else 0)) - {0}

    def kill_ranks(self, only: Container[int] | None = None) -> None:
        def kill(process: psutil.Process) -> None:
            if (only is None or process.pid in only) and "LOCAL_RANK" in process.environ():
                process.kill()

        self._each(kill)

    def kill(self) -> None:
        assert self._subreaper.stdin is not None
        self._subreaper.stdin.close()

    def has_ended(self, timeout: float) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self._subreaper.wait(timeout)
        return self._subreaper.returncode is not None

    def close(self) -> int | None:
        """Kill what is left and wait for it. Returns the job's exit code, or None if it did not end by itself."""
        self.kill()
        if (killed := self._subreaper.wait()) < 0:
            kill_strays(self._folder)
        self._reader.join(10)
        with os.fdopen(self._exit_fd, "rb") as stream:
            code = stream.read()
        if code:
            return int(code)
        return killed if killed < 0 else None  # The job was killed with its subreaper.


def kill_strays(job_folder: Path) -> None:
    """End a job's processes that have lost their subreaper. They carry the job's folder in their environment."""
    while True:
        strays = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get(JOB_VARIABLE) == str(job_folder) and process.pid != os.getpid():
                    process.kill()
                    strays.append(process)
        if not strays:
            return
        psutil.wait_procs(strays, timeout=0.2)


def kernel_kills() -> int:
    """How many processes the kernel has killed for lack of memory: in this cgroup if that is known, or on the host."""
    paths = [Path("/proc/vmstat")]
    with suppress(OSError):
        if group := re.search(r"^0::/(.*)$", Path("/proc/self/cgroup").read_text(), re.MULTILINE):
            paths.insert(0, Path("/sys/fs/cgroup", group.group(1), "memory.events"))
    for path in paths:
        with suppress(OSError):
            if count := re.search(r"^oom_kill (\d+)$", path.read_text(), re.MULTILINE):
                return int(count.group(1))
    return 0
