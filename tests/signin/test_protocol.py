"""What single sign-on accepts from a provider and a browser, and what it refuses."""

import asyncio
import base64
import json
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl, urlsplit

import pytest
import trustme
from joserfc import jwt
from joserfc.jwk import OctKey
from pydantic import ValidationError
from sqlalchemy import select

from epochal.protocol.signin import BeginSignOn, FinishSignOn
from epochal_server.db import Database
from epochal_server.errors import Unauthorized, Unavailable
from epochal_server.models import Token
from epochal_server.settings import Settings
from epochal_server.signin import flows
from epochal_server.signin.provider import Provider as Client
from tests.support.ports import free_port
from tests.support.processes import Server
from tests.support.provider import OLD_PROVIDER, Provider, new_key, signed
from tests.support.rest import Run, ok, refused

pytestmark = OLD_PROVIDER


@pytest.fixture(autouse=True)
def pat(provider):
    provider.add("pat", email="pat@lab.example", email_verified=True)


def finish(browser, answer):
    return browser.post("/auth/sso/finish", json=answer)


def test_a_sign_in_uses_pkce_and_returns_to_its_page_with_a_session_that_ends(provider, server, browser):
    url = ok(browser.post("/auth/sso", json={"return_to": "/runs/r1?tab=a%2F%2Fb"}))["url"]
    asked = dict(parse_qsl(urlsplit(url).query))
    assert asked["redirect_uri"] == f"{server.url}/signin" and asked["code_challenge_method"] == "S256"
    reply = finish(browser, answer := provider.answer(url, "pat"))
    assert ok(reply)["url"] == f"{server.url}/runs/r1?tab=a%2F%2Fb"
    assert provider.verifiers[-1] == asked["code_challenge"]
    (cookie,) = [one for one in reply.headers.get_list("set-cookie") if "_session_" in one]
    assert all(word in cookie for word in ("HttpOnly", "SameSite=strict", "Max-Age=3600"))
    assert ok(browser.get("/auth/me"))["user"] == "pat"
    assert answer["code"] not in server.output
    db = Database(server.flag("--db") or f"sqlite:///{server.data}/epochal.db")
    with db.read() as session:
        lives = session.scalars(select(Token.expires - Token.created).where(Token.user == "pat")).all()
    db.engine.dispose()
    assert {round(life) for life in lives} == {3600}


def test_state_belongs_to_one_browser_and_a_code_works_once(provider, server, browser, browser_at):
    url = ok(browser.post("/auth/sso", json={}))["url"]
    answer, other, copy = provider.answer(url, "pat"), browser_at(server), browser_at(server)
    copy.cookies.update(browser.cookies)
    refused(finish(other, answer), 401, code="wrong_state")
    others = provider.begin(other, "pat")
    refused(finish(other, answer), 401, code="wrong_state")
    refused(finish(browser, answer | {"state": "é"}), 401, code="wrong_state")
    refused(finish(browser, answer | {"iss": "https://other.example"}), 401, code="wrong_issuer")
    denial = {"state": answer["state"], "error": "access_denied"}
    refused(finish(browser, denial), 401, "access_denied", code="provider_refused")
    assert "Call" not in finish(browser, denial | {"error": "Call 555 0100"}).text
    refused(browser.post("/auth/sso/finish", json=answer, headers={"Origin": "http://other.test"}), 403, field="Origin")

    ok(finish(browser, answer))
    refused(finish(browser, answer), 401, code="wrong_state")
    refused(finish(copy, answer), 401, code="bad_code")
    refused(finish(other, others | {"code": answer["code"]}), 401, code="bad_code")
    refused(finish(copy, provider.answer(url, "pat")), 401, code="wrong_state")  # A fresh code for the used state.
    # A code that was stolen before its use carries the nonce of the browser that asked for it.
    refused(finish(other, others | {"code": provider.begin(browser, "pat")["code"]}), 401, "nonce")
    for stranger in (other, copy):
        refused(stranger.get("/auth/me"), 401)


def test_a_sign_in_expires_and_its_cookie_cannot_be_edited():
    flow = flows.Flow(begun=1000)
    answer = FinishSignOn(state=flow.state, code="c")
    assert flows.resume(flow.cookie, answer, None, 1000 + flows.SECONDS) == (flow, "c")
    edited = [flow.model_copy(update=change).cookie for change in ({"begun": 9000}, {"return_to": "//x"})]
    for cookie, moment in [(flow.cookie, 1001 + flows.SECONDS), *((one, 1000) for one in (*edited, "", "é", "e30"))]:
        with pytest.raises(Unauthorized):
            flows.resume(cookie, answer, None, moment)


