"""Who may join, and as whom."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from epochal_server.api.callers import FAILURES
from epochal_server.signin.admission import read_person
from tests.support.processes import Server
from tests.support.provider import OLD_PROVIDER
from tests.support.rest import Run, new_token, ok, refused, unique

pytestmark = OLD_PROVIDER


def invite(api, name, **body):
    return ok(api.post("/invitations", json={"name": name, **body}))["url"].partition("#invitation=")[2]


@pytest.fixture
def enter(provider, server, browser_at):
    """Signs a subject in, in a new browser, and gives who that is then, or the refusal."""

    def enter(subject, invitation=None, **claims):
        provider.add(subject, **claims)
        reply = provider.sign_in(browser := browser_at(server), subject, invitation=invitation)
        return ok(browser.get("/auth/me")) | {"browser": browser} if reply.is_success else reply

    return enter


def verified(email):
    return {"email": email, "email_verified": True}


def test_the_provider_alone_admits_nobody_and_an_invited_email_must_be_verified(server, enter, project):
    refused(enter("s1", **verified("bo@else.example")), 403, "user invite NAME --email bo@else.example")
    invite(server.api, "bo", email="Bo@else.example", projects={project: "viewer"})
    refused(server.api.post("/invitations", json={"name": "bo2", "email": "bo@else.example"}), 409, field="email")
    for claims in ({}, {"email_verified": False}, {"email_verified": "false"}):
        refused(enter("s2", email="bo@else.example", preferred_username="bo", **claims), 403, code="not_admitted")
    bo = enter("s1", **verified("BO@else.example"))
    assert (bo["user"], bo["rights"], bo["is_admin"]) == ("bo", {project: ["read"]}, False)

    refused(enter("s2", **verified("bo@else.example")), 403, code="not_admitted")
    invite(server.api, "boss", email="boss@else.example", admin=True)
    assert enter("s1", preferred_username="admin", **verified("boss@else.example"))["user"] == "bo"
    assert enter("s3", **verified("boss@else.example"))["is_admin"]

    ok(server.api.post("/users/bo/disable", json={}))
    refused(enter("s1", invite(server.api, "bo3")), 403, code="disabled")


def test_an_email_and_its_verification_come_from_one_source():
    claims, userinfo = {"sub": "s", "email": "boss@example.org"}, verified("own@example.org")
    assert read_person("i", claims, userinfo, "groups").email == "own@example.org"
    assert read_person("i", claims, {"email_verified": True}, "groups").email is None
    assert read_person("i", {"sub": "s", **verified("\u212aim@example.org")}, {}, "groups").email is None


def test_a_link_gives_an_existing_name_its_person_once(server, enter, browser, project):
    with server.http(new_token(server.api, "cy", "read", "log", projects=[project])) as old:
        run = Run.start(old, project)
        code = invite(server.api, "cy", projects={project: "viewer"})
        refused(browser.post("/auth/invitation/accept", json={"code": code}), 409, code="use_provider")
        assert enter("c0", **verified("colleague@lab.example"))["user"] == "colleague"
        refused(enter("c0", code, **verified("colleague@lab.example")), 409, code="other_account")
        first = enter("c1", code)
        assert first["user"] == "cy" and list(first["rights"]) == [project]
        ok(first["browser"].patch(run.path, json={"name": "mine"}))
        ok(old.get(run.path))
        refused(enter("c2", code), 401, code="bad_invitation")

        # Cy's account at the provider is made anew, and has joined by its domain before the admin hears of it.
        assert enter("c2", **verified("cy@lab.example"))["user"] == "cy-2"
        code = invite(server.api, "cy", email="cy@lab.example")
        assert enter("c2", code, **verified("cy@lab.example"))["user"] == "cy"
        refused(first["browser"].get("/auth/me"), 401)
        refused(enter("c1"), 403, code="not_admitted")


def test_whoever_had_a_name_gains_nothing_when_another_is_invited_to_it(server, enter, project):
    first = enter("e1", preferred_username="alex", groups=["staff"])
    ok(server.api.patch("/users/alex", json={"is_admin": True}))
    way_back = invite(first["browser"], "spare", admin=True)
    job = ok(first["browser"].post("/jobs", json={"project": project, "command": ["true"], "queue": "unserved"}))
    ok(first["browser"].put("/secrets/HF_TOKEN", json={"value": "the first one's"}))
    hook = ok(first["browser"].post("/webhooks", json={"url": server.url + "/healthz", "mine": True}))
    ok(server.api.patch("/users/alex", json={"is_admin": False}))
    with server.http(ok(first["browser"].post("/tokens", json={"scopes": ["admin"]}))["token"]) as kept:
        assert ok(kept.get("/auth/me"))["user"] == "alex"
        assert "no public address" in ok(kept.post(f"/webhooks/{hook['id']}/test"))["error"]
        code = invite(server.api, "alex", admin=True)
        refused(enter("e2", code), 409, code="other_account")
        ok(server.api.post(f"/runs/{job['id']}/cancel"))
        second = enter("e2", code)
        assert second["is_admin"] and ok(second["browser"].get("/secrets"))["items"] == []
        assert hook["id"] not in second["browser"].get("/webhooks").text
        refused(kept.get("/auth/me"), 401)
    refused(first["browser"].post("/auth/invitation", json={"code": way_back}), 401)
    assert enter("e1", preferred_username="alex", groups=["staff"])["user"] == "alex-2"


def test_a_link_that_only_this_machine_can_open_says_so(server):
    for host in ("127.0.0.1:8642", "localhost", "[::1]:1", "0.0.0.0:8642", "hub:8642", "10.0.0.7"):
        made = ok(server.api.post("/invitations", json={"name": "far"}, headers={"Host": host}))
        assert made["url"].startswith(f"http://{host}/join#")
        assert (f"cannot open http://{host}." in (made["warning"] or "")) == (host not in ("hub:8642", "10.0.0.7"))


def test_domains_and_groups_admit_with_their_role_and_never_to_a_name_that_exists(server, enter):
    for claims in (verified("x@sub.lab.example"), verified("x@notlab.example"), {"email": "x@lab.example"}):
        refused(enter("d0", groups=["other"], **claims), 403, code="not_admitted")
    new_token(server.api, "Di", "read")
    names = [enter(unique(), preferred_username=name, groups=["staff"]) for name in ("admin", "worker", "di", "李")]
    assert [(one["user"], one["everywhere"], one["is_admin"]) for one in names] == [
        (name, [], False) for name in ("admin-2", "worker-2", "di-2", "user")
    ]
    assert enter("d1", **verified("dot@lab.example"))["everywhere"] == ["read"]
    assert enter("d1", **verified("dot@elsewhere.example"))["user"] == "dot"
    assert "submit" in enter("d2", preferred_username="eli", groups=["staff", "ml"])["everywhere"]
    refused(enter("d2", groups=[]), 403, "no longer in a group")
    assert enter("d2", invite(server.api, "eli"), groups=[])["user"] == enter("d2")["user"] == "eli"


def test_only_a_trusted_proxy_says_who_failed(server, browser, browser_at):
    for number in range(FAILURES.most + 1):
        forged = {"X-Forwarded-For": f"192.0.2.{number}, 2001:db8:ffff::{number + 1}"}
        reply = browser.post("/auth/invitation", json={"code": "wrong"}, headers=forged)
    refused(reply, 429)
    refused(browser_at(server).post("/auth/invitation", json={"code": "wrong"}), 401)
    ok(server.api.post("/invitations", json={"name": "seen"}, headers={"X-Forwarded-For": "192.0.2.9"}))
    assert ok(server.api.get("/audit"))["items"][0]["address"] == "192.0.2.9"


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """It has no provider."""
    with Server(tmp_path_factory.mktemp("plain"), "--public-url", "https://epochal.test") as server:
        yield server
    assert "Traceback" not in server.output, server.output


def accept(browser, code):
    return browser.post("/auth/invitation/accept", json={"code": code})


def test_with_no_provider_a_link_signs_in_once_and_failures_lock_nobody_out(plain, browser_at, project):
    api, browser = plain.api, browser_at(plain)
    assert ok(browser.get("/auth/methods")) == {"provider": None}
    refused(browser.post("/auth/sso", json={}), 409, code="no_provider")
    replaced, code = (invite(api, "gil", projects={project: "member"}) for _ in range(2))
    for _ in range(2):
        assert ok(browser.post("/auth/invitation", json={"code": code}))["name"] == "gil"
    browsers = [browser_at(plain) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        (gil,) = [
            one for one, reply in zip(browsers, pool.map(accept, browsers, [code] * 4), strict=True) if reply.is_success
        ]
    assert list(ok(gil.get("/auth/me"))["rights"]) == [project]
    refused(gil.post("/invitations", json={"name": "admin"}), 403)

    # The ways back in are a link from a command line that is logged in, and another invitation.
    with plain.http(ok(gil.post("/tokens", json={"scopes": ["read"]}))["token"]) as cli:
        link = ok(cli.post("/auth/links"))["url"].partition("#token=")[2]
    assert ok(browser.post("/auth/session", json={"token": link}))["user"] == "gil"
    again = invite(api, "gil")

    expired, withdrawn, of_disabled = invite(api, "h1", expires_in=1e-9), invite(api, "h2"), invite(api, "h3")
    (listed,) = [one for one in ok(api.get("/invitations"))["items"] if one["name"] == "h2"]
    ok(api.delete(f"/invitations/{listed['id']}"))
    with plain.http(new_token(api, "deputy", "admin")) as deputy:
        by_demoted = invite(deputy, "h4", admin=True)
    ok(api.patch("/users/deputy", json={"is_admin": False}))
    ok(api.post("/users/h3/disable", json={}))
    ok(api.post("/users/h3/enable"))
    for void in (replaced, code, expired, withdrawn, of_disabled, by_demoted):
        refused(accept(browser, void), 401, code="bad_invitation")

    for _ in range(FAILURES.most):
        accept(browser_at(plain), "wrong")  # Each claims another address.
    reply = browser_at(plain).post("/auth/session", json={"token": "wrong"})
    assert reply.status_code == 429 and 0 < int(reply.headers["retry-after"]) <= FAILURES.seconds
    assert ok(accept(browser, again))["url"] == f"{plain.url}/"  # Its cookie is not for the public address.
    assert list(ok(browser.get("/auth/me"))["rights"]) == [project]
    logged = plain.output + api.get("/audit").text
    assert code not in logged and "2001:db8" not in logged and "sign_in" in logged
