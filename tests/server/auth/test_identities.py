"""What a token's check costs, and the rules for people, on a database with no server."""

import pytest
from sqlalchemy import Engine, event

from epochal.protocol.auth import CreateToken
from epochal.protocol.runs import StartRun
from epochal.protocol.scalars import WriteScalars
from epochal_server.alerts import audience
from epochal_server.auth import accounts, identities, tokens
from epochal_server.db import Database, RawStatement
from epochal_server.errors import Conflict, Forbidden
from epochal_server.lifecycle import ingest, runs
from epochal_server.models import Webhook
from epochal_server.operations.migrate import migrate
from epochal_server.projects import members


@pytest.fixture(scope="module", params=["sqlite", pytest.param("postgres", marks=pytest.mark.exhaustive)])
def db(request, tmp_path_factory):
    if request.param == "sqlite":
        db = Database(f"sqlite:///{tmp_path_factory.mktemp('identities')}/db")
    else:
        db = Database(request.getfixturevalue("postgres").new_database())
    migrate(db)
    with db.write() as session:
        tokens.issue_given(session, "root", "admin", "admin", "first")
    yield db
    db.engine.dispose()


def holder(db, secret):
    return identities.authenticate(db, secret, ["api", "session"])


def person(db, name, **roles):
    root = holder(db, "root")
    with db.write() as session:
        account = accounts.create(session, name)
        for project, role in roles.items():
            members.put(session, root, project, name, role)
        return tokens.open_session(session, account)


def test_roles_add_no_query_to_a_scalar_write_and_are_read_only_when_they_change(db, monkeypatch):
    member = person(db, "ann", **{f"p {number}": "member" for number in range(20)})
    queries, run = [], RawStatement.run
    monkeypatch.setattr(RawStatement, "run", lambda *given: queries.append(run(*given)) or queries[-1])

    def note(*_):
        queries.append(None)

    def write(secret, run_id):
        request = WriteScalars.model_validate({"attempt": 1, "series": {"x": {"values": [1]}}})
        queries.clear()
        who = holder(db, secret)
        assert len(queries) == 1
        (outcome,) = ingest.commit_together(db, [ingest.Write(who, run_id, request, ingest.groups_of(request, 0))], 60)
        assert outcome.stored == 1
        return len(queries), queries[0][0][-1]

    ids = []
    for who in (holder(db, "root"), holder(db, member)):
        with db.write() as session:
            ids.append(runs.start(session, who, StartRun(project="p 0"), 60).id)
    event.listen(Engine, "before_cursor_execute", note)
    try:
        count, _ = write("root", ids[0])
        assert write(member, ids[1]) == (count, None)
        with db.write() as session:
            members.remove(session, accounts.acting_for(session, "admin"), "p 1", "ann")
        later, roles = write(member, ids[1])
        assert later == count and "p 2" in roles
    finally:
        event.remove(Engine, "before_cursor_execute", note)
    assert len(holder(db, member).projects) == 19


def test_a_token_never_widens_a_person_and_only_the_servers_admin_makes_one_for_them(db):
    bob, eve = (holder(db, person(db, name, home=role)) for name, role in (("bob", "viewer"), ("eve", "admin")))
    root = holder(db, "root")
    with db.write() as session:
        made = tokens.create(session, root, CreateToken(user="bob", scopes=["admin"]))
        assert tokens.create(session, bob, CreateToken(scopes=["read"])).expires is None
        for user in ("bob", "nobody"):
            with pytest.raises(Forbidden):
                tokens.create(session, eve, CreateToken(user=user, scopes=["read"], projects=["home"]))
        assert not tokens.visible(session, eve)
        with pytest.raises(Conflict):
            accounts.disable(session, accounts.get(session, "admin"))
    who = holder(db, made.token)
    assert made.warning and (who.is_admin, who.projects, who.scopes_in("home")) == (False, {"home"}, {"read"})


def test_a_webhook_hears_only_of_its_owners_projects(db):
    person(db, "cy", left="member", kept="viewer")
    with db.write() as session:
        members.remove(session, accounts.acting_for(session, "admin"), "left", "cy")
        readers = audience.readers(session, ["cy"])
    assert [audience.may_hear(Webhook(owner="cy"), name, readers) for name in ("left", "kept")] == [False, True]
