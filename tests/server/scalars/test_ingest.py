"""Requests that share a transaction, and the background tasks that work through the journal."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sqlalchemy import select, update

from epochal.protocol import limits
from epochal.protocol.batch import NO_STEP, Group
from epochal.protocol.checkpoints import DeclareCheckpoint, Rewind
from epochal.protocol.runs import FinishAttempt, StartRun
from epochal.protocol.scalars import Written
from epochal_server.auth import accounts
from epochal_server.auth.access import Principal, Rights
from epochal_server.checkpoints import saving
from epochal_server.db import Database, now
from epochal_server.db.functions import try_lock
from epochal_server.errors import ApiError
from epochal_server.lifecycle import attempts, ingest, rewinds, runs, trash
from epochal_server.lifecycle.ingest import Write
from epochal_server.models import Attempt, Checkpoint, Event, JournalRow, Run, Writer
from epochal_server.operations.migrate import migrate
from epochal_server.projects import lookup
from epochal_server.scalars import compactor, reads, summaries
from tests.support.rest import file_spec, unique
from tests.support.waiting import wait_for

MEMBER = Rights(everywhere="member")
OWNER = Principal("t", "owner", frozenset({"log"}), MEMBER)
LEASE = 60
EVENTS = ["fold", "save", "save", "crowd", "lose", "save", "reopen", "save", "finish", "reopen", "trash", "reopen"]
TURNS = 12
"""How many writes follow each event."""


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def db(request, tmp_path_factory):
    if request.param == "sqlite":
        db = Database(f"sqlite:///{tmp_path_factory.mktemp('ingest')}/db")
    else:
        db = Database(request.getfixturevalue("postgres").new_database())
    migrate(db)
    start(db, "decoy", "elsewhere")
    yield db
    db.engine.dispose()


def start(db, run_id, project="home"):
    policy = {"best": [{"metric": "a", "mode": "max"}]}
    request = StartRun(project=project, id=run_id, resume="allow", takeover=True, policy=policy)
    with db.write() as session:
        if not accounts.find(session, OWNER.user):
            accounts.create(session, OWNER.user)
        runs.start(session, OWNER, request, LEASE)


def group(names, records, steps):
    values = np.arange(len(names) * len(records), dtype=np.float64).reshape(-1, len(names)) + records[0]
    return Group(tuple(names), np.array(records), np.array(steps), np.array(records), values)


def some_write(db, run_id, dice, turn):
    with db.read() as session:
        newest = session.scalar(select(Run.attempt).where(Run.id == run_id))
    others = [
        Principal("t", "colleague", frozenset({"log"}), MEMBER),
        Principal("t", "owner", frozenset({"read"}), MEMBER),
        Principal("t", "owner", frozenset({"log"}), MEMBER, frozenset({"home"})),
        Principal("t", "owner", frozenset({"log"}), MEMBER, frozenset({"elsewhere"})),
        *(Principal("t", "owner", frozenset(), MEMBER, None, run_id, number) for number in (newest, newest - 1)),
    ]
    who = dice.choice([OWNER] * 10 + others)
    attempt = dice.choice([newest] * 5 + [None, None, max(newest - 1, 1), newest + 1])
    first = 2 * turn + dice.choice([4, 4, 3, 3, 0])
    steps = [dice.choice([turn, turn, turn - turn % TURNS, NO_STEP]) for _ in range(2)]
    groups = [group("ab", [first, first + 1], steps), group(["c"], [first + 1], steps[1:])]
    by = Written(attempt=attempt, writer="w", seq=dice.choice([first + 1, first + 1, None]))
    return Write(who, run_id, by, groups)


def disturb(db, run_id, what, turn):
    if what == "reopen":
        with db.write() as session:
            trash.undelete_run(session, OWNER, run_id)
        start(db, run_id)
        return
    with db.write() as session:
        run = lookup.lock(session, OWNER, run_id, "write")
        attempt = attempts.current(session, run)
        if what == "save":
            step = turn - turn // TURNS % 2  # Only every other one has points logged at its step.
            request = DeclareCheckpoint(attempt=run.attempt, key=f"k{turn}", step=step, files=[file_spec("f", b"")])
            saving.declare(session, OWNER, run, attempt, request, now(session), LEASE)
        elif what == "fold":
            compactor.fold(session, run)
        elif what == "crowd":
            run.series_bound = limits.SERIES_PER_RUN - 4
        elif what == "trash":
            runs.cancel(session, run)
            trash.delete_run(session, OWNER, run_id, purge=False)
        else:
            lost = FinishAttempt(outcome="interrupted", cause=attempts.LEASE_EXPIRED)
            attempts.end(session, run, attempt, lost if what == "lose" else FinishAttempt(outcome="finished"))


def rows_of(db, run_id):
    tables = {
        Attempt: (Attempt.number, Attempt.position, Attempt.open_step, Attempt.state),
        Writer: (Writer.key, Writer.last_seq),
        JournalRow: (JournalRow.attempt, JournalRow.points, JournalRow.batch),
        Checkpoint: (Checkpoint.step, Checkpoint.cut, Checkpoint.logged_scores, Checkpoint.side_scores),
    }
    with db.read() as session:
        run = session.scalar(select(Run).where(Run.id == run_id))
        found = [session.execute(select(*columns).where(t.run_pk == run.pk)).all() for t, columns in tables.items()]
        return run.status, run.series_bound, reads.exact_summary(session, run), [sorted(map(repr, f)) for f in found]


def alone(db, write):
    try:
        with db.write() as session:
            return ingest.store(session, write, LEASE)
    except ApiError as error:
        return error


def comparable(result):
    return (result.status, result.code) if isinstance(result, ApiError) else result


def new_runs(db, count):
    run_ids = [unique() for _ in range(count)]
    for run_id in run_ids:
        start(db, run_id)
    return run_ids


def point(run_id, step=0, name="x"):
    return Write(OWNER, run_id, Written(attempt=1, writer=name, seq=step), [group([name], [step], [step])])


def counts(db, run_id):
    with db.read() as session:
        return {
            name: s["count"] for name, s in reads.exact_summary(session, lookup.get(session, OWNER, run_id)).items()
        }


def play(db, commit):
    """Each of three runs meets the events at other turns, so usual, unusual and refused writes come together."""
    dice, run_ids = random.Random(0), new_runs(db, 3)
    for turn in range(len(EVENTS) * TURNS):
        for delay, run_id in enumerate(run_ids):
            if turn % TURNS == 3 * delay:
                disturb(db, run_id, EVENTS[turn // TURNS], turn)
        results = commit([some_write(db, run_id, dice, turn) for run_id in run_ids])
        yield list(map(comparable, results)), turn % 4 == 3 and [rows_of(db, run_id) for run_id in run_ids]


def test_writes_that_share_a_transaction_are_answered_and_stored_as_if_each_came_alone(db):
    together = list(play(db, lambda writes: ingest.commit_together(db, writes, LEASE)))
    assert together == list(play(db, lambda writes: [alone(db, write) for write in writes]))
    answers = Counter(result for results, _ in together for result in results)
    assert {
        (409, "fenced"),
        (404, "trashed"),
        (403, "forbidden"),
        (5, None, None),
        (3, None, None),
        (0, None, None),
    } <= set(answers)


def test_a_write_that_breaks_the_transaction_costs_the_others_only_a_second_try(db):
    good, bad = new_runs(db, 2)
    with db.write() as session:
        run = lookup.lock(session, OWNER, bad, "write")
        run.backlog = 10**9
        session.add(JournalRow(run_pk=run.pk, attempt=1, points=1, batch=b"damaged"))
    assert ingest.commit_together(db, [point(good), point(bad)], LEASE) == [None, None]
    assert counts(db, good) == {}
    assert alone(db, point(good)).stored == 1
    with pytest.raises(ValueError, match="batch"):
        alone(db, point(bad))


def test_an_unknown_run_and_a_second_write_to_one_run_are_left_for_a_try_alone(db):
    (run_id,) = new_runs(db, 1)
    writes = [point("unknown"), point(run_id, 0), point(run_id, 1)]
    assert ingest.commit_together(db, writes, LEASE) == [None, (1, None, None), None]
    assert [comparable(alone(db, write)) for write in writes] == [(404, "not_found"), (0, None, None), (1, None, None)]


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
def test_a_locked_run_holds_up_neither_the_writes_nor_the_folds_of_others(db):
    busy, free = new_runs(db, 2)
    with db.write() as session:
        run = lookup.lock(session, OWNER, busy, "write")
        assert ingest.commit_together(db, [point(busy), point(free)], LEASE) == [None, (1, None, None)]
    alone(db, point(busy))
    with db.read() as other_compactor:
        assert other_compactor.scalar(select(try_lock(run.pk)))
        task = compactor.Compactor(db)
        wait_for(lambda: task.run_once() or not rows_of(db, free)[3][2])
        assert rows_of(db, busy)[3][2]


def test_repeats_that_race_each_other_and_the_background_tasks_are_stored_and_summarised_once(db):
    (run_id,) = new_runs(db, 1)
    with ThreadPoolExecutor(8) as pool:
        sent = [
            pool.submit(lambda n=name: sum(alone(db, point(run_id, s, n)).stored for s in range(30))) for name in "aabb"
        ]

        def keep_running(make):
            while not all(task.done() for task in sent):
                make(db).run_once()

        list(pool.map(keep_running, [compactor.Compactor, eager_summariser] * 2))
    assert sum(task.result() for task in sent) == 60
    assert counts(db, run_id) == {"a": 30, "b": 30}
    assert_lists_are_exact(db, run_id)


def eager_summariser(db):
    return summaries.Summariser(db, wait_seconds=-1)


def assert_lists_are_exact(db, run_id):
    eager_summariser(db).run_once()
    with db.read() as session:
        run = lookup.get(session, OWNER, run_id)
        assert reads.folded_summaries(session, [run.pk])[run.pk] == reads.exact_summary(session, run)


@pytest.mark.parametrize("seed", range(3))
def test_lists_show_exact_summaries_without_a_fold(db, seed):
    dice, (run_id,), attempt, step = random.Random(seed), new_runs(db, 1), 1, 0
    for _ in range(60):
        for _ in range(dice.choice([1, 1, 2, 3])):
            groups = []
            for names in dice.sample(["ab", "b", "c", "d"], dice.choice([1, 1, 2])):
                steps = [step := step + dice.choice([1] * 6 + [0, 0, -3]) for _ in range(dice.randint(1, 3))]
                if names == "d":
                    steps = [dice.choice([NO_STEP] * 6 + [given]) for given in steps]
                values = [[dice.choice([dice.random()] * 6 + [np.nan, np.inf]) for _ in names] for _ in steps]
                times = np.array([dice.randrange(100) for _ in steps])
                groups.append(Group(tuple(names), np.arange(len(steps)), np.array(steps), times, np.array(values)))
            alone(db, Write(OWNER, run_id, Written(attempt=dice.choice([attempt] * 4 + [None])), groups))
            if dice.random() < 0.03:
                start(db, run_id)
                attempt, step = attempt + 1, step - 2
        if dice.random() < 0.1:
            with db.write() as session:
                held = attempts.hold(session, OWNER, run_id, attempt, LEASE)
                rewinds.rewind(session, *held, Rewind(checkpoint=None), now(session))
        if dice.random() < 0.1:
            disturb(db, run_id, "fold", 0)
        assert_lists_are_exact(db, run_id)


def test_a_fold_does_not_set_back_summaries_that_ran_ahead_of_it(db, monkeypatch):
    (run_id,) = new_runs(db, 1)
    alone(db, point(run_id, 0))
    assert_lists_are_exact(db, run_id)
    plan = compactor._plan

    def plan_slowly(session, run_pk, arrived):
        if session.get(Run, run_pk).id == run_id:
            alone(db, point(run_id, 1))
            assert_lists_are_exact(db, run_id)
        return plan(session, run_pk, arrived)

    monkeypatch.setattr(compactor, "_plan", plan_slowly)
    with db.read() as session:
        run_pk = lookup.get(session, OWNER, run_id).pk
    assert compactor.Compactor(db)._fold(run_pk)
    assert len(rows_of(db, run_id)[3][2]) == 1
    assert_lists_are_exact(db, run_id)


def test_the_lag_is_the_age_of_the_oldest_write_that_summaries_lack(tmp_path):
    migrate(db := Database(f"sqlite:///{tmp_path}/db"))
    alone(db, point(*new_runs(db, 1)))
    with db.write() as session:
        session.execute(update(JournalRow).values(arrived=JournalRow.arrived - 60))
        assert 60 <= summaries.lag(session) < 120
    summaries.Summariser(db).run_once()
    with db.read() as session:
        assert summaries.lag(session) == 0
    db.engine.dispose()


def test_a_nan_is_an_event_at_once_with_its_step_even_if_the_server_counts_that(db):
    (run_id,) = new_runs(db, 1)
    for values in ([1, 1], [1, np.nan, 1], [np.inf]):
        points = group(["loss", "fine", "system/gpu"], list(range(len(values))), [NO_STEP] * len(values))
        points.values[:, 0] = points.values[:, 2] = values
        ingest.commit_together(db, [Write(OWNER, run_id, Written(attempt=1), [points])], LEASE)
    with db.read() as session:
        told = select(Event.details).join(Run).where(Run.id == run_id, Event.kind == "diverged")
        assert session.scalars(told).all() == [{"metrics": ["loss"], "step": 3}]
