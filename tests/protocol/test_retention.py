import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from epochal.protocol.policy import EffectivePolicy
from epochal.protocol.retention import Candidate, Evidence, decide

NAN, INF = math.nan, math.inf


def best(mode="min", keep=1, metric="loss"):
    return {"metric": metric, "mode": mode, "keep": keep}


def saves(*losses):
    """Checkpoints at steps 0, 1, 2 and so on, of 10 bytes each. None is no score."""
    return [Candidate(str(i), i, {} if x is None else {"loss": x}, {i: 10}) for i, x in enumerate(losses)]


@pytest.mark.parametrize(
    ("policy", "losses", "survivors"),
    [
        ({}, [], []),
        ({}, [1, 2, 3], [2]),
        ({"last": 2}, [1, 2, 3], [1, 2]),
        ({"last": 9}, [1, 2], [0, 1]),
        ({"best": [best()]}, [NAN, 0.5, 0.4, 0.9], [2, 3]),
        ({"best": [best("max", 2)]}, [3, 1, 2, 0], [0, 2, 3]),
        ({"best": [best(), best("max")]}, [2, 1, 3, 2, 2], [1, 2, 4]),
        ({"best": [best()]}, [1, 1, 1], [0, 2]),
        ({"best": [best("max")]}, [1, 1, 1], [0, 2]),
        ({"best": [best()]}, [-INF, None, 5, 6], [2, 3]),
        ({"best": [best("max")]}, [INF, 5, 4], [1, 2]),
        ({"best": [best()]}, [NAN, NAN, NAN], [2]),
        ({"best": [best(metric="typo")]}, [1, 2, 3], [0, 1, 2]),
        ({"every": 3}, [0] * 8, [0, 3, 6, 7]),
        ({"best": [best()], "unscored": 2}, [1, None, None, None, 2], [0, 2, 3, 4]),
        ({"best": [best()], "unscored": 2}, [1, NAN, 2], [0, 2]),
        ({"unscored": 2}, [None, None, None], [2]),
        ({"last": 5, "max_bytes": 30}, [0] * 5, [2, 3, 4]),
        ({"last": 5, "best": [best(keep=2)], "max_bytes": 20}, [2, 1, 3, 4], [1, 3]),
        ({"best": [best()], "max_bytes": 1}, [1, 2, 3], [0, 2]),
        ({"best": [best(metric="typo")], "max_bytes": 20}, [1, 2, 3], [1, 2]),
    ],
)
def test_survivors(policy, losses, survivors):
    assert list(map(int, decide(EffectivePolicy(**policy), saves(*losses)).kept)) == survivors


def test_each_checkpoint_has_its_reasons():
    candidates = [
        Candidate("held", 0, {"loss": 9}, holds=["pinned"]),
        Candidate("plain", 1, {"loss": 9}),
        Candidate("rewound", 12, {"loss": 9}, superseded=True),
        Candidate("rewound-best", 13, {"loss": 1}, superseded=True),
        Candidate("newest", 14),
    ]
    decision = decide(EffectivePolicy(best=[best()], every=10, unscored=1), candidates)
    assert decision.kept == {
        "held": ["pinned", "every"],
        "rewound-best": ["best:loss"],
        "newest": ["last", "every", "unscored"],
    }
    assert decision.pruned == {"plain": "no_rule", "rewound": "superseded"}


def test_no_policy_keeps_everything():
    assert decide(None, saves(1, 2)).kept == {"0": ["no_policy"], "1": ["no_policy"]}


def test_a_metric_that_once_matched_no_longer_spares_anything():
    policy = EffectivePolicy(best=[best()])
    assert decide(policy, saves(None, None)).unmatched == ["loss"]
    assert decide(policy, saves(None, None), {"loss": Evidence(matched=True)}).kept == {"1": ["last"]}


def test_max_bytes_counts_a_shared_blob_once_and_reports_what_cannot_fit():
    candidates = [Candidate(str(i), i, blobs={"frozen": 100, i: 1}) for i in range(4)]
    assert list(decide(EffectivePolicy(last=4, max_bytes=103), candidates).kept) == ["1", "2", "3"]
    assert decide(EffectivePolicy(last=4, max_bytes=90), candidates).excess_bytes == 11


