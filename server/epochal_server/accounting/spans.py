"""Cuts a run's wall time into spans that add up to it exactly. Pure. Times are whole milliseconds since 1970."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

from epochal.protocol.usage import PARTS, Part


class Restore(NamedTuple):
    """The first of an attempt that has no `time` was at its start."""

    time: int | None
    source: int
    """The attempt that took the checkpoint. It is 0 for another run's, and if there was nothing to restore."""
    taken: int = 0
    event: int | None = None


class Stall(NamedTuple):
    since: int
    until: int | None
    event: int | None = None


@dataclass
class Stint:
    """What is known of one attempt. The times inside it may be a client's, and so be wrong."""

    number: int
    start: int
    end: int
    outcome: str | None = None
    given_up: int | None = None
    """When its lease expired, if that is how it ended."""
    working: int | None = None
    """When it first reported progress."""
    never_worked: bool = False
    told_to_stop: int | None = None
    restores: list[Restore] = field(default_factory=list)
    stalls: list[Stall] = field(default_factory=list)
    event: int | None = None
    """The event of its end."""

    def within(self, moment: int) -> int:
        return min(max(moment, self.start), self.end)


@dataclass
class History:
    created: int
    until: int
    """The run's end, or now."""
    stints: list[Stint]
    waits: Sequence[tuple[int, Part]] = ()
    """From each of these moments on, the run was `queued` or `idle` whenever no attempt ran."""
    saved: tuple[int, int] | None = None
    """The attempt that took the newest healthy checkpoint, and when."""
    has_failed: bool = False
    has_diverged: bool = False
    """Whether the newest checkpoint is NaN."""


class Span(NamedTuple):
    start: int
    end: int
    part: Part
    attempt: int
    blame: int | None = None
    """The event whose cost it is."""


class _Strip:
    """Spans with no gap and no overlap. Marking only splits and renames them, so their sum cannot change."""

    def __init__(self, start: int) -> None:
        self.spans: list[Span] = []
        self.start = self.end = start

    def extend(self, end: int, part: Part, attempt: int, blame: int | None = None) -> None:
        if end > self.end:
            self.spans.append(Span(self.end, end, part, attempt, blame))
            self.end = end

    def mark(self, start: int, end: int, part: Part, blame: int | None, over: Part = "kept") -> None:
        if start >= end:
            return
        low = bisect_right(self.spans, start, key=lambda span: span.end)
        high = bisect_left(self.spans, end, key=lambda span: span.start)
        pieces = []
        for span in self.spans[low:high]:
            if span.part != over:
                pieces.append(span)
                continue
            inside = Span(max(start, span.start), min(end, span.end), part, span.attempt, blame)
            pieces += [span._replace(end=inside.start), inside, span._replace(start=inside.end)]
        self.spans[low:high] = [piece for piece in pieces if piece.start < piece.end]


def cut(history: History) -> list[Span]:
    strip, stints = _lay_out(history)
    by_number = {stint.number: stint for stint in stints}

    def place(source: int, taken: int) -> int:
        return by_number[source].within(taken) if source in by_number else strip.start

    worked: Stint | None = None
    finished = strip.start
    for stint in stints:
        for index, (time, source, taken, event) in enumerate(stint.restores):
            if index == 0 and source != stint.number:
                # To start over takes nothing from an attempt that had finished.
                since = place(source, taken) if source else finished
                strip.mark(since, stint.start, "redone", worked.event if worked else None)
            elif time is not None:
                strip.mark(place(source, taken), stint.within(time), "redone", event)
        if _ready(stint) < stint.end:
            worked = stint
        if stint.outcome == "finished":
            finished = stint.end

    if worked and (worked.outcome in ("failed", "interrupted") or history.has_diverged):
        if history.saved or history.has_failed or history.has_diverged:
            since = max(place(*history.saved) if history.saved else 0, finished if finished < worked.end else 0)
            strip.mark(since, worked.end, "redone", worked.event)
        else:
            strip.mark(worked.start, worked.end, "unknown", None)

    with_kept = {span.attempt for span in strip.spans if span.part in ("kept", "unknown")}
    for stint, following in pairwise(stint for stint in stints if stint.number in with_kept):
        has_resumed = following.restores and following.restores[0].source != following.number
        if stint.outcome != "finished" and not has_resumed:
            strip.mark(stint.start, stint.end, "unknown", None)
    for stint in stints:
        if stint.told_to_stop is not None:
            strip.mark(stint.within(stint.told_to_stop), stint.end, "stopping", stint.event, over="redone")
    return _joined(strip.spans)


def _lay_out(history: History) -> tuple[_Strip, list[Stint]]:
    """With all work taken as kept, and the attempts moved so that none overlaps the one before."""
    strip = _Strip(min([history.created, *(stint.start for stint in history.stints if stint.start < stint.end)]))
    waits = sorted(history.waits, key=lambda wait: wait[0])

    def wait(until: int, attempt: int, blame: int | None) -> None:
        index = bisect_right(waits, strip.end, key=lambda wait: wait[0])
        while strip.end < until:
            part = waits[index - 1][1] if index else "queued"
            end = min(until, waits[index][0]) if index < len(waits) else until
            strip.extend(end, part, attempt, blame if part == "queued" else None)
            index += 1

    stints: list[Stint] = []
    number, blame = 0, None
    for given, following in pairwise([*history.stints, None]):
        assert given is not None
        if given.start < given.end:
            wait(given.start, number, blame)
        end = max(strip.end, given.end) if given.start < given.end else strip.end
        stint = replace(given, start=strip.end, end=end)
        strip.extend(_ready(stint), "setup", stint.number, blame)
        strip.extend(stint.end, "kept", stint.number)
        for since, until, event in stint.stalls:
            has_passed = until is not None or stint.outcome == "finished"
            end = stint.end if until is None else stint.within(until)
            strip.mark(stint.within(since), end, "stalled", event if has_passed else stint.event or event)
        if stint.given_up is not None:
            wait(given.end, number, blame)
            strip.extend(
                min(stint.given_up, following.start if following else history.until),
                "silent",
                stint.number,
                stint.event,
            )
        number, blame = stint.number, None if stint.outcome in ("finished", "cancelled") else stint.event
        stints.append(stint)
    wait(history.until, number, blame)
    return strip, stints


def _ready(stint: Stint) -> int:
    """When its set-up ended."""
    if stint.never_worked:
        return stint.end
    moments = [stint.start]
    moments += [time for time, source, *_ in stint.restores[:1] if time is not None and source != stint.number]
    # A script that reports only its results has been working long before.
    is_result = stint.outcome == "finished" and (stint.end - (stint.working or 0)) * 10 < stint.end - stint.start
    if stint.working is not None and not is_result:
        moments.append(stint.working)
    return stint.within(max(moments))


def _joined(spans: Iterable[Span]) -> list[Span]:
    joined: list[Span] = []
    for span in spans:
        if joined and joined[-1][2:] == span[2:]:
            span = span._replace(start=joined.pop().start)
        joined.append(span)
    return joined


def seconds(spans: Iterable[Span]) -> dict[str, float]:
    """For each part."""
    sums = Counter[Part]()
    for span in spans:
        sums[span.part] += span.end - span.start
    return {part: sums[part] / 1000 for part in PARTS}
