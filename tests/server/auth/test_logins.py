"""Logging a host in by approving its code."""

import pytest
from sqlalchemy import create_engine, text

from tests.support.people import colleague
from tests.support.processes import Server
from tests.support.rest import new_token, ok, refused, unique


class Host:
    def __init__(self, anonymous, **body):
        self._http, self.begun = anonymous, ok(anonymous.post("/auth/logins", json={"host": "gpu-7", **body}))
        self.token, self.code = self.begun["device_code"], {"user_code": self.begun["user_code"]}

    def poll(self):
        return self._http.post("/auth/logins/poll", json={"device_code": self.token})

    def me(self):
        return self._http.get("/auth/me", headers={"Authorization": f"Bearer {self.token}"})


@pytest.fixture
def anonymous(server):
    with server.http(None) as client:
        yield client


def test_a_code_gives_one_token_which_outlasts_the_session(server, anonymous, project):
    name, token = colleague(server.api, **{project: "member"})
    host = Host(anonymous)
    assert host.begun["url"] == f"{server.url}/login#code={host.code['user_code']}"
    with server.http(None) as browser:
        browser.headers["Origin"] = server.url
        ok(browser.post("/auth/session", json={"token": token}))
        typed = {"user_code": host.code["user_code"].lower().replace("-", " ")}
        shown = ok(browser.post("/auth/logins/query", json=typed))
        assert (shown["host"], shown["address"], shown["state"]) == ("gpu-7", "127.0.0.1", "pending")
        assert ok(host.poll())["state"] == "pending"
        refused(host.me(), 401)

        for _ in range(2):  # The first reply of each may be lost.
            assert ok(browser.post("/auth/logins/approve", json=host.code))["state"] == "approved"
            assert ok(host.poll())["state"] == "approved"
        refused(browser.post("/auth/logins/deny", json=host.code), 409)
        refused(server.api.post("/auth/logins/approve", json=host.code), 404)
        made = [t["id"] for t in ok(browser.get("/tokens"))["items"] if t["name"] == "gpu-7"]
        ok(browser.delete("/auth/session"))
    me = ok(host.me())
    assert ([me["token_id"]], me["user"], me["is_admin"], list(me["rights"])) == (made, name, False, [project])

    ok(server.api.delete(f"/tokens/{me['token_id']}"))
    with server.http(token) as owner:
        ok(owner.post("/auth/logins/approve", json=host.code))
    refused(host.poll(), 410)
    refused(host.me(), 401)
    assert host.token not in server.output
    assert host.code["user_code"] not in server.output


def test_the_token_is_no_wider_and_lasts_no_longer_than_the_approvers(server, anonymous, project):
    with server.http(new_token(server.api, unique(), "read", "log", projects=[project], expires_in=600)) as narrow:
        [own] = ok(narrow.get("/tokens"))["items"]
        for asked, scopes in [
            ({}, ["log", "read"]),
            ({"scopes": ["read", "admin"], "projects": [project, "other"], "expires_in": 9999}, ["read"]),
        ]:
            host = Host(anonymous, **asked)
            ok(narrow.post("/auth/logins/approve", json=host.code))
            made = ok(narrow.get("/tokens"))["items"][-1]
            assert made["id"] == ok(host.me())["token_id"]
            assert (made["scopes"], made["projects"], made["expires"]) == (scopes, [project], own["expires"])
        for asked in ({"scopes": ["work"]}, {"projects": ["other"]}):
            host = Host(anonymous, **asked)
            refused(narrow.post("/auth/logins/approve", json=host.code), 403)
            assert ok(narrow.post("/auth/logins/deny", json=host.code))["state"] == "denied"
            refused(narrow.post("/auth/logins/approve", json=host.code), 409)
            assert ok(host.poll())["state"] == "denied"
            refused(host.me(), 401)


def test_wrong_codes_use_up_a_users_attempts_and_nobody_elses(server, anonymous):
    host = Host(anonymous)
    with server.http(new_token(server.api, unique(), "read")) as clumsy:
        for attempt in range(10):
            ok(clumsy.post("/auth/logins/query", json=host.code))
            action = ("query", "approve", "deny")[attempt % 3]
            refused(clumsy.post(f"/auth/logins/{action}", json={"user_code": "AAAA-AAAA"}), 404)
        refused(reply := clumsy.post("/auth/logins/approve", json=host.code), 429)
        assert int(reply.headers["retry-after"]) > 0
    assert ok(server.api.post("/auth/logins/query", json=host.code))["state"] == "pending"


@pytest.mark.exhaustive
def test_codes_are_stored_as_hashes_and_expire(tmp_path):
    with Server(tmp_path) as server, server.http(None) as anonymous:
        host = Host(anonymous)
        engine = create_engine(f"sqlite:///{next(server.data.glob('*.db'))}")
        with engine.begin() as db:
            [row] = db.execute(text("SELECT * FROM logins")).all()
            db.execute(text("UPDATE logins SET expires = 1"))
        assert not any(code in str(row) for code in (host.token, host.code["user_code"]))
        refused(server.api.post("/auth/logins/approve", json=host.code), 404)
        refused(host.poll(), 410, code="expired")
        Host(anonymous)
        with engine.begin() as db:
            assert db.scalar(text("SELECT count(*) FROM logins")) == 1
        engine.dispose()