def _unsigned(claims):
    parts = [base64.urlsafe_b64encode(json.dumps(part).encode()).decode() for part in ({"alg": "none"}, claims)]
    return ".".join(part.rstrip("=") for part in parts) + "."


def test_only_a_fresh_id_token_that_the_provider_signed_for_this_sign_in_counts(provider, server, browser_at, forge):
    def changed(**changes):
        return lambda claims: signed({k: v for k, v in (claims | changes).items() if v is not None}, provider.key)

    key = provider.key
    as_secret = OctKey.import_key(json.dumps(key.as_dict(private=False)))
    faults = {
        "wrong issuer": changed(iss="https://other.example"),
        "no issuer": changed(iss=None),
        "foreign": changed(aud="another-client"),
        "also for us, but issued to another": changed(aud=["epochal", "another"], azp="another"),
        "expired": changed(exp=int(time.time()) - 600),
        "wrong nonce": changed(nonce="other"),
        "no nonce": changed(nonce=None),
        "no subject": changed(sub=""),
        "unsigned": _unsigned,
        "unknown key": lambda claims: signed(claims, new_key()),
        "wrong signature": lambda claims: jwt.encode({"alg": "ES256", "kid": key.kid}, claims, new_key()),
        "public key as a secret": lambda claims: jwt.encode({"alg": "HS256", "kid": key.kid}, claims, as_secret),
        "not a token": lambda claims: "a.b",
    }
    for name, fault in faults.items():
        forge(fault)
        reply = provider.sign_in(browser := browser_at(server), "pat")
        assert (reply.status_code, reply.json()["code"]) == (401, "bad_id_token"), (name, reply.text)
        refused(browser.get("/auth/me"), 401)

    forge(changed())
    ok(provider.sign_in(browser, "pat"))
    provider.key = new_key()
    forge(lambda claims: signed(claims, key))
    refused(provider.sign_in(browser, "pat"), 401, code="bad_id_token")  # Its key has been withdrawn.
    forge(changed(email=None, email_verified=None, sub="someone-else"))
    refused(provider.sign_in(browser, "pat"), 401, code="bad_id_token")  # The user info is Pat's.
    forge(changed())
    ok(provider.sign_in(browser, "pat"))


def test_a_return_address_on_another_site_is_refused(browser):
    for address in (
        *("https://other.test", "//other.test", "/\\other.test", "\\\\other.test", "/\t/other.test", "other.test", ""),
        *("/%2Fother.test", "/%5Cother.test", "/%252Fother.test", "/%09/other.test", "%2F%2Fother.test"),
        *(
            "@other.test",
            ".other.test",
            "javascript:1",
            "/.//other.test",
            "/%2e%2e/app",
            "/a\r\nb",
            "/\uff0fother.test",
        ),
    ):
        refused(browser.post("/auth/sso", json={"return_to": address}), 422, field="return_to")
    assert BeginSignOn(return_to="/projects/a%20b%2Fc?filter=a%5Cb&u=//x")


def test_settings_that_are_unsafe_or_incomplete_are_refused():
    for issuer in ("http://sso.example.org", "http://127.0.0.1.example.org", "http://localhost@example.org", "sso"):
        with pytest.raises(ValidationError, match="loopback"):
            Settings(data=".", oidc_issuer=issuer, oidc_client_id="c")
    for issuer in ("https://sso.example.org/realm/", "http://[::1]:9000", "http://127.0.0.1"):
        assert Settings(data=".", oidc_issuer=issuer, oidc_client_id="c").oidc_issuer == issuer
    for given, complaint in [
        ({"oidc_issuer": "https://sso.example.org"}, "EPOCHAL_OIDC_CLIENT_ID"),
        ({"oidc_domains": "example.org"}, "NAME=ROLE"),
        ({"oidc_groups": "ops=admin"}, "NAME=ROLE"),
    ]:
        with pytest.raises(ValidationError, match=complaint):
            Settings(data=".", **given)


