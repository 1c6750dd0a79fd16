"""What a failure's words tell: which rank failed, whether that only followed from another's end, and a full disk."""

import errno
import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

_TRACEBACK = "Traceback (most recent call last):"
_CHAINED = ("During handling of the above exception", "The above exception was the direct cause")
_RANK_PREFIX = re.compile(r"(?:\[\w+\]:(?=\[))?\[rank(\d+)\]: ?")
_OF_TORCHRUN = re.compile(r"\.(ChildFailedError|SignalException)\b")
_ROOT_CAUSE = re.compile(r"Root Cause \(first observed failure\):.*?rank +: (\d+).*?exitcode +: (-?\d+)", re.DOTALL)
_FOLLOWS = re.compile(
    r"gloo.*(Connection (closed|reset|refused)|Timed out|timeout|Read error|Broken pipe|connectFullMesh)"
    r"|Connection closed by peer|\b(Dist(Backend|Network|Store)|Rendezvous(Connection|Timeout|Closed)|Rank)Error\b"
    r"|Error: On rank \d+:|collective operation timeout|NCCL (communicator was aborted|error)|ncclRemoteError",
    re.IGNORECASE,
)
_IS_ITS_OWN = re.compile(r"out of memory|address already in use|CUDA error|ncclInvalid|ncclUnhandledCuda", re.I)
_ABORTED = (-6, 134)


class Failure(NamedTuple):
    rank: int | None
    text: str | None
    """Its traceback, if it has one."""
    follows: bool
    """It is an error of a collective, or of another wait for other ranks."""


def is_disk_full(text: str) -> bool:
    return any(os.strerror(code) in text for code in (errno.ENOSPC, errno.EDQUOT))


def torchrun_is_closing(output: str) -> bool:
    """Whether torchrun has seen a rank fail, and waits for its others to end."""
    return "closing signal SIGTERM" in output and "death signal" not in output


def first(output: str, noted: Mapping[int, str], exit_code: int | None) -> Failure | None:
    """`output` is the node's last, and `noted` has the exceptions that the SDK saw, by rank."""
    printed = list(_tracebacks(output))
    ranked = [Failure(rank, text, _follows(_first_exception(text))) for rank, text in noted.items()]
    ranked += [failure for failure in printed if failure.rank is not None]
    # Without a rank before it, a traceback may be one that the script printed and got over.
    found = ranked or printed
    rank = None
    if root := _ROOT_CAUSE.search(output):
        rank, exit_code = int(root[1]), int(root[2])
    if exit_code in _ABORTED and all(failure.follows for failure in ranked):  # As NCCL's watchdog ends a rank.
        return Failure(rank, None, _follows(output[-20_000:]))
    if root and (exit_code != 1 or ranked) and all(failure.rank != rank for failure in ranked):
        return Failure(rank, None, False)
    if not found:
        return Failure(rank, None, False) if root else None
    chosen = min(found, key=lambda failure: (failure.follows, failure.rank != rank))
    if not ranked and not root:
        chosen = found[-1]
    return chosen if chosen.rank is not None else chosen._replace(rank=rank)


def _follows(message: str) -> bool:
    return bool(_FOLLOWS.search(message)) and not _IS_ITS_OWN.search(message)


def _first_exception(traceback: str) -> str:
    """Of a chain, the first tells: a rank that unwinds from its own error often runs into a collective's."""
    lines = traceback.splitlines()
    start = next((index for index, line in enumerate(lines) if line and line[0] != " " and line != _TRACEBACK), 0)
    return "\n".join(lines[start:][:8]).partition(_TRACEBACK)[0]


def _tracebacks(output: str) -> Iterator[Failure]:
    by_rank: dict[int | None, list[str]] = {}
    for line in output.splitlines():
        prefix = _RANK_PREFIX.search(line)
        by_rank.setdefault(prefix and int(prefix[1]), []).append(line[prefix.end() :] if prefix else line)
    for rank, lines in by_rank.items():
        starts = [
            index
            for index, line in enumerate(lines)
            if line.endswith(_TRACEBACK)
            and "RankError" not in line  # It quotes another rank's.
            and not any(above.startswith(_CHAINED) for above in lines[index - 2 : index])
        ]
        for start, end in zip(starts, [*starts[1:], len(lines)], strict=False):
            text = "\n".join([_TRACEBACK, *lines[start + 1 : end]])
            if not _OF_TORCHRUN.search(exception := _first_exception(text)):
                yield Failure(rank, text, _follows(exception))
