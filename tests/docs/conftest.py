import pytest

import epochal
from epochal._tracking import process
from tests.docs.reader import Reader
from tests.support.processes import Server, Worker


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Not the one that other tests share: the manual's names are fixed, and its jobs need a worker."""
    folder = tmp_path_factory.mktemp("manual")
    with Server(folder) as server, Worker(server, folder):
        yield server


@pytest.fixture
def client(server):
    with epochal.Client(server.url, server.token) as client:
        yield client


@pytest.fixture
def reader(server, isolated_client, monkeypatch, tmp_path):
    for name in ("folder", "programs"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "folder")
    monkeypatch.setenv("EPOCHAL_URL", server.url)
    monkeypatch.setenv("EPOCHAL_TOKEN", server.token)
    monkeypatch.setenv("EPOCHAL_DATA", str(server.data))
    monkeypatch.setenv("USER", "reader")
    reader = Reader(server, tmp_path / "folder", tmp_path / "programs")
    reader.names["epochal"] = epochal
    yield reader
    for writer in process.writers():
        writer.finish()
