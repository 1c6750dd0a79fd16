"""Where each process of an attempt is, and which rank differs from the others."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from epochal.protocol import limits
from epochal.protocol.base import Count, FailingFast, NodeRank, Reply, Request, Seconds

TEXT_CHARS = 300
NODE_BYTES = limits.MIB // 2
RUN_BYTES = 4 * limits.MIB
_Text = Annotated[str, Field(max_length=TEXT_CHARS)]
_CUTS = ((200, 100, 100), (100, 100, 10), (100, 30, 3), (50, 10, 1), (30, 1, 0), (10, 1, 0), (2, 1, 0))
"""Ever fewer frames of the main thread, threads, and frames of each other thread."""
_WAITING = (("/torch/distributed/", 2), ("/epochal/_tracking/ranks/", 2), ("/torch/autograd/", 1), ("/torch/cuda/", 1))
"""How sure it is that a rank there waits for others. A backward pass may also be at work."""


class Frame(Reply):
    file: _Text
    line: int
    function: _Text

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"

    @property
    def is_pythons(self) -> bool:
        return self.file.startswith(("python3.", "<frozen "))

    @property
    def is_the_scripts(self) -> bool:
        return not (self.is_pythons or self.file.startswith("site-packages/") or "/epochal/_" in self.file)


class Thread(Reply, FailingFast):
    name: _Text
    frames: list[Frame] = Field(description="The innermost first.")


class Stack(Reply, FailingFast):
    """One process."""

    rank: int | None = Field(description="Null for a helper, such as a data loader's worker.")
    node: NodeRank = 0
    host: _Text | None = None
    pid: int | None = None
    state: Literal["answered", "stopped", "silent"] = Field(description="`stopped` is by a signal, such as SIGSTOP.")
    threads: list[Thread] = Field(default_factory=list, description="The main thread first.")

    @property
    def frames(self) -> list[Frame]:
        return self.threads[0].frames if self.threads else []


class Stacks(Reply):
    stacks: list[Stack] = Field(description="The ranks in order, and then their helpers.")
    differs: list[int] = Field(default_factory=list, description="The ranks that the others seem to wait for.")
    where: str | None = Field(default=None, description="The script's line at which the first of those is.")


class Stall(Stacks):
    """The details of a `stalled` event."""

    seconds: Seconds
    since: datetime
    restarted: bool


class RequestedStacks(Stacks):
    request: int = Field(description="How often the attempt has been asked for its stacks.")
    missing: list[int] = Field(description="The nodes that have yet to answer that request.")


class ReportStacks(Request):
    request: Count
    stacks: list[Stack]


def summarize(stacks: Sequence[Stack]) -> Stacks:
    ordered = fit(sorted(stacks, key=lambda own: (own.rank is None, own.rank or 0, own.node)), RUN_BYTES)
    differs = _differing([own for own in ordered if own.rank is not None])
    frames = next((own.frames for own in differs or ordered), [])
    where = next((frame for frame in frames if frame.is_the_scripts), next(iter(frames), None))
    return Stacks(stacks=ordered, differs=[own.rank or 0 for own in differs], where=str(where) if where else None)


def _differing(ranks: list[Stack]) -> list[Stack]:
    if len(mute := [own for own in ranks if own.state != "answered"]) not in (0, len(ranks)):
        return mute
    least = min(map(_waiting, ranks), default=0)
    busy = [own for own in ranks if _waiting(own) == least]
    if 2 * len(busy) <= len(ranks):
        return busy
    # With NCCL a rank waits at whichever line next needs the GPU, so only the majority shows which one that is.
    places = [tuple(map(str, own.frames)) for own in ranks]
    for place, count in Counter(places).most_common(1):
        if 2 * count > len(ranks):
            return [own for own, theirs in zip(ranks, places, strict=True) if theirs != place]
    return busy if len(busy) < len(ranks) else []


def _waiting(stack: Stack) -> int:
    file = next((frame.file for frame in stack.frames if not frame.is_pythons), "")
    return next((sureness for part, sureness in _WAITING if part in file), 0)


def fit(stacks: Sequence[Stack], most_bytes: int) -> list[Stack]:
    """Cut them down to about that size. The main threads' inner frames go last."""
    for main, threads, other in _CUTS:
        cut = [own.model_copy(update={"threads": _cut(own.threads[:threads], main, other)}) for own in stacks]
        sizes = [len(own.model_dump_json()) for own in cut]
        if sum(sizes) <= most_bytes:
            return cut
    return cut[: most_bytes // max(sizes)]


def _cut(threads: Sequence[Thread], main: int, other: int) -> list[Thread]:
    return [Thread(name=own.name, frames=own.frames[: other if index else main]) for index, own in enumerate(threads)]
