"""A real OpenID Connect provider on loopback, which can be told to misbehave."""

import base64
import hashlib
import json
import ssl
import threading
from urllib.parse import parse_qsl, urlsplit

import httpx
import oidc_provider_mock
import pytest
from authlib.integrations.flask_oauth2.requests import FlaskOAuth2Request
from flask import request
from joserfc import jwt
from joserfc.jwk import ECKey, KeySet, import_key
from oidc_provider_mock._app import OpenIDCode
from werkzeug.serving import WSGIRequestHandler, make_server

from tests.support.rest import ok

# The provider is written for an older Authlib. These give it what 1.10 has moved.
FlaskOAuth2Request.redirect_uri = property(lambda self: self.payload.redirect_uri)
FlaskOAuth2Request.data = property(lambda self: self.payload.data)
OpenIDCode.get_client_claims = lambda self, client: {"iss": request.host_url.rstrip("/"), "aud": [client.id]}
OpenIDCode.get_client_algorithm = lambda self, client: "RS256"
OpenIDCode.resolve_client_private_key = lambda self, client: import_key(self.get_jwt_config(None)["key"])

OLD_PROVIDER = pytest.mark.filterwarnings("ignore::authlib.deprecate.AuthlibDeprecationWarning")
"""Its thread would raise them."""


class _Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


def new_key():
    return ECKey.generate_key("P-256", auto_kid=True)


def signed(claims, key):
    return jwt.encode({"alg": "ES256", "kid": key.kid}, claims, key)


class Provider:
    """With `forge`, a function from an ID token's claims to the token to send, it publishes `key` as its only one.

    Its host is `localhost`, which to a browser is another site than the servers' 127.0.0.1. With `authority`, one of
    trustme's, it speaks TLS.
    """

    def __init__(self, authority=None):
        self.key, self.forge, self.discovery, self.verifiers = new_key(), None, {}, []
        self.awake, self.asked = threading.Event(), threading.Semaphore(0)
        self.awake.set()
        app = oidc_provider_mock.app(require_nonce=True)
        app.after_request(self._tamper)
        tls = authority and ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if tls:
            authority.issue_cert("localhost").configure_cert(tls)
        self._server = make_server("127.0.0.1", 0, app, threaded=True, request_handler=_Quiet, ssl_context=tls)
        self.url = f"{'https' if tls else 'http'}://localhost:{self._server.server_port}"
        self.env = {
            "EPOCHAL_OIDC_ISSUER": self.url,
            "EPOCHAL_OIDC_CLIENT_ID": "epochal",
            "EPOCHAL_OIDC_CLIENT_SECRET": "the-clients-secret",
        }
        self.http = httpx.Client(verify=False)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.awake.set()
        self.http.close()
        self._server.shutdown()
        self._server.server_close()

    def _tamper(self, response):
        if not self.awake.is_set():
            self.asked.release()
            self.awake.wait()
        body = response.get_json(silent=True)
        if body and "issuer" in body:
            body |= {"id_token_signing_alg_values_supported": ["RS256", "ES256", "HS256", "none"]} | self.discovery
        elif body and "keys" in body and self.forge:
            body = KeySet([self.key]).as_dict(private=False)
        elif body and "id_token" in body:
            digest = hashlib.sha256(request.form["code_verifier"].encode()).digest()
            self.verifiers.append(base64.urlsafe_b64encode(digest).decode().rstrip("="))
            if self.forge:
                body["id_token"] = self.forge(
                    json.loads(base64.urlsafe_b64decode(body["id_token"].split(".")[1] + "=="))
                )
        if body:
            response.set_data(json.dumps(body))
        return response

    def add(self, subject, **claims):
        self.http.put(f"{self.url}/users/{subject}", json=claims).raise_for_status()

    def answer(self, url, subject):
        """Signs in at the provider, and gives the parameters that it sends the browser back with."""
        reply = self.http.post(url, data={"sub": subject})
        return dict(parse_qsl(urlsplit(reply.headers["location"]).query))

    def begin(self, browser, subject, **body):
        return self.answer(ok(browser.post("/auth/sso", json=body))["url"], subject)

    def sign_in(self, browser, subject, **body):
        return browser.post("/auth/sso/finish", json=self.begin(browser, subject, **body))
