"""Runs uv as a job's process is run, so that it ends when the job is stopped or its worker is killed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from epochal import EpochalError
from epochal.internal import Masker
from epochal.protocol.secrets import mask_shapes
from epochal_worker.job.process import JobProcess

_ERROR_CHARS = 3500


class UvError(EpochalError):
    def __init__(self, what: str, output: str) -> None:
        start = max(output.rfind("\nerror: "), 0)
        words = output[start:].strip()
        if len(words) > _ERROR_CHARS:
            words = f"{words[: _ERROR_CHARS // 3]}\n...\n{words[-2 * _ERROR_CHARS // 3 :]}"
        super().__init__(f"uv could not install the packages of {what}.\n{words}")
        self.output = output

    @property
    def has_no_solution(self) -> bool:
        return "No solution found" in self.output


def program() -> str:
    try:
        from uv import find_uv_bin
    except ImportError:
        raise EpochalError(
            "Its code declares packages, and this worker lacks uv. Install Epochal there with the extra `worker`, or"
            " submit the job with --environment worker."
        ) from None
    return find_uv_bin()


@dataclass(frozen=True)
class Uv:
    what: str
    """The declarations, for messages."""
    folder: Path
    scratch: Path
    variables: Mapping[str, str]
    no_index: bool
    secrets: Sequence[str]
    show: Callable[[str], None]
    tick: Callable[[], None]
    """Raises when the job is to stop."""

    def run(self, *arguments: object, is_quiet: bool = False, variables: Mapping[str, str] | None = None) -> None:
        """Raises UvError."""
        masker = Masker(self.secrets)
        lines, rest = [], ""

        def hear(text: str, is_last: bool = False) -> None:
            nonlocal rest
            rest += masker.feed(text) + (masker.finish() if is_last else "")
            end = len(rest) if is_last else rest.rfind("\n") + 1
            whole, rest = mask_shapes(rest[:end]), rest[end:]
            lines.append(whole)
            if whole and not is_quiet:
                self.show(whole)

        self.tick()
        merged = {**self.variables, **(variables or {})}
        process = JobProcess([program(), *map(str, arguments)], self.folder, merged, self.scratch / "exit", hear)
        try:
            while not process.has_ended(0.01):
                self.tick()
        finally:
            code = process.close()
            hear("", is_last=True)
        if code != 0:
            self.tick()  # A service manager signals uv along with the worker.
            raise UvError(self.what, "".join(lines) or f"It ended with code {code}.")

    def pip(self, command: str, python: Path, *arguments: object, is_quiet: bool = False) -> None:
        """An index's package that is named `epochal` is a stranger's, so it is never taken."""
        options = ["--python", python, "--excludes", self.file("excluded.txt", ["epochal"])]
        self.run("pip", command, *options, *["--no-index"] * self.no_index, *arguments, is_quiet=is_quiet)

    def without_indexes(self) -> "Uv":
        """One that ignores where the host gets its packages, and which versions it allows."""
        kept = {name: value for name, value in self.variables.items() if name not in ("UV_FIND_LINKS", "UV_CONSTRAINT")}
        return replace(self, variables=kept | {"UV_OFFLINE": "1"}, no_index=True)

    def file(self, name: str, lines: Iterable[str]) -> str:
        """Returns its address, since uv splits some options' paths at spaces."""
        (path := self.scratch / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")
        return path.as_uri()

    def say(self, text: str) -> None:
        self.show(f"epochal: {text}\n")
