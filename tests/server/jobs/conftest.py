"""For tests that also act in this process, on the server's database."""

import pytest

from epochal_server.auth import identities
from epochal_server.db import Database


@pytest.fixture
def db(server):
    db = Database(server.flag("--db") or f"sqlite:///{server.data}/epochal.db")
    yield db
    db.engine.dispose()


@pytest.fixture
def who(db, server):
    return identities.authenticate(db, server.token, ["api"])
