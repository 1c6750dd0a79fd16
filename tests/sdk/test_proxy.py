"""The faults that the other tests rely on really happen."""

import httpx
import pytest

from tests.support.proxy import Fault, Proxy, once


@pytest.mark.parametrize(
    ("fault", "answered", "runs"),
    [
        (Fault.DROP_REQUEST, False, 0),
        (Fault.CUT_REQUEST, False, 0),
        (Fault.DROP_REPLY, False, 1),
        (Fault.CUT_REPLY, False, 1),
        (Fault.DELAY, True, 1),
        (Fault.REPEAT, True, 2),
    ],
)
def test_each_fault(server, project, fault, answered, runs):
    with Proxy(server) as proxy, httpx.Client(base_url=f"{proxy.url}/api/v1", headers=server.api.headers) as api:
        proxy.rule = once(fault, "POST", "/runs$")
        try:
            heard = api.post("/runs", json={"project": project}).is_success
        except httpx.TransportError:
            heard = False
        assert heard == answered
        assert len(api.get("/runs", params={"project": project}).json().get("items", [])) == runs
        assert proxy.requests["/api/v1/runs"] == 2
        proxy.down = True
        with pytest.raises(httpx.TransportError):
            api.get("/runs")
