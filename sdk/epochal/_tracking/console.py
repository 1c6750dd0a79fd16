"""Copies what a plain script prints to its run. A job's output is captured whole by its worker instead."""

import sys
from collections.abc import Callable, Iterable
from typing import Any, TextIO


class _Tee:
    def __init__(self, stream: TextIO, copy: Callable[[str], None]) -> None:
        self.stream = stream
        self.copy: Callable[[str], None] | None = copy

    def write(self, text: str) -> int:
        written = self.stream.write(text)
        if self.copy and isinstance(text, str):
            self.copy(text)
        return written

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


class Capture:
    def __init__(self, copy: Callable[[str], None]) -> None:
        self._tees = {name: _Tee(stream, copy) for name in ("stdout", "stderr") if (stream := getattr(sys, name))}
        for name, tee in self._tees.items():
            setattr(sys, name, tee)

    def stop(self) -> None:
        for name, tee in self._tees.items():
            tee.copy = None  # Logging handlers may hold on to it.
            if getattr(sys, name) is tee:
                setattr(sys, name, tee.stream)
