"""Random lives of a run on a real server. The model is what truly happened, which the server hears of in pieces."""

import random
from dataclasses import dataclass

import pytest

from tests.support import rest

MOST_KEPT = 30
WAYS = ("given", "before", "after", "running", "late", "evaluator", "astray")


@dataclass(eq=False)
class Truth:
    id: str
    step: int
    content: bytes
    score: float
    is_nan: bool
    is_known: bool = False
    """Its final score has been sent."""
    is_damaged: bool = False
    is_excused: bool = False
    """It lost to one that was damaged only later."""
    is_superseded: bool = False


class Life:
    def __init__(self, server, project, seed):
        self.server, self.random = server, random.Random(seed)
        self.way = WAYS[seed % len(WAYS)]
        self.run = rest.Run.start(server.api, project, policy=self.policy())
        self.saved, self.waiting, self.exports = [], [], []
        self.step, self.is_nan = -100, False

    def policy(self):
        best = [{"metric": "acc", "mode": "max", "keep": self.random.randint(1, 2)}]
        size = {"max_bytes": 10**12} if self.random.random() < 0.3 else {}
        return {"last": self.random.randint(1, 2), "best": best, **size}

    def train(self):
        self.step += 100
        self.run.log("loss", [self.step - 50, self.step], [1, 1])
        score, content = self.random.random(), rest.unique().encode()
        is_scored = self.random.random() < 0.8 or not self.saved
        if self.way == "before" and is_scored:
            self.run.log("acc", [self.step], [score])
        given = {"acc": score} if self.way == "given" and is_scored else {}
        files = {"model.pt": content, "optimizer.pt": b"moments"}
        saved = self.run.save(self.step, given, files, tensors=1, nan_tensors=["w"] * self.is_nan)
        truth = Truth(saved["id"], self.step, content, score, self.is_nan, is_scored and self.way in WAYS[:2])
        self.saved.append(truth)
        if is_scored and not truth.is_known:
            self.evaluate(truth)

    def evaluate(self, truth):
        if self.way == "astray":
            self.run.log("acc", [len(self.saved) - 1], [truth.score])
            return
        self.waiting.append(truth)
        lag = {"late": 1, "evaluator": self.random.randint(0, 4) if len(self.saved) > 1 else 0}.get(self.way, 0)
        while len(self.waiting) > lag:
            self.send_score(self.waiting.pop(0))

    def send_score(self, truth):
        writer = {"attempt": None} if self.way == "evaluator" else {}
        for _ in range(self.random.randint(0, 2) if self.way in ("running", "evaluator") else 0):
            self.run.log("acc", [truth.step], [self.random.choice([0, 1])], **writer)
            self.check()
            if self.way == "running" and self.random.random() < 0.3 and self.kill() is not truth:
                return
        self.run.log("acc", [truth.step], [truth.score], **writer)
        truth.is_known = True

    def kill(self):
        """Returns what the next attempt restores."""
        self.run = self.run.reopen()
        restored = self.resumable()
        self.run.rewind(restored and restored.id)
        for truth in self.saved[self.saved.index(restored) + 1 if restored else 0 :]:
            truth.is_superseded = True
        # Steps that are trained again would have two checkpoints, of which a score could mean either.
        self.waiting = [truth for truth in self.waiting if self.way == "evaluator"]
        self.is_nan = False
        return restored

    def export(self):
        name = self.random.choice(["model.onnx", "merged/model.safetensors"])
        self.exports.append((name, self.run.save(self.step, {}, {name: rest.unique().encode()})["id"]))

    def diverge(self):
        self.is_nan = True

    def damage(self):
        kept = {found["id"] for found in self.run.checkpoints()}
        best = self.best()
        if best and best is not self.resumable():
            for path in rest.on_disk(self.server, best.content):
                path.unlink()
            rest.refused(self.run.download(best.id, "model.pt"), 410, code="damaged")
            best.is_damaged = True
            for truth in self.saved:
                truth.is_excused |= truth.id not in kept

    def change_policy(self):
        rest.ok(self.run.api.put(f"{self.run.path}/policy", json=self.policy()))

    def sound(self):
        return [truth for truth in self.saved if not (truth.is_nan or truth.is_damaged)]

    def best(self):
        known = [truth for truth in self.sound() if truth.is_known and not truth.is_excused]
        return max(known, key=lambda truth: truth.score, default=None)

    def resumable(self):
        return next((truth for truth in reversed(self.sound()) if not truth.is_superseded), None)

    def check(self):
        kept = {found["id"] for found in self.run.checkpoints()}
        if self.way == "astray":
            assert kept >= {truth.id for truth in self.sound() if not truth.is_superseded}
        else:
            assert len(kept) <= MOST_KEPT
        if best := self.best():
            assert best.id in kept
        if resumable := self.resumable():
            assert self.run.restore_points()[0]["id"] == resumable.id
        assert kept >= set(dict(self.exports).values())

    def finish(self):
        while self.waiting:
            self.send_score(self.waiting.pop(0))
        self.run.finish()
        self.check()
        if best := self.best():
            assert self.run.download(best.id, "model.pt").content == best.content


@pytest.mark.parametrize(
    "seed",
    [
        *range(2),
        pytest.param(2, marks=pytest.mark.slow),
        *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(3, 3 * len(WAYS))),
    ],
)
def test_the_best_and_the_newest_that_resumes_are_never_gone(server, project, seed):
    life = Life(server, project, seed)
    weights = {life.train: 24, life.kill: 3, life.export: 2, life.change_policy: 2, life.diverge: 1, life.damage: 1}
    for event in [life.train, *life.random.choices(list(weights), list(weights.values()), k=45)]:
        event()
        life.check()
    life.finish()
