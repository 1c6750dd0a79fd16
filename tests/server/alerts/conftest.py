import ssl

import pytest
import trustme

from epochal_server.alerts import posting
from tests.support.receiver import Receiver


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def certified(monkeypatch, tmp_path):
    """Makes a server's context for a name, by an authority that this process's alerts trust."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    posting.certificates.cache_clear()

    def context_for(name):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(name).configure_cert(context)
        return context

    yield context_for
    posting.certificates.cache_clear()
