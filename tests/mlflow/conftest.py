import importlib

import pytest

from tests.support.mlflow import QUIET, MlflowServer
from tests.support.processes import Server


@pytest.fixture(scope="session")
def mlflow_server(tmp_path_factory):
    with MlflowServer(tmp_path_factory.mktemp("mlflow")) as server:
        yield server


@pytest.fixture(scope="session")
def epochal_on_sqlite(tmp_path_factory):
    """Its leases are short, so that a run which needed heartbeats would be lost."""
    with Server(tmp_path_factory.mktemp("sqlite"), EPOCHAL_LEASE_SECONDS=1) as server:
        yield server
    assert "Traceback" not in server.output, server.output


@pytest.fixture(scope="session")
def epochal_on_postgres(tmp_path_factory, postgres, minio):
    store = minio.new_store()
    with Server(
        tmp_path_factory.mktemp("postgres"), "--db", postgres.new_database(), *store.flags, **store.env
    ) as server:
        yield server
    assert "Traceback" not in server.output, server.output


@pytest.fixture
def connect(monkeypatch):
    """Gives the `mlflow` module, set to use a server in the way that a user would."""
    for name, value in QUIET.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "0")  # `set_experiment` sets it, and this takes it away afterwards.
    mlflow = importlib.import_module("mlflow")
    monkeypatch.setattr(mlflow.tracking.fluent, "_active_experiment_id", None)

    def use(server, token=Server.token):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
        monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", token)
        return mlflow

    return use
