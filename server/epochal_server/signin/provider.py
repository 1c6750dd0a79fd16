"""The OpenID Connect provider. Only this module imports Authlib, and nothing here blocks or takes a thread."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client.errors import InvalidIDTokenError, InvalidUserInfoError, MismatchingIssuerError
from authlib.integrations.starlette_client import OAuth
from joserfc.errors import JoseError

from epochal_server.errors import Unauthorized, Unavailable
from epochal_server.settings import Settings, is_private_channel
from epochal_server.signin.admission import Person, read_person
from epochal_server.signin.flows import Flow, keyword

_DISCOVERY_SECONDS = 60
_AT_ONCE = 32
_ENDPOINTS = ("authorization_endpoint", "token_endpoint", "jwks_uri")

log = logging.getLogger(__name__)


class Provider:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._issuer = settings.oidc_issuer or ""
        self._certificates = httpx2.create_ssl_context()  # Loading them for each request would pause the event loop.
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._client: Any = None
        self._discovered = 0.0

    async def address(self, flow: Flow, redirect_uri: str) -> str:
        """Where to send the browser."""
        async with self._asking() as client:
            made = await client.create_authorization_url(
                redirect_uri, state=flow.state, nonce=flow.nonce, code_verifier=flow.verifier
            )
            return str(made["url"])

    async def identify(self, flow: Flow, redirect_uri: str, code: str) -> Person:
        """Trade the code for who has signed in. The provider's tokens are then dropped."""
        async with self._asking() as client:
            token = await client.fetch_access_token(redirect_uri, code=code, code_verifier=flow.verifier)
            await client.fetch_jwk_set(force=True)  # Authlib would go on trusting a key that has been withdrawn.
            claims = await client.parse_id_token(token, nonce=flow.nonce)
            if claims is None:
                raise Unauthorized("The provider sent no ID token. Tell an admin.", code="bad_id_token")
            wanted = {"email", "email_verified"}
            if self._settings.oidc_groups:
                wanted.add(self._settings.oidc_groups_claim)
            more: Mapping[str, Any] = {}
            if not wanted <= claims.keys() and client.server_metadata.get("userinfo_endpoint"):
                token["userinfo"] = claims  # Authlib then checks that both tell of one subject.
                more = await client.userinfo(token=token)
            return read_person(self._issuer, claims, more, self._settings.oidc_groups_claim)

    async def _discover(self) -> Any:
        if self._client and time.monotonic() - self._discovered < _DISCOVERY_SECONDS:
            return self._client
        secret = self._settings.oidc_client_secret
        client: Any = OAuth().register(
            "provider",
            issuer=self._issuer,
            server_metadata_url=f"{self._issuer.rstrip('/')}/.well-known/openid-configuration",
            client_id=self._settings.oidc_client_id,
            client_secret=secret and secret.get_secret_value(),
            client_kwargs={
                "scope": self._settings.oidc_scopes,
                "code_challenge_method": "S256",
                "verify": self._certificates,
                "timeout": None,
            },
        )
        found = await client.load_server_metadata()
        for name in (*_ENDPOINTS, *(["userinfo_endpoint"] if found.get("userinfo_endpoint") else [])):
            if not is_private_channel(str(found.get(name))):
                raise _unusable(f"has no https address as its {name}")
        methods = found.get("token_endpoint_auth_methods_supported") or ()
        if secret and "client_secret_post" in methods and "client_secret_basic" not in methods:
            client.client_kwargs["token_endpoint_auth_method"] = "client_secret_post"
        self._client, self._discovered = client, time.monotonic()
        return client

    @asynccontextmanager
    async def _asking(self) -> AsyncIterator[Any]:
        """One deadline covers it all. A library's message is never passed on whole, since it may quote a token."""
        try:
            async with asyncio.timeout(self._settings.oidc_timeout_seconds), self._turns:
                yield await self._discover()
        except MismatchingIssuerError:
            raise _unusable("calls itself by another issuer than EPOCHAL_OIDC_ISSUER; mind a final slash") from None
        except (InvalidIDTokenError, InvalidUserInfoError, JoseError) as error:
            claim = getattr(error.__cause__, "claim", None)
            fault = keyword(error.error) + (f": {keyword(claim)}" if claim else "")
            raise Unauthorized(f"The provider's ID token is not valid ({fault}).", code="bad_id_token") from None
        except AuthlibBaseError as error:
            if error.error in ("invalid_client", "unauthorized_client"):
                raise _unusable("refuses EPOCHAL_OIDC_CLIENT_ID or EPOCHAL_OIDC_CLIENT_SECRET") from None
            message = f"The provider refused the code ({keyword(error.error)}). Sign in again."
            raise Unauthorized(message, code="bad_code") from None
        except httpx2.HTTPStatusError as error:
            raise _unusable(f"answered with status {error.response.status_code}") from None
        except TimeoutError:
            raise _unusable("did not answer in time") from None
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            fault = "has a certificate that is not trusted" if "CERTIFICATE" in str(error) else "cannot be reached"
            raise _unusable(fault) from None
        except (ValueError, TypeError, KeyError, AttributeError):
            raise _unusable("sent an answer that is not OpenID Connect") from None


def _unusable(fault: str) -> Unavailable:
    log.warning("The sign-on provider %s.", fault)
    message = f"The sign-on provider {fault}. Try again, or tell an admin. Tokens and open sessions still work."
    return Unavailable(message, code="provider_unavailable")
