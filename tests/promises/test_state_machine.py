"""Random histories of a real server, compared with the model after every step."""

import os
from functools import partial

import pytest
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from epochal_server.blobs import collector
from epochal_server.operations.installation import open_existing
from epochal_server.settings import Settings
from tests.promises.model import ModelRun, Saved
from tests.support import rest
from tests.support.waiting import wait_for

HISTORIES = int(os.environ.get("EPOCHAL_TEST_HISTORIES", 18))
"""On SQLite. PostgreSQL with S3 takes twice as long over each, and gets a third as many."""
"""In each of two series on each database. For a broader search, raise it and pass --timeout=0."""
NAMES = ("loss", "score")
steps = st.integers(0, 6)
values = st.integers(0, 4).map(float)
picks = st.integers(0, 100)
policies = st.fixed_dictionaries(
    {
        "last": st.integers(1, 2),
        "every": st.sampled_from([None, None, 3]),
        "best": st.lists(
            st.fixed_dictionaries(
                {"metric": st.just("score"), "mode": st.sampled_from(["min", "max"]), "keep": st.integers(1, 2)}
            ),
            max_size=1,
        ),
    }
)


class History(RuleBasedStateMachine):
    def __init__(self, server, installation):
        super().__init__()
        self.server, self.installation = server, installation
        self.project = rest.unique("p")
        self.run, self.model = rest.Run.start(server.api, self.project), ModelRun()
        self.others = []
        self.sent = []
        self.blobs = set()

    @rule(
        rows=st.lists(st.tuples(st.sampled_from(NAMES), st.none() | steps, values), min_size=1, max_size=4), again=picks
    )
    def log(self, rows, again):
        """Each batch repeats some records that were sent before, as after a lost reply."""
        repeated = self.sent[len(self.sent) - again % 3 :]
        records = [(len(self.sent) + i, step, {name: value}) for i, (name, step, value) in enumerate(rows, 1)]
        self.sent += records
        assert self.run.send(repeated + records) == len(records)
        for row in rows:
            self.model.add(*row)

    @rule(step=steps, score=st.none() | values, layer=st.integers(0, 2))
    def save(self, step, score, layer):
        blobs = [f"{self.project} shared {layer}".encode(), rest.unique().encode()]
        self.blobs.update(blobs)
        saved = self.run.save(step, {} if score is None else {"score": score}, {"model.bin": blobs})
        self.model.save(Saved(saved["id"], self.model.attempt, step, blobs, score))

    @rule(restores=st.sampled_from([True, True, False]), during_upload=st.booleans())
    def crash(self, restores, during_upload):
        if during_upload:
            blob = rest.unique().encode()
            self.blobs.add(blob)
            rest.upload(self.run.api, self.project, rest.ok(self.run.declare(99, {"a": blob}))["missing"], [blob])
        dead, self.run, self.sent = self.run, self.run.reopen(), []
        rest.refused(dead.heartbeat(), 409, code="fenced")
        self.model.crash()
        if restores:
            expected = self.model.restore()
            assert [found["id"] for found in self.run.restore_points()[:1]] == ([expected.id] if expected else [])
            self.run.restore()

    @precondition(lambda self: self.model.kept)
    @rule(pick=picks)
    def fork(self, pick):
        saved = self.model.kept[pick % len(self.model.kept)]
        self.others.append((self.run, self.model))
        self.run, self.model, self.sent = self.run.fork(checkpoint=saved.id).reopen(), self.model.fork(saved), []

    @precondition(lambda self: self.model.kept)
    @rule(pick=picks)
    def toggle_pin(self, pick):
        saved = self.model.kept[pick % len(self.model.kept)]
        saved.pinned = not saved.pinned
        rest.ok(
            self.run.api.request("PUT" if saved.pinned else "DELETE", f"{self.run.path}/checkpoints/{saved.id}/pin")
        )

    @rule(policy=policies)
    def change_policy(self, policy):
        rest.ok(self.run.api.put(f"{self.run.path}/policy", json=policy))
        self.model.policy = policy

    @rule()
    def compact(self):
        self.run.flush()

    @rule()
    def collect(self):
        """The store ends up with exactly the blobs that can still be had. This races the server's own collector."""
        needed = set()
        for run, model in [(self.run, self.model), *self.others]:
            stay = [*run.checkpoints(), *(found for found in run.checkpoints("pruned") if found["restorable_until"])]
            ids = {found["id"] for found in stay}
            needed |= {rest.sha256(blob) for saved in model.saved if saved.id in ids for blob in saved.blobs}
        ours = {rest.sha256(blob) for blob in self.blobs}

        def collected():
            collector.collect(self.installation.db, self.installation.store)
            stored = {path.name[:64] for path in self.server.blob_files()} & ours
            assert stored >= needed
            return stored == needed

        wait_for(collected, "the unused blobs to go", timeout=20)

    @invariant()
    def agrees_with_the_model(self):
        for run, model in [(self.run, self.model), *self.others[-1:]]:
            model.prune({found["id"] for found in run.checkpoints()})
        summary = self.run.view()["summary"]
        for name in NAMES:
            curve = self.model.curve(name)
            if self.model.points(name):
                assert self.run.curve(name) == curve
            numbers = [value for _, value in curve]
            found = summary.get(name) and [summary[name][key] for key in ("last", "min", "max", "count")]
            assert found == ([numbers[-1], min(numbers), max(numbers), len(numbers)] if numbers else None)

    def teardown(self):
        self.collect()
        for saved in self.model.kept:
            assert self.run.download(saved.id).content == b"".join(saved.blobs)


@pytest.fixture
def own_server(new_server, monkeypatch):
    with new_server() as server:
        for name in server.env:
            if name.startswith("AWS_"):
                monkeypatch.setenv(name, server.env[name])
        yield server


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_random_histories_match_the_model(own_server):
    flags = {"db": own_server.flag("--db"), "store": own_server.flag("--store")}
    installation = open_existing(Settings(data=own_server.data, **flags))
    try:
        # Each of the two installations gets histories of its own.
        histories = seed(int(own_server.on_s3))(partial(History, own_server, installation))
        count = HISTORIES // 3 if own_server.on_s3 else HISTORIES
        # Shrinking a failed history against a real server would take minutes.
        chosen = settings(max_examples=count, stateful_step_count=30, phases=[Phase.generate])
        run_state_machine_as_test(histories, settings=chosen)
    finally:
        installation.db.engine.dispose()
