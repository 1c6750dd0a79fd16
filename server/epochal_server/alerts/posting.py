"""One signed request to a receiver. What it reports never holds the address, which is a secret."""

import base64
import hmac
import secrets
import socket
import ssl
import time
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import anyio
import orjson

from epochal.protocol import RELEASE
from epochal.protocol.proxies import proxy_for, retry_after
from epochal_server.alerts import addresses
from epochal_server.models import Delivery, Webhook

if TYPE_CHECKING:
    import httpx

TIMEOUT_SECONDS = 10
_SECRET_PREFIX = "whsec_"
certificates = cache(ssl.create_default_context)


class Outcome(NamedTuple):
    error: str | None = None
    retry_after: float = 0


class _ForName(ssl.SSLContext):
    """Checks the certificate of a host that is reached by number. In a proxy's tunnel, httpx ignores `sni_hostname`."""

    name: str

    def wrap_bio(self, incoming: ssl.MemoryBIO, outgoing: ssl.MemoryBIO, *_: Any, **__: Any) -> ssl.SSLObject:
        return certificates().wrap_bio(incoming, outgoing, server_hostname=self.name)


def new_secret() -> str:
    return _SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


def _headers(secret: str, delivery_id: str, body: bytes) -> dict[str, str]:
    timestamp = str(int(time.time()))
    key = base64.b64decode(secret.removeprefix(_SECRET_PREFIX))
    signature = hmac.digest(key, f"{delivery_id}.{timestamp}.".encode() + body, "sha256")
    return {
        "Content-Type": "application/json",
        "User-Agent": f"epochal/{RELEASE}",
        "Webhook-Id": delivery_id,
        "Webhook-Timestamp": timestamp,
        "Webhook-Signature": f"v1,{base64.b64encode(signature).decode()}",
    }


async def post(webhook: Webhook, delivery: Delivery, networks: str | None) -> Outcome:
    """Asynchronous, because only then can the whole exchange be bounded. The reply's body is never read."""
    import httpx  # A server with no webhooks need not load it.

    body = orjson.dumps(delivery.alert)
    headers = _headers(webhook.secret, delivery.id, body)
    try:
        url = httpx.URL(webhook.url)
        with anyio.fail_after(TIMEOUT_SECONDS):
            if not webhook.guarded:
                return await _request(url, None, body, headers)
            if not (numbers := await _permitted_numbers(url.raw_host.decode(), networks)):
                return Outcome(addresses.REFUSAL)
            for number in numbers[:-1]:
                with suppress(httpx.ConnectError, httpx.ConnectTimeout):
                    return await _request(url, number, body, headers, patience=TIMEOUT_SECONDS / 3)
            return await _request(url, numbers[-1], body, headers)
    except TimeoutError:
        return Outcome(f"The receiver did not answer within {TIMEOUT_SECONDS} s.")
    except httpx.ConnectError as error:
        what = "its certificate is not trusted" if "CERTIFICATE_VERIFY" in str(error) else "check its host and port"
        return Outcome(f"Cannot connect to the receiver: {what}.")
    except Exception as error:  # Whatever it is, its message may quote the address.
        return Outcome(f"The request to the receiver failed ({type(error).__name__}).")


async def _permitted_numbers(host: str, networks: str | None) -> list[str]:
    with suppress(OSError, UnicodeError):
        found = await anyio.getaddrinfo(host, None, type=socket.SOCK_STREAM)
        return [number for *_, (number, _port) in found if addresses.is_permitted(number, networks)]
    return []


async def _request(
    url: "httpx.URL", number: str | None, body: bytes, headers: dict[str, str], patience: float | None = None
) -> Outcome:
    """With a `number`, neither this process nor a proxy resolves the name again, which could give another answer."""
    import httpx

    proxy, verify = proxy_for(str(url)), certificates()
    if number:
        verify = _ForName(ssl.PROTOCOL_TLS_CLIENT)
        verify.name = url.raw_host.decode()
        url, headers = url.copy_with(host=number), headers | {"Host": url.netloc.decode()}
    timeout = httpx.Timeout(None, connect=patience)
    client = httpx.AsyncClient(verify=verify, proxy=proxy, trust_env=False, timeout=timeout)
    async with client, client.stream("POST", url, content=body, headers=headers, follow_redirects=False) as reply:
        return _judge(reply.status_code, retry_after(reply.headers.get("retry-after", "")))


def _judge(status: int, pause: float) -> Outcome:
    if 200 <= status < 300:
        return Outcome()
    advice = " Redirects are not followed: give the final address." if 300 <= status < 400 else ""
    return Outcome(f"The receiver answered {status}.{advice}", pause)
