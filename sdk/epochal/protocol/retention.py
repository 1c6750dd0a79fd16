"""The retention decision: which checkpoints a policy keeps, and why. Pure; deleting happens elsewhere.

A checkpoint goes only when what displaces it is whole, loadable and settled. Whatever is kept out of doubt is bounded.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal

from epochal.protocol.policy import EffectivePolicy, EffectiveRule, Mode

IN_DOUBT = 16
"""How many checkpoints are kept for each kind of doubt about a metric."""
PASSED_OVER = 4
"""How many wait for a score though a later one has got its own, as when evaluators work side by side."""
MEETINGS = 3
"""Steps that are counted in two ways can meet by chance, as at 0, but not this often."""
LAYOUTS = 16
"""For how many series the rules count apart, beside those of the newest step."""

Flaw = Literal["damaged", "diverged"]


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
    held_by_guest: bool = False
    """A colleague's holds take no room from the others."""
    unsettled: Collection[str] = ()
    """The scores that may still change."""
    unverified: Mapping[str, float] = field(default_factory=dict)
    """Scores that can keep it but displace no other: a colleague's, or one whose evaluation was cut short."""
    flaw: Flaw | None = None
    stage: int = 0
    export: bool = False
    series: str = ""
    """Only a checkpoint of the same stage and series can take its place."""
    stands_for: int = 0
    """So many more of its series are among the last, and are left out of the decision."""
    interim: bool = False
    """It was saved only to resume from."""


@dataclass(frozen=True)
class Evidence:
    """What a run's history shows of how its checkpoints get their scores for one metric."""

    matched: bool = False
    """One has had a score."""
    astray: bool = False
    """The metric is logged at other steps than those of the checkpoints."""
    late: bool = False
    """Scores come from a side writer, or after the next save."""
    may_be_late: bool = False
    """The run has yet to show that it leaves some checkpoints unscored."""
    backlog: int | None = None
    """The unscored ones up to this step were saved before any had a score, and still wait for theirs."""


@dataclass(frozen=True)
class Decision:
    kept: dict[str, list[str]]
    """The reasons for each checkpoint that stays."""
    pruned: dict[str, str]
    """The reason for each checkpoint that goes."""
    unmatched: list[str]
    """Metrics of `best` rules by which the checkpoints cannot be ranked."""
    excess_bytes: int = 0
    """How far the checkpoints that cannot be dropped exceed `max_bytes`."""


_Reasons = Iterator[tuple[Candidate, str]]


def rank(candidates: Iterable[Candidate], metric: str, mode: Mode) -> list[Candidate]:
    """Those with a finite score, best first. The earlier wins a tie."""
    return _ranked(candidates, lambda c: c.scores.get(metric, math.nan), mode)


def decide(
    policy: EffectivePolicy | None, candidates: Sequence[Candidate], evidence: Mapping[str, Evidence] = {}
) -> Decision:
    """Apply `policy` to `candidates`, given in the order they were saved."""
    interim = {c.id for c in candidates if c.interim and not (c.scores or c.unverified)}
    ordinary = [c for c in candidates if c.id not in interim]
    reasons = {c.id: [] if c.held_by_guest and policy else list(c.holds) for c in candidates}
    for candidate, reason in chain(
        _apply_rules(policy, ordinary, evidence) if policy else (), _interim(candidates, interim)
    ):
        if reason not in reasons[candidate.id]:
            reasons[candidate.id].append(reason)
    unmatched = _unmatched(policy, ordinary, evidence) if policy else []
    spare = ["no_policy"] if not policy else ["fits"] if policy.last is None else [f"unmatched:{m}" for m in unmatched]
    kept = {id_: found or list(spare) for id_, found in reasons.items() if found or (spare and id_ not in interim)}

    dropped, excess = set[str](), 0
    if policy and policy.max_bytes is not None:
        dropped, excess = _fit(policy, policy.max_bytes, [c for c in candidates if c.id in kept], kept)
    decision = Decision({}, {}, unmatched, excess)
    for c in candidates:
        if found := [
            *(c.holds if c.held_by_guest and policy else ()),
            *(() if c.id in dropped else kept.get(c.id, ())),
        ]:
            decision.kept[c.id] = found
        else:
            why = "superseded" if c.superseded else "replaced" if c.id in interim else "no_rule"
            decision.pruned[c.id] = "max_bytes" if c.id in dropped else why
    return decision


