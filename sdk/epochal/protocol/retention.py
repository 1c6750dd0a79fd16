"""The retention decision: which checkpoints a policy keeps, and why. Pure; deleting happens elsewhere."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from epochal.protocol.policy import EffectivePolicy, Mode


@dataclass(frozen=True)
class Candidate:
    id: str
    step: int
    scores: Mapping[str, float] = field(default_factory=dict)
    blobs: Mapping[object, int] = field(default_factory=dict)
    """The size of each distinct blob. Only `max_bytes` reads it."""
    superseded: bool = False
    holds: Sequence[str] = ()
    """Reasons outside the policy for which it is always kept, such as a pin."""


@dataclass(frozen=True)
class Decision:
    kept: dict[str, list[str]]
    """The reasons for each checkpoint that stays."""
    pruned: dict[str, str]
    """The reason for each checkpoint that goes."""
    unmatched: list[str]
    """Metrics of `best` rules for which no checkpoint has ever had a score."""
    excess_bytes: int = 0
    """How far the checkpoints that cannot be dropped exceed `max_bytes`."""


def rank(candidates: Sequence[Candidate], metric: str, mode: Mode) -> list[Candidate]:
    """Those with a finite score, best first. The earlier wins a tie."""
    sign = 1 if mode == "min" else -1
    scored = [c for c in candidates if math.isfinite(c.scores.get(metric, math.nan))]
    return sorted(scored, key=lambda c: sign * c.scores[metric])


def decide(policy: EffectivePolicy | None, candidates: Sequence[Candidate], matched: Collection[str] = ()) -> Decision:
    """Apply `policy` to `candidates`, given in the order they were saved.

    `matched` names the metrics for which checkpoints that are gone had a score.
    """
    reasons = {c.id: list(c.holds) for c in candidates}
    if policy is None:
        return Decision({id_: held or ["no_policy"] for id_, held in reasons.items()}, {}, [])

    for candidate, reason in _apply_rules(policy, candidates):
        if reason not in reasons[candidate.id]:
            reasons[candidate.id].append(reason)

    seen = set(matched).union(*(c.scores for c in candidates))
    unmatched = list(dict.fromkeys(r.metric for r in policy.best if r.metric not in seen)) if candidates else []
    spare = [f"unmatched:{metric}" for metric in unmatched]
    kept = {id_: found or list(spare) for id_, found in reasons.items() if found or spare}
    pruned = {c.id: "superseded" if c.superseded else "no_rule" for c in candidates if c.id not in kept}
    if policy.max_bytes is None:
        return Decision(kept, pruned, unmatched)

    dropped, excess = _fit(policy, policy.max_bytes, [c for c in candidates if c.id in kept])
    kept = {id_: found for id_, found in kept.items() if id_ not in dropped}
    return Decision(kept, pruned | dict.fromkeys(dropped, "max_bytes"), unmatched, excess)


def _apply_rules(policy: EffectivePolicy, candidates: Sequence[Candidate]) -> Iterator[tuple[Candidate, str]]:
    current = [c for c in candidates if not c.superseded]
    for candidate in current[-policy.last :]:
        yield candidate, "last"
    for rule in policy.best:
        for candidate in rank(candidates, rule.metric, rule.mode)[: rule.keep]:
            yield candidate, f"best:{rule.metric}"
    if policy.every:
        for candidate in {c.step // policy.every: c for c in reversed(current)}.values():
            yield candidate, "every"
    if policy.unscored:
        lacking = [c for c in candidates if any(rule.metric not in c.scores for rule in policy.best)]
        for candidate in lacking[-policy.unscored :]:
            yield candidate, "unscored"


def _fit(policy: EffectivePolicy, max_bytes: int, kept: Sequence[Candidate]) -> tuple[set[str], int]:
    safe = {c.id for c in kept if c.holds}
    safe.update(c.id for c in [c for c in kept if not c.superseded][-1:])
    for rule in policy.best:
        safe.update(c.id for c in rank(kept, rule.metric, rule.mode)[:1])

    users = Counter(blob for c in kept for blob in c.blobs)
    total = sum({blob: size for c in kept for blob, size in c.blobs.items()}.values())
    dropped = set()
    for candidate in kept:
        if total <= max_bytes:
            break
        if candidate.id not in safe:
            dropped.add(candidate.id)
            users.subtract(candidate.blobs.keys())
            total -= sum(size for blob, size in candidate.blobs.items() if not users[blob])
    return dropped, max(0, total - max_bytes)
