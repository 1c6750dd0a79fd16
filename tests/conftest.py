import gc
import os
import signal
import sys
import uuid
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from epochal import _lineage
from tests.support.hosts import Network
from tests.support.minio import Minio
from tests.support.postgres import Postgres
from tests.support.preloading import preloading
from tests.support.processes import NO_AWS, Server

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and so would the processes that the tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)


_ALIKE_ON_POSTGRES = (
    "test_nobody_has_a_job_with_anothers_secrets_run_their_own_code",
    "test_a_token_reaches_no_more_secrets_than_it_is_meant_for",
    "test_a_projects_admin_gets_only_the_projects_and_a_disabled_users_are_not_used",
    "test_a_hash_or_a_digest_gives_nothing_to_a_token_that_may_not_read",
    "test_an_input_is_held_and_stays_what_it_first_was",
    "test_secrets_are_named_once_for_a_claim_and_never_shown",
    "test_a_persons_version_is_recorded_and_a_runs_is_not",
    "test_mlflows_changes_are_found_with_epochals",
    "test_a_projects_admins_read_its_part_and_nothing_of_an_earlier_namesake",
    "test_lineage",
    "test_evidence",
    "test_resting",
    "test_limits",
    "test_chart_model",
    "test_points",
    "test_changes",
    "test_saved_views",
    "test_histograms",
    "test_tables",
    "test_roles",
    "test_disabling",
    "test_logins",
)
"""These files and tests are long and test mostly Python, so CI runs them on SQLite alone."""


def pytest_configure(config):
    if sys.platform == "linux" and not hasattr(config, "workerinput") and "EPOCHAL_TEST_COLD" not in os.environ:
        config.add_cleanup((stack := ExitStack()).close)
        stack.enter_context(preloading())


def pytest_collection_finish():
    gc.freeze()  # Or every full collection walks all the libraries that the tests have imported.


def _group(item):
    folder = item.path.relative_to(Path(__file__).parent).parts[0]
    database = getattr(item, "callspec", None) and item.callspec.params.get("new_server")
    return f"{item.path.stem if folder in ('promises', 'recipes') else folder}-{database}"


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    """Tests that share servers, workers or a browser go to one process, so that each of those starts once."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_group(item)))
        if _group(item).endswith("-postgres") and {item.path.stem, item.originalname} & {*_ALIKE_ON_POSTGRES}:
            item.add_marker(pytest.mark.exhaustive)
    yield
    # The groups that take longest go first, so that no process is left alone with one at the end.
    weights = Counter()
    for item in items:
        is_long = item.get_closest_marker("slow") and not _group(item).endswith("-postgres")
        weights[_group(item)] += 100 if is_long else 1
    items.sort(key=lambda item: (-weights[_group(item)], _group(item)))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item, nextitem):
    """Session fixtures end with their group. Left idle, a dozen servers would take a fifth of the processor."""
    if nextitem and _group(nextitem) != _group(item):
        return item.config.pluginmanager.get_plugin("runner").pytest_runtest_protocol(item, nextitem=None)
    return None


def pytest_terminal_summary(terminalreporter):
    reasons = Counter(
        report.longrepr[2].removeprefix("Skipped: ") for report in terminalreporter.stats.get("skipped", ())
    )
    if reasons:
        listed = "; ".join(f"{reason} ({count})" for reason, count in reasons.most_common())
        terminalreporter.write_line(
            f"Skipped: {listed}. .ci/run installs the programs, and runs all that needs no GPU."
        )


@pytest.fixture(autouse=True)
def isolated_client(monkeypatch, tmp_path):
    """No test sees the developer's own settings, spool or server."""
    for name in list(os.environ):
        if name.startswith(("EPOCHAL_", "AWS_", "WANDB_")) and not name.startswith("EPOCHAL_TEST_"):
            monkeypatch.delenv(name)
    for name, value in NO_AWS.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("EPOCHAL_SYSTEM_SECONDS", "0")
    _lineage.take_waiting()
    monkeypatch.setenv("EPOCHAL_HOME", str(tmp_path / "home"))


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared by a group's tests, which keep out of each other's way by using their own project."""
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


@pytest.fixture(scope="session", params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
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
def network():
    with Network() as network:
        yield network


@pytest.fixture
def project():
    return f"p-{uuid.uuid4().hex[:8]}"
