"""Tells a divergence from a metric that is NaN by nature, and from steps that a loss scaler skips. Pure.

Only a loss can show a divergence by itself. Any other series can at most be a reason to look at the weights.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from epochal_server.scalars.points import POSITION, Points

POINTS = 50
"""A loss scaler halves its scale at each step that it skips, so it never needs this many in a row."""
FEW_POINTS = 4
"""These are enough of a loss that is NaN, if they span `STEPS` or `SECONDS`."""
STEPS = 100
SECONDS = 600

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LOSSES = {"loss", "losses", "nll", "mse", "xent", "crossentropy", "elbo", "objective"}
_OF_A_LOSS = {"scale", "scaler", "weight", "coef", "coeff", "lambda", "std", "var", "ratio", "count", "best", "time"}
_MAIN = {"loss", "train", "training", "total", "step", "batch"}
_NAMES_NAN = re.compile(r"\bnans?\b|isnan|isfinite|\bnon.?finite|not finite|\bdiverged", re.IGNORECASE)
_EXCEPTION = re.compile(r"(?:\[rank\d+\]: )?(?:[\w<>]+\.)*(\w*(?:Error|Exception))(?::|$)")
_OF_A_CHECK = re.compile(r"(Assertion|Value|Runtime|FloatingPoint|Arithmetic)Error|Exception")
_OF_NAN = re.compile(r"NaN|Nan|Diverge|NonFinite")


@dataclass(frozen=True)
class Streak:
    """The values at the end of one series that are not finite, and what its past has shown."""

    was_finite: bool = False
    longest: int = 0
    """The longest streak from which it has come back."""
    asked: int = 0
    """`alone`, when it last was the reason to ask for a checkpoint."""
    count: int = 0
    alone: int = 0
    """How many of them have come since any loss was last finite."""
    cleared: int = 0
    """How many of them a checkpoint with healthy weights has followed."""
    is_nan: bool = False
    """The newest is NaN, and not infinite."""
    attempt: int = 0
    position: int = 0
    step: int = 0
    time: float = 0
    """These four are the first one's."""
    last_attempt: int = 0
    last_step: int = 0
    last_time: float = 0

    def closed(self) -> "Streak":
        return Streak(self.was_finite, self.longest)

    @property
    def is_unusual(self) -> bool:
        return self.count > 2 * self.longest

    @property
    def is_alone(self) -> bool:
        """No loss has been finite since, except at its first step."""
        return self.alone >= max(1, self.count - 1)


Streaks = Mapping[str, Streak]


def _words(name: str) -> set[str]:
    return {word.lower() for word in _WORD.findall(name)}


@lru_cache(4096)
def is_loss(name: str) -> bool:
    words = _words(name)
    return not words.isdisjoint(_LOSSES) and words.isdisjoint(_OF_A_LOSS)


def _is_main_loss(name: str) -> bool:
    return "loss" in (words := _words(name)) and words <= _MAIN


def last_finite_loss(arrived: Mapping[str, Points]) -> int | None:
    """Its position. A zero shows nothing: unused terms are logged so, and Hugging Face's Trainer logs NaN so."""
    losses = [points for name, points in arrived.items() if is_loss(name)]
    found = [points.table[POSITION, np.isfinite(points.values) & (points.values != 0)] for points in losses]
    return max((int(positions.max()) for positions in found if len(positions)), default=None)


def advance(streak: Streak, points: Points | None, finite_loss: int | None) -> Streak:
    """Take in one request: the series' points in their order of arrival, and its `last_finite_loss`."""
    if finite_loss is not None:
        streak = replace(streak, alone=0)
    if points is None:
        return streak
    if len(finite := np.flatnonzero(np.isfinite(points.values))):
        longest = max(streak.longest, int((np.diff(finite, prepend=-1 - streak.count) - 1).max()))
        streak, points = Streak(True, longest, streak.asked), points[int(finite[-1]) + 1 :]
    if not len(points):
        return streak
    positions, attempt = points.table[POSITION], int(points.attempts[0])
    if not streak.count:
        time = int(points.times[0]) / 1e6
        streak = replace(streak, attempt=attempt, position=int(positions[0]), step=int(points.steps[0]), time=time)
    return replace(
        streak,
        count=streak.count + len(points),
        alone=streak.alone + (len(points) if finite_loss is None else int((positions > finite_loss).sum())),
        is_nan=bool(np.isnan(points.values[-1])),
        last_attempt=attempt,
        last_step=int(points.steps[-1]),
        last_time=int(points.times[-1]) / 1e6,
    )


