"""A stranger cannot fill the disk, old entries go, and a run's stream costs nothing."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from sqlalchemy import event, select, update

from epochal_server import audit
from epochal_server.audit import recording, refusals, retention
from epochal_server.db import Database
from epochal_server.models import AuditEntry, Uptime


@pytest.fixture
def db(tmp_path):
    db = Database(f"sqlite:///{tmp_path / 'db'}")
    AuditEntry.__table__.create(db.engine)
    Uptime.__table__.create(db.engine)
    yield db
    db.engine.dispose()


def stored(db):
    with db.read() as session:
        return session.scalars(select(AuditEntry).order_by(AuditEntry.id)).all()


@contextmanager
def request(**scope):
    before = recording.origin.set(recording.Origin({"method": "POST", **scope}))
    try:
        yield
    finally:
        recording.origin.reset(before)


def refuse(db, address):
    with request(client=(address, 1)):
        audit.refused(db, "wrong code")


def age(db, days):
    with db.write() as session:
        session.execute(update(AuditEntry).values(time=AuditEntry.time - days * retention.DAY))


def test_refused_sign_ins_are_bounded_for_an_address_and_for_all(db):
    for _ in range(15):
        refuse(db, "192.0.2.1")
    assert ["note" in entry.details for entry in stored(db)] == [False] * (refusals.PER_ADDRESS - 1) + [True]
    assert {entry.address for entry in stored(db)} == {"192.0.2.1"}
    for number in range(100):
        refuse(db, f"198.51.100.{number}")
    assert len(stored(db)) == refusals.PER_HOUR and "note" in stored(db)[-1].details
    age(db, 1 / 23)
    refuse(db, "192.0.2.1")
    assert len(stored(db)) == refusals.PER_HOUR + 1


def test_entries_are_kept_as_long_as_is_set_and_refusals_a_month(db):
    refuse(db, "192.0.2.1")
    with db.write() as session:
        audit.record(session, "issue_token", audit.Target("token", "t", "\0\ud800" * 1000), long="x" * 9999)
    for days_on, kept_for, left in [(29, 400, 2), (2, 400, 1), (368, 400, 1), (2, 0, 1), (0, 400, 0)]:
        age(db, days_on)
        retention.delete_old(db, kept_for)
        assert len(stored(db)) == left
        assert all(len(entry.target_name or "") <= 300 and len(str(entry.details)) < 2100 for entry in stored(db))


def test_an_entry_shares_its_changes_fate_and_a_stream_gets_no_query(db):
    statements, state = [], {"who": SimpleNamespace(user="ann", token_id="t", run_id=None)}
    event.listen(db.engine, "before_cursor_execute", lambda *call: statements.append(call[2].split()[0]))
    stream = request(route=SimpleNamespace(name="commit_checkpoint"), path_params={"run_id": "r"}, state=state)
    with stream, db.write() as session:
        session.add(Uptime(pk=1, seen=0))
        audit.note(session, audit.Target("run", "r"), "project")
    assert [word for word in statements if word != "BEGIN"] == ["INSERT"]

    with request(route=SimpleNamespace(name="unlisted_route"), state=state):
        with pytest.raises(ZeroDivisionError), db.write() as session:
            session.execute(update(Uptime).values(seen=1))
            raise ZeroDivisionError
        with db.write() as session:
            session.execute(update(Uptime).where(Uptime.pk == 2).values(seen=1))
        assert stored(db) == []
        for seen in (2, 3):
            with db.write() as session:
                session.get(Uptime, 1).seen = seen
    assert [(entry.user, entry.action) for entry in stored(db)] == [("ann", "unlisted_route")]