def _interim(candidates: Sequence[Candidate], interim: set[str]) -> _Reasons:
    """One stays until a sound one follows it. After that, only the newest with a flaw stays too."""
    for series in _series([c for c in candidates if not c.superseded], 1) if interim else ():
        sound = [c for c in series if c.flaw is None]
        yield from ((c, c.flaw or "interim") for c in (*sound[-1:], series[-1]) if c.id in interim)


def _unmatched(policy: EffectivePolicy, candidates: Sequence[Candidate], evidence: Mapping[str, Evidence]) -> list[str]:
    def can_rank(metric: str) -> bool:
        known = evidence.get(metric, Evidence())
        return not known.astray and (known.matched or any(metric in c.scores for c in candidates))

    return [metric for metric in policy.metrics if candidates and not can_rank(metric)]


def _apply_rules(
    policy: EffectivePolicy, candidates: Sequence[Candidate], evidence: Mapping[str, Evidence]
) -> _Reasons:
    # A resumed script may never make an export again, so one stays among the last though it is superseded.
    for series in _series([c for c in candidates if c.export or not c.superseded], policy.last or 1):
        yield from _last(policy.last, series)
    for peers in _peers(candidates):
        sound = [c for c in peers if c.flaw is None]
        yield from _chosen(policy, sound)
        # A damaged one may yet be repaired, and a NaN may be harmless. They keep their place, and take nobody's.
        if len(sound) < len(peers):
            yield from ((c, c.flaw) for c, why in _chosen(policy, peers) if c.flaw and why != "every")
            yield from ((c, why) for c, why in _chosen(policy, peers) if c.flaw and why == "every")
        for rule in policy.best:
            yield from _doubtful(rule, sound)
            if not policy.unscored:
                yield from ((c, "unscored") for c in _waiting(rule.metric, sound, evidence.get(rule.metric)))
        if policy.unscored:
            lacking = [c for c in peers if any(metric not in c.scores for metric in policy.metrics)]
            yield from ((c, "unscored") for c in lacking[-policy.unscored :])


def _grouped(candidates: Iterable[Candidate], key: Callable[[Candidate], Hashable]) -> list[list[Candidate]]:
    """The group with the newest checkpoint comes last."""
    groups: dict[Hashable, list[Candidate]] = {}
    for candidate in candidates:
        groups[key(candidate)] = group = groups.pop(key(candidate), [])
        group.append(candidate)
    return list(groups.values())


def _series(candidates: Sequence[Candidate], most: int) -> Iterator[list[Candidate]]:
    """Those that were added to most recently."""
    for alike in _grouped(candidates, lambda c: (c.stage, c.export)):
        groups = _grouped(alike, lambda c: c.series)
        of_newest_step = sum(group[-1].step == alike[-1].step for group in groups)
        yield from groups[-max(LAYOUTS, most, min(of_newest_step, 10 * LAYOUTS)) :]


def _peers(candidates: Sequence[Candidate]) -> list[list[Candidate]]:
    """The groups within which checkpoints compete by score. Old series share one, so that their number is bounded."""
    recent = {(series[0].stage, series[0].export, series[0].series) for series in _series(candidates, 1)}
    return _grouped(candidates, lambda c: (c.stage, c.export, (c.stage, c.export, c.series) in recent and c.series))


def _last(count: int | None, series: Sequence[Candidate]) -> _Reasons:
    whole = [c for c in series if c.flaw != "damaged"]
    if count:
        count = max(1, count - sum(c.stands_for for c in series))
        yield from ((c, "last") for c in whole[-count:])
        yield from ((c, "damaged") for c in series[-count:] if c.flaw == "damaged")
    if whole and whole[-1].flaw:
        yield from ((c, "healthy") for c in [c for c in whole if c.flaw is None][-1:])


