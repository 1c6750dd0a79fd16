"""The pure function that cuts a run's time. Its unit is the millisecond, but any will do."""

import random
from itertools import pairwise

import pytest

from epochal.protocol.usage import PARTS
from epochal_server.accounting.spans import History, Restore, Stall, Stint, cut


def stint(number, outcome, *restores, **more):
    """Attempt n runs for 80 from 100n, of which 10 are set-up. Its end is event n."""
    start = 100 * number
    known = {"working": start + 10, "event": number if outcome else None} | more
    return Stint(number, start, start + 80, outcome, restores=list(restores), **known)


def sums(spans):
    found = {part: sum(span.end - span.start for span in spans if span.part == part) for part in PARTS}
    return {part: length for part, length in found.items() if length}


KILLED = stint(1, "interrupted")
CASES = {
    "work is kept up to the restored checkpoint": (
        [KILLED, stint(2, "finished", Restore(205, 1, 150))],
        {},
        {"kept": 110, "redone": 30, "setup": 20, "queued": 20},
        {1: 60},
    ),
    "a rollback undoes earlier attempts": (
        [KILLED, stint(2, "interrupted", Restore(205, 1, 150)), stint(3, "finished", Restore(305, 1, 120))],
        {},
        {"kept": 80, "redone": 130, "setup": 30, "queued": 40},
        {1: 60, 2: 130},
    ),
    "an attempt that dies in set-up takes no blame for work": (
        [KILLED, stint(2, "failed", never_worked=True), stint(3, "finished", Restore(305, 1, 150))],
        {},
        {"kept": 110, "redone": 30, "setup": 100, "queued": 40},
        {1: 130, 2: 30},
    ),
    "a restore in the middle of an attempt": (
        [stint(1, "finished", Restore(None, 0), Restore(160, 1, 130, event=9))],
        {},
        {"kept": 40, "redone": 30, "setup": 10},
        {9: 30},
    ),
    "nothing to restore": (
        [KILLED, stint(2, None, Restore(None, 0))],
        {},
        {"kept": 70, "redone": 70, "setup": 20, "queued": 20},
        {1: 100},
    ),
    "a script that never restores may have resumed by itself": (
        [KILLED, stint(2, "finished")],
        {},
        {"kept": 70, "unknown": 70, "setup": 20, "queued": 20},
        {1: 30},
    ),
    "a failed run keeps what it saved": (
        [stint(1, "failed")],
        {"saved": (1, 140), "has_failed": True},
        {"kept": 30, "redone": 40, "setup": 10},
        {1: 40},
    ),
    "a run that finished as NaN keeps what was healthy": (
        [stint(1, "finished")],
        {"saved": (1, 140), "has_diverged": True},
        {"kept": 30, "redone": 40, "setup": 10},
        {1: 40},
    ),
    "a cancelled run that is resumed was idle": (
        [stint(1, "cancelled"), stint(2, "finished", Restore(205, 1, 999))],
        {"waits": [(180, "idle"), (195, "queued")]},
        {"kept": 140, "setup": 20, "idle": 15, "queued": 5},
        {},
    ),
    "one stall passes and another does not": (
        [
            stint(1, "interrupted", stalls=[Stall(120, 125, 8), Stall(160, None, 9)]),
            stint(2, None, Restore(205, 1, 150)),
        ],
        {},
        {"kept": 105, "redone": 10, "stalled": 25, "setup": 20, "queued": 20},
        {8: 5, 1: 60},
    ),
    "to finish is not to blame for a stall": (
        [stint(1, "finished", stalls=[Stall(160, None, 9)])],
        {},
        {"kept": 50, "stalled": 20, "setup": 10},
        {9: 20},
    ),
    "a preempted job works until it saves": (
        [stint(1, "interrupted", told_to_stop=170), stint(2, "finished", Restore(205, 1, 175))],
        {},
        {"kept": 135, "stopping": 5, "setup": 20, "queued": 20},
        {1: 35},
    ),
    "a lost host's lease is waited out": (
        [stint(1, "interrupted", given_up=195), stint(2, "finished", Restore(205, 1, 150))],
        {},
        {"kept": 110, "redone": 30, "silent": 15, "setup": 20, "queued": 5},
        {1: 60},
    ),
    "a script that logs only its results has no set-up": ([stint(1, "finished", working=179)], {}, {"kept": 80}, {}),
}


@pytest.mark.parametrize(("stints", "more", "parts", "costs"), CASES.values(), ids=CASES)
def test_where_the_time_goes(stints, more, parts, costs):
    spans = cut(History(100, stints[-1].end, stints, **more))
    assert sums(spans) == parts
    blamed = {span.blame for span in spans} - {None}
    assert {event: sum(s.end - s.start for s in spans if s.blame == event) for event in blamed} == costs


def test_the_spans_tile_the_wall_time_however_wrong_the_clocks_are():
    dice = random.Random(0)

    def moment():
        return dice.randrange(-50, 250)

    def maybe():
        return dice.choice([None, moment()])

    for _ in range(2000):
        stints = [
            Stint(
                *(number, moment(), moment(), dice.choice([None, "finished", "failed", "interrupted", "cancelled"])),
                *(maybe(), maybe(), dice.random() < 0.1, maybe()),
                [Restore(maybe(), dice.randrange(number + 1), moment()) for _ in range(dice.randrange(3))],
                [Stall(moment(), maybe()) for _ in range(dice.randrange(3))],
                number,
            )
            for number in range(1, dice.randrange(6))
        ]
        waits = [(moment(), dice.choice(["queued", "idle"])) for _ in range(dice.randrange(4))]
        saved = dice.choice([None, (dice.randrange(5), moment())])
        history = History(0, 200, stints, waits, saved, dice.random() < 0.3, dice.random() < 0.1)
        spans = cut(history)
        real = [one for one in stints if one.start < one.end or one.given_up is not None]
        assert spans[0].start == min([0, *(one.start for one in real if one.start < one.end)]), history
        assert max([200, *(one.end for one in real)]) <= spans[-1].end < 250, history
        assert all(span.start < span.end for span in spans), history
        assert all(before.end == after.start for before, after in pairwise(spans)), history
        assert not any(span.part == "kept" and span.blame for span in spans), history
