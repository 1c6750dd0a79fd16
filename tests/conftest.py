import os
import uuid

import pytest
from hypothesis import HealthCheck, settings

from tests.support.processes import Server

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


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


@pytest.fixture
def project():
    return f"p-{uuid.uuid4().hex[:8]}"