def test_a_provider_that_is_wrong_down_or_mute_is_named_as_the_cause(provider, monkeypatch):
    def fails(words, issuer=provider.url, **more):
        client = Client(Settings(data=".", oidc_issuer=issuer, oidc_client_id="epochal", **more))
        with pytest.raises(Unavailable, match=words):
            asyncio.run(client.address(flows.Flow(begun=0), "http://127.0.0.1/signin"))

    fails("cannot be reached", f"http://127.0.0.1:{free_port()}")
    fails("status 404", f"{provider.url}/elsewhere")
    monkeypatch.setattr(provider, "discovery", {"issuer": "https://other.example"})
    fails("another issuer")
    provider.discovery = {"token_endpoint": "http://other.example/token"}
    fails("https address")
    provider.awake.clear()
    try:
        fails("in time", oidc_timeout_seconds=0.05)
    finally:
        provider.awake.set()


def test_an_https_provider_counts_only_with_a_trusted_certificate(tmp_path, monkeypatch):
    async def sign_in():
        client = Client(Settings(data=".", oidc_issuer=provider.url, oidc_client_id="epochal", oidc_client_secret="s"))
        flow, back = flows.Flow(begun=0), "https://epochal.test/signin"
        return await client.identify(flow, back, provider.answer(await client.address(flow, back), "tam")["code"])

    with Provider(authority := trustme.CA()) as provider:
        with pytest.raises(Unavailable, match="certificate that is not trusted"):
            asyncio.run(sign_in())
        authority.cert_pem.write_to_path(tmp_path / "authority.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
        assert asyncio.run(sign_in())[:2] == (provider.url, "tam")


def test_a_mute_provider_holds_up_nothing_else(provider, server, browser, browser_at):
    ok(provider.sign_in(browser, "pat"))
    waiting = browser_at(server)
    answer = provider.begin(waiting, "pat")
    provider.awake.clear()
    with ThreadPoolExecutor(48) as pool:  # More than the server has threads.
        try:
            replies = [pool.submit(finish, waiting, answer) for _ in range(48)]
            assert all(provider.asked.acquire(timeout=60) for _ in range(32))
            assert Run.start(server.api, "p").send([(1, 1, {"loss": 1.0})])
            assert ok(browser.get("/auth/me"))["user"] == "pat"
            assert not any(reply.done() for reply in replies)
        finally:
            provider.awake.set()
    assert [reply.result().status_code for reply in replies].count(200) == 1


@pytest.mark.exhaustive
def test_a_server_starts_while_its_provider_is_down(tmp_path, provider, browser_at):
    with Server(tmp_path, **provider.env | {"EPOCHAL_OIDC_ISSUER": f"http://127.0.0.1:{free_port()}"}) as server:
        browser = browser_at(server)
        refused(browser.post("/auth/sso", json={}), 503, code="provider_unavailable")
        ok(browser.post("/auth/session", json={"token": server.token}))


@pytest.mark.exhaustive
def test_several_servers_share_a_sign_in_and_the_limit_on_failures(tmp_path, postgres, provider, browser_at):
    flags = ["--db", postgres.new_database(), "--store", tmp_path / "blobs", "--root-path", "/ml"]
    env = provider.env | {
        "EPOCHAL_OIDC_DOMAINS": "lab.example=none",
        "EPOCHAL_PUBLIC_URL": "https://epochal.test/ml",
        "EPOCHAL_SECRET_KEY": base64.urlsafe_b64encode(bytes(range(32))).decode(),
    }
    with Server(tmp_path / "1", *flags, **env) as one, Server(tmp_path / "2", *flags, **env) as two:
        first, second = browser_at(one), browser_at(two)
        begun = first.post("/auth/sso", json={"return_to": "/queue"})
        cookie = {"Cookie": begun.headers["set-cookie"].partition(";")[0].replace(one.port, two.port, 1)}
        reply = second.post("/auth/sso/finish", json=provider.answer(ok(begun)["url"], "pat"), headers=cookie)
        assert ok(reply)["url"] == "https://epochal.test/ml/queue"
        refused(finish(first, provider.answer(ok(begun)["url"], "pat")), 401, code="wrong_state")
        with ThreadPoolExecutor(8) as pool:
            replies = pool.map(lambda to: to.post("/auth/session", json={"token": "wrong"}), [first, second] * 15)
            assert sorted(reply.status_code for reply in replies) == [401] * 19 + [429] * 11