def naive_survivors(policy, candidates):
    """The manual's rules, asked of one checkpoint at a time."""
    current = [c for c in candidates if not c.superseded]

    def beaten_by(c, rule):
        def key(x):
            return (x.scores[rule.metric] * (1 if rule.mode == "min" else -1), candidates.index(x))

        ranked = [x for x in candidates if math.isfinite(x.scores.get(rule.metric, NAN))]
        return sum(key(x) < key(c) for x in ranked) if c in ranked else INF

    def among_newest(c, some, count):
        return c in some and len(some) - some.index(c) <= count

    def opens_window(c):
        return c in current and all(
            x.step // policy.every != c.step // policy.every for x in current[: current.index(c)]
        )

    lacking = [c for c in candidates if any(rule.metric not in c.scores for rule in policy.best)]
    typo = any(all(rule.metric not in c.scores for c in candidates) for rule in policy.best)
    kept = [
        c
        for c in candidates
        if typo
        or c.holds
        or among_newest(c, current, policy.last)
        or any(beaten_by(c, rule) < rule.keep for rule in policy.best)
        or (policy.every and opens_window(c))
        or among_newest(c, lacking, policy.unscored)
    ]
    for c in list(kept):
        size = sum(size for _, size in {blob for x in kept for blob in x.blobs.items()})
        safe = c.holds or among_newest(c, current, 1) or any(beaten_by(c, rule) == 0 for rule in policy.best)
        if policy.max_bytes and size > policy.max_bytes and not safe:
            kept.remove(c)
    return [c.id for c in kept]


metrics = st.sampled_from(["a", "b"])
policies = st.builds(
    EffectivePolicy,
    last=st.integers(1, 4),
    best=st.lists(st.builds(best, st.sampled_from(["min", "max"]), st.integers(1, 3), metrics), max_size=2),
    every=st.none() | st.integers(1, 10),
    unscored=st.integers(0, 2),
    max_bytes=st.none() | st.integers(1, 40),
)
facts = st.tuples(
    st.integers(-10, 30),
    st.dictionaries(metrics, st.sampled_from([0.0, 1.0, 2.0, -1.0, NAN, INF, -INF])),
    st.sets(st.integers(1, 9), max_size=3).map(lambda blobs: {blob: blob for blob in blobs}),
    st.sampled_from([False, False, True]),
    st.sampled_from([(), (), (), ("pinned",)]),
)


@settings(max_examples=500)
@given(policies, st.lists(facts, max_size=12))
def test_the_decision_agrees_with_a_naive_model(policy, history):
    candidates = [Candidate(str(i), *fact) for i, fact in enumerate(history)]
    decision = decide(policy, candidates)
    assert list(decision.kept) == naive_survivors(policy, candidates)
    assert sorted([*decision.kept, *decision.pruned]) == sorted(c.id for c in candidates)
    assert all(decision.kept.values())


@pytest.mark.parametrize(
    ("policy", "kinds", "kept"),
    [
        (None, "oiioii", {"0": ["no_policy"], "3": ["no_policy"], "5": ["interim"]}),
        ({"last": 2}, "ooiio", {"1": ["last"], "4": ["last"]}),
        ({"last": 1}, "oiinn", {"0": ["last"], "2": ["interim"], "4": ["diverged"]}),
        ({"last": 1}, "opi", {"0": ["last"], "1": ["pinned"], "2": ["interim"]}),
        ({"best": [best()]}, "iii", {"2": ["interim"]}),
        ({"best": [best()]}, "soi", {"0": ["best:loss"], "1": ["last"], "2": ["interim"]}),
    ],
)
def test_an_interim_checkpoint_stays_until_the_next_and_displaces_none(policy, kinds, kept):
    fields = {
        "o": {"interim": False},
        "i": {},
        "n": {"flaw": "diverged"},
        "p": {"holds": ["pinned"]},
        "s": {"scores": {"loss": 1}},
    }
    candidates = [Candidate(str(step), step, **{"interim": True} | fields[kind]) for step, kind in enumerate(kinds)]
    decision = decide(policy and EffectivePolicy(**policy), candidates)
    assert (decision.kept, decision.unmatched) == (kept, [])
