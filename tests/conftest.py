import os
import uuid
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.minio import Minio
from tests.support.postgres import Postgres
from tests.support.processes import Server

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share servers, workers or a browser go to one process, so that each of those starts once."""
    for item in items:
        folder = item.path.relative_to(Path(__file__).parent).parts[0]
        database = getattr(item, "callspec", None) and item.callspec.params.get("new_server")
        group = database or (item.path.stem if folder in ("promises", "recipes") else folder)
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(autouse=True)
def isolated_client(monkeypatch, tmp_path):
    """No test sees the developer's own settings, spool or server."""
    for name in list(os.environ):
        if name.startswith("EPOCHAL_") and not name.startswith("EPOCHAL_TEST_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("EPOCHAL_SYSTEM_SECONDS", "0")
    monkeypatch.setenv("EPOCHAL_HOME", str(tmp_path / "home"))


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared by all tests, which keep out of each other's way by using their own project."""
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def minio():
    with Minio() as service:
        yield service


@pytest.fixture(scope="session", params=["sqlite", "postgres"])
def new_server(request, tmp_path_factory):
    """Makes an empty server, to be started by `with`: SQLite with a folder, or PostgreSQL with S3."""
    cluster, s3 = map(request.getfixturevalue, ("postgres", "minio")) if request.param == "postgres" else (None, None)

    def make(*flags, **env):
        if cluster:
            store = s3.new_store()
            flags, env = ["--db", cluster.new_database(), *store.flags, *flags], store.env | env
        return Server(tmp_path_factory.mktemp(request.param), *flags, **env)

    return make


@pytest.fixture
def project():
    return f"p-{uuid.uuid4().hex[:8]}"
