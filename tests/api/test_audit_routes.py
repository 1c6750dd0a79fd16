"""Every route that is not a GET is either recorded in the audit log, or listed as adding nothing to it."""

import pytest

from epochal_server.api.mlflow.routes import ROUTES
from epochal_server.audit import actions
from tests.api.test_access import rules
from tests.support.rest import new_token, ok, refused


def operations(document):
    return {
        operation["operationId"]: (method.upper(), path)
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    }


def test_every_changing_route_is_listed_once(document):
    changing = {name for name, (method, _) in operations(document).items() if method != "GET"}
    changing |= {route.name for route in ROUTES if route.methods - {"GET", "HEAD"}}
    lists = [actions.OF_ROUTES.keys(), actions.BY_CALL.keys(), actions.STREAMS, actions.QUERIES, actions.SIGN_IN_STEPS]
    assert changing - set().union(*lists) == set(), "Give each its words in audit/actions.py, or list it there."
    assert len(set().union(*lists)) == sum(map(len, lists))
    assert set().union(actions.OF_ROUTES, *lists[2:]) - changing == set()
    assert {method for method, path in operations(document).values() if "/audit" in path} == {"GET"}


@pytest.mark.exhaustive
def test_each_route_adds_what_it_is_listed_for_and_a_repeat_nothing(server, document, world):
    makes_another = {
        "invite_user",
        "create_sign_in_link",
        "create_webhook",
        "test_webhook",
        "request_save",
        "ask_for_stacks",
    }
    beside = {"make_project", "set_member", "edit_user"}
    routes, recorded = operations(document), set()

    def newest():
        return ok(server.api.get("/audit", params={"user": "ann", "limit": 6}))["items"]

    with server.http(new_token(server.api, "ann", "admin")) as ann:
        seen = newest()[0]["id"]
        for name, rule in rules(world).items():
            method, path = routes[name]
            if method == "GET":
                continue
            for _ in range(1 if name in makes_another or name not in actions.WORDS else 2):
                url, key = server.url + path.format(**world.path), {"Idempotency-Key": f"{world.project} {name}"}
                ann.request(method, url, headers=key, **rule.request or {})
            added = [entry for entry in newest() if entry["id"] > seen and entry["action"] not in beside - {name}]
            assert [entry["action"] for entry in added] in ([], [name] * (name in actions.WORDS)), name
            for entry in added:
                assert entry["target_id"] or name == "create_sign_in_link", name
                assert entry["project"] == world.project or "{project}" not in path, name
                seen = entry["id"]
                recorded.add(name)
    assert recorded >= {"submit_job", "fork_run", "pin_checkpoint", "remove_alias", "revoke_token", "cancel_sweep"}


def test_sign_ins_are_recorded_and_refused_ones_too(server, project):
    token = new_token(server.api, project, "read")
    with server.http(None) as browser:
        refused(browser.post("/auth/session", json={"token": f"{token}x"}), 401)
        ok(browser.post("/auth/session", json={"token": token}))
        ok(browser.delete("/auth/session", headers={"Origin": server.url}))
    found = ok(server.api.get("/audit", params={"user": project}))["items"]
    assert [entry["text"] for entry in found] == ["signed out", "signed in"]
    refusals = server.api.get("/audit", params={"action": "refuse_sign_in"})
    assert (ok(refusals)["items"][0]["user"], token in refusals.text) == (None, False)
