"""The names of 0.1.0 become accounts, and each token keeps exactly its rights."""

import json
import random

import pytest
from alembic import command
from sqlalchemy import text

from epochal_server.auth import accounts, identities
from epochal_server.db import Database
from epochal_server.operations.migrate import alembic_config, migrate

SCOPES = ("read", "log", "submit", "work", "admin")
PROJECTS = ("digits", "two words", "yet to come")


@pytest.mark.parametrize("kind", ["sqlite", pytest.param("postgres", marks=pytest.mark.exhaustive)])
def test_each_token_keeps_exactly_its_rights(kind, request, tmp_path):
    url = f"sqlite:///{tmp_path}/db" if kind == "sqlite" else request.getfixturevalue("postgres").new_database()
    db, config, dice = Database(url), alembic_config(), random.Random(1)
    tokens = {
        f"secret {number}": (
            f"user {dice.randrange(40)}",
            dice.sample(SCOPES, dice.randint(1, 2)),
            dice.sample(PROJECTS, dice.randint(0, 2)) or None,
        )
        for number in range(100)
    }
    insert = text(
        'INSERT INTO tokens (id, digest, kind, "user", scopes, projects, created, expires)'
        " VALUES (:id, :id, 'api', :user, :scopes, :projects, 0, :expires)"
    )
    with db.change_schema() as session:
        config.attributes["connection"] = session.connection()
        command.upgrade(config, "0001")
        for name in PROJECTS[:2]:
            session.execute(text("INSERT INTO projects (name, created) VALUES (:name, 0)"), {"name": name})
        for secret, (user, scopes, projects) in (tokens | {"expired": ("gone", ["admin"], None)}).items():
            row = {"user": user, "scopes": json.dumps(scopes), "projects": projects and json.dumps(projects)}
            session.execute(
                insert, row | {"id": identities.digest_of(secret), "expires": 1.0 if user == "gone" else None}
            )
    migrate(db)

    for secret, (_, scopes, projects) in tokens.items():
        who, held = identities.authenticate(db, secret, ["api"]), set(SCOPES if "admin" in scopes else scopes)
        assert who.is_admin == ("admin" in scopes and projects is None)
        for project in (*PROJECTS, "another"):
            assert who.scopes_in(project) == (held if projects is None or project in projects else set())
    with db.read() as session:
        assert accounts.find(session, "gone") and not accounts.acting_for(session, "gone").sees("digits")
    db.engine.dispose()
