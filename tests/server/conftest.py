"""Every test that uses a server runs once on SQLite with a folder, and once on PostgreSQL with S3."""

import pytest

from tests.support.rest import Run, Worker


@pytest.fixture(scope="session")
def server(new_server):
    """Nothing expires on it, and the collector is prompt."""
    with new_server(EPOCHAL_LEASE_SECONDS=3600, EPOCHAL_DOWNLOAD_HOLD_SECONDS=2) as server:
        yield server
    assert "Traceback" not in server.output, server.output


@pytest.fixture(scope="session")
def hasty_server(new_server):
    """Its leases and declarations expire quickly."""
    with new_server(EPOCHAL_LEASE_SECONDS=1, EPOCHAL_DECLARATION_SECONDS=2) as server:
        yield server
    assert "Traceback" not in server.output, server.output


@pytest.fixture
def api(server):
    return server.api


@pytest.fixture
def start(api, project):
    return lambda **body: Run.start(api, project, **body)


@pytest.fixture
def run(start):
    return start()


@pytest.fixture
def worker(api):
    return Worker(api)
