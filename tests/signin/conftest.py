from contextlib import ExitStack
from itertools import count

import httpx
import pytest

from tests.support.processes import Server
from tests.support.provider import Provider

_HOSTS = count(1)


@pytest.fixture(scope="session")
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture(scope="session", params=["sqlite", pytest.param("postgres", marks=pytest.mark.exhaustive)])
def server(request, provider, tmp_path_factory):
    flags = ["--db", request.getfixturevalue("postgres").new_database()] if request.param == "postgres" else []
    env = provider.env | {
        "EPOCHAL_OIDC_DOMAINS": "Lab.example=viewer",
        "EPOCHAL_OIDC_GROUPS": "ml=member, staff=none",
        "EPOCHAL_OIDC_SESSION_SECONDS": 3600,
        "EPOCHAL_OIDC_TIMEOUT_SECONDS": 120,
        "EPOCHAL_TRUSTED_PROXIES": "127.0.0.1",
    }
    with Server(tmp_path_factory.mktemp("server"), *flags, **env) as server:
        yield server
    assert "Traceback" not in server.output and "the-clients-secret" not in server.output, server.output


@pytest.fixture
def browser_at():
    """Makes a client with cookies, which says that it is on a host of its own."""
    with ExitStack() as stack:

        def make(server):
            headers = {"Origin": f"http://127.0.0.1:{server.port}", "X-Forwarded-For": f"2001:db8:{next(_HOSTS)}::1"}
            client = httpx.Client(base_url=f"{server.url}/api/v1", headers=headers, timeout=120, verify=False)
            return stack.enter_context(client)

        yield make


@pytest.fixture
def browser(browser_at, server):
    return browser_at(server)


@pytest.fixture
def forge(provider):
    yield lambda function: setattr(provider, "forge", function)
    provider.forge = None
