"""Console output in whole lines, as a terminal would have left them, and without secrets."""

from epochal import _masking
from epochal.importers.staging import Stage, StagedRun

_HELD_CHARS = 2**18


class Console:
    def __init__(self, stage: Stage, run: StagedRun) -> None:
        self._stage, self._run = stage, run
        self._open: dict[object, str] = {}
        self._lines: list[str] = []
        self._size = 0

    def write(self, stream: object, text: str) -> None:
        *lines, rest = (self._open.get(stream, "") + text).split("\n")
        rest = rest[rest.rstrip("\r").rfind("\r") + 1 :]
        if len(rest) > _HELD_CHARS:
            lines, rest = [*lines, rest], ""
        self._open[stream] = rest
        for line in lines:
            self._lines.append(line.rstrip("\r").rpartition("\r")[2] + "\n")
            self._size += len(self._lines[-1])
        if self._size > _HELD_CHARS:
            self.flush(is_over=False)

    def flush(self, is_over: bool) -> None:
        """A line that a live run has yet to end may still change."""
        for stream in [stream for stream, rest in self._open.items() if rest and is_over]:
            self.write(stream, "\n")
        if text := "".join(self._lines):
            self._run.console.append(self._stage.keep(_masking.mask(text).encode(errors="replace")))
        self._lines, self._size = [], 0