def candidates(streaks: Streaks) -> list[str]:
    """The losses whose streaks may be the start of a divergence, the earliest first.

    While another loss is finite, the weights are too, and a lesser one only had nothing to measure.
    """
    losses = [name for name, streak in streaks.items() if streak.count and streak.was_finite and is_loss(name)]
    return _in_order(streaks, [name for name in losses if _is_main_loss(name) or streaks[name].is_alone])


def _suspects(streaks: Streaks) -> list[str]:
    return [name for name in candidates(streaks) if streaks[name].is_unusual]


def involved(streaks: Streaks) -> list[str]:
    """Once a divergence is certain, the series that went with it, the earliest first."""
    others = [name for name, s in streaks.items() if s.was_finite and s.is_unusual and s.is_alone and not s.cleared]
    return _in_order(streaks, list({*_suspects(streaks), *others}))


def _in_order(streaks: Streaks, names: list[str]) -> list[str]:
    return sorted(names, key=lambda name: (streaks[name].attempt, streaks[name].position, name))


def has_diverged(streaks: Streaks) -> bool:
    """Whether a loss that was finite has stayed away for too long."""

    def is_too_long(streak: Streak) -> bool:
        is_wide = streak.last_step - streak.step >= STEPS or streak.last_time - streak.time >= SECONDS
        return streak.count >= POINTS or (streak.count >= FEW_POINTS and streak.is_nan and is_wide)

    return any(is_too_long(streaks[name]) for name in _suspects(streaks))


def in_doubt(streaks: Streaks) -> list[str]:
    """The series for which a look at the weights is worth a save. Each asks ever more rarely."""

    def is_due(name: str, streak: Streak) -> bool:
        least = (2 if is_loss(name) else FEW_POINTS) if streak.is_nan and streak.was_finite else POINTS // 2
        is_new = is_loss(name) or (streak.was_finite and streak.is_unusual)
        return is_new and streak.alone >= max(least, 8 * streak.asked) and streak.count > streak.cleared

    return [name for name, streak in streaks.items() if is_due(name, streak)]


def left_at_the_end(streaks: Streaks, attempt: int, has_failed: bool, sound_step: int | None = None) -> list[str]:
    """The losses that show a divergence once the script has ended, and no more points can tell. The earliest first.

    `sound_step` is the last at which a loss or a checkpoint showed the weights to be finite.
    """

    def shows(name: str, streak: Streak) -> bool:
        if (
            streak.last_attempt != attempt
            or not streak.is_unusual
            or not (_is_main_loss(name) or streak.alone == streak.count)
        ):
            return False
        if not (has_failed or _is_main_loss(name)) and sound_step is not None and streak.last_step <= sound_step:
            return False  # A last evaluation had nothing to measure.
        if not streak.was_finite:
            return _is_main_loss(name) and streak.is_nan and not streak.cleared and not has_failed
        return (streak.is_nan or has_failed) and (streak.count > streak.cleared or streak.count >= 3 * FEW_POINTS)

    return _in_order(streaks, [name for name, streak in streaks.items() if is_loss(name) and shows(name, streak)])


def blames_nan(error: str) -> bool:
    """Whether a script has failed in a check for NaN: its own, a recipe's, or one of torch's."""
    lines = [line for line in error.splitlines() if line.strip(" ^~")]
    raised = [(i, found[1]) for i, line in enumerate(lines) if (found := _EXCEPTION.match(line))]
    raised = [(index, kind) for index, kind in raised if kind != "ChildFailedError"]
    if not raised:  # It has printed its reason, and exited.
        return any(_NAMES_NAN.search(line) and re.search(r"(?i)loss|grad", line) for line in lines[-1:])
    index, kind = raised[-1]
    # An assert says what it checks only in its source, and torch prints a tensor below its message.
    said = lines[max(0, index - 2 * (kind == "AssertionError")) : index + 2]
    return bool(_OF_NAN.search(kind) or (_OF_A_CHECK.fullmatch(kind) and _NAMES_NAN.search("\n".join(said))))
