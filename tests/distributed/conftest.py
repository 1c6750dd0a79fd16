import pytest

import epochal
from tests.distributed.launcher import Launcher


@pytest.fixture
def client(server):
    with epochal.Client(server.url, server.token) as client:
        yield client


@pytest.fixture
def launch(server, project, tmp_path):
    """Its scripts have `rank`, and the test's `project` as `ID`."""
    launcher = Launcher(server.client_environment(tmp_path / "home", RUN=project), tmp_path)
    yield launcher
    launcher.close()