def _chosen(policy: EffectivePolicy, peers: Sequence[Candidate]) -> _Reasons:
    for rule in policy.best:
        settled = _ids(rank(_settled(peers, rule.metric), rule.metric, rule.mode)[: rule.keep])
        ranked = rank(peers, rule.metric, rule.mode)
        yield from ((c, f"best:{rule.metric}") for c in ranked[: rule.keep])
        yield from ((c, f"unsettled:{rule.metric}") for c in ranked[rule.keep :] if c.id in settled)
    if policy.every:
        firsts = {c.step // policy.every: c for c in reversed(peers) if not c.superseded}
        yield from ((c, "every") for c in firsts.values())


def _unsettled(peers: Sequence[Candidate], metric: str) -> list[Candidate]:
    return [c for c in peers if metric in c.unsettled][-IN_DOUBT:]


def _settled(peers: Sequence[Candidate], metric: str) -> list[Candidate]:
    unsettled = _ids(_unsettled(peers, metric))
    return [c for c in peers if c.id not in unsettled]


def _doubtful(rule: EffectiveRule, sound: Sequence[Candidate]) -> _Reasons:
    """Those that may turn out to be among the best, and are not kept as such already."""
    metric = rule.metric
    top = _ids(rank(sound, metric, rule.mode)[: rule.keep])
    yield from ((c, f"unsettled:{metric}") for c in _unsettled(sound, metric) if c.id not in top)

    beaten_by = 0
    claims = []
    for c in _ranked(
        _settled(sound, metric), lambda c: c.scores.get(metric, c.unverified.get(metric, math.nan)), rule.mode
    ):
        if metric in c.scores:
            beaten_by += 1
        elif beaten_by < rule.keep:
            claims.append(c)
    yield from ((c, f"unverified:{metric}") for c in claims[:IN_DOUBT])


def _waiting(metric: str, sound: Sequence[Candidate], known: Evidence | None) -> list[Candidate]:
    """Those that an evaluator may still be coming to."""
    if known is None or not known.matched or known.astray:
        return []
    reached = max((index for index, c in enumerate(sound) if metric in c.scores), default=-1)
    behind = [c for c in sound[: reached + 1] if metric not in c.scores]
    ahead = list(sound[reached + 1 :])
    waiting = [c for c in behind + ahead[:-1] if known.backlog is not None and c.step <= known.backlog]
    if known.late:
        return waiting + behind[-PASSED_OVER:] + ahead[:PASSED_OVER] + ahead[-IN_DOUBT:]
    return waiting + (ahead[:-1][-IN_DOUBT:] if known.may_be_late else [])


def _ranked(candidates: Iterable[Candidate], score: Callable[[Candidate], float], mode: Mode) -> list[Candidate]:
    sign = 1 if mode == "min" else -1
    return sorted((c for c in candidates if math.isfinite(score(c))), key=lambda c: sign * score(c))


def _ids(candidates: Iterable[Candidate]) -> set[str]:
    return {candidate.id for candidate in candidates}


def _indispensable(policy: EffectivePolicy, kept: Sequence[Candidate]) -> Iterator[Candidate]:
    yield from (c for c in kept if c.holds and not c.held_by_guest)
    current = [c for c in kept if not c.superseded and c.flaw != "damaged"]
    yield from current[-1:]
    for peers in _grouped((c for c in current if c.flaw is None), lambda c: c.stage):
        resumable = [c for c in peers if not c.export]
        yield from (series[-1] for series in _grouped(resumable, lambda c: c.series)[-LAYOUTS:] or [peers])
    for peers in _grouped((c for c in kept if c.flaw is None), lambda c: c.stage):
        for rule in policy.best:
            for among in (peers, _settled(peers, rule.metric)):
                for best in rank(among, rule.metric, rule.mode)[:1]:  # With what was saved apart at its step.
                    yield from (c for c in peers if c is best or (c.step == best.step and c.series != best.series))
            yield from _unsettled(peers, rule.metric)[-1:]


def _fit(
    policy: EffectivePolicy, max_bytes: int, kept: Sequence[Candidate], reasons: Mapping[str, list[str]]
) -> tuple[set[str], int]:
    def is_wanted(c: Candidate) -> bool:
        return c.flaw is None and not all(why.startswith("unverified:") for why in reasons[c.id])

    safe = _ids(_indispensable(policy, kept))
    users = Counter(blob for c in kept for blob in c.blobs)
    total = sum({blob: size for c in kept for blob, size in c.blobs.items()}.values())
    dropped = set()
    for candidate in sorted(kept, key=is_wanted):
        if total <= max_bytes:
            break
        if candidate.id not in safe:
            dropped.add(candidate.id)
            users.subtract(candidate.blobs.keys())
            total -= sum(size for blob, size in candidate.blobs.items() if not users[blob])
    return dropped, max(0, total - max_bytes)
