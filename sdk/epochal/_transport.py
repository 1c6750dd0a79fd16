"""HTTP to the server: tokens, proxies, certificates, timeouts, retries, and errors as exceptions."""

import logging
import os
import re
import ssl
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from traceback import walk_stack
from typing import Any
from urllib.parse import quote

import certifi
from pydantic import BaseModel
from socksio import SOCKSError

from epochal import _home
from epochal._errors import ApiError, AuthError, ConflictError, NotFoundError, UnreachableError, UsageError
from epochal._httpx import httpx
from epochal._retrying import retrying
from epochal.protocol import API_PREFIX, CLOCK_HEADER, PROTOCOL, PROTOCOL_HEADER, RELEASE, limits
from epochal.protocol.proxies import proxy_for, retry_after

REFUSALS = {401: AuthError, 403: AuthError, 404: NotFoundError, 409: ConflictError}
_STORE_FAILED = 507
PROXY_LIMIT = "proxy_limit"
_LONGEST_PAUSE_SECONDS = 60


def _is_not_ours(record: logging.LogRecord) -> bool:
    return not any(frame.f_globals is globals() for frame, _ in walk_stack(None))


# httpx logs each request. In a script that logs at INFO, sending console output would print more console output.
logging.getLogger("httpx").addFilter(_is_not_ours)


def route(*segments: object) -> str:
    """A path whose segments stay single segments, whatever they contain."""
    quoted = (quote(str(segment), safe="@:") for segment in segments)
    return "/" + "/".join(part.replace(".", "%2E") if part in (".", "..") else part for part in quoted)


def needs_an_admin(error: Exception | None) -> bool:
    """Whether data cannot be stored until someone frees the store, or changes a proxy."""
    return isinstance(error, ApiError) and (error.status == _STORE_FAILED or error.code == PROXY_LIMIT)


class Transport:
    """Safe to share between threads. Requests are retried for `patience` seconds, so each must be safe to repeat."""

    def __init__(self, url: str | None = None, token: str | None = None, patience: float = 0) -> None:
        self.url = _home.resolve_url(url)
        self.token = _home.resolve_token(self.url, token)
        self.patience = patience
        headers = {PROTOCOL_HEADER: str(PROTOCOL), "User-Agent": f"epochal/{RELEASE}"}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        self._http = http_client(self.url + API_PREFIX, headers=headers)
        self.closing = ExitStack()
        """What is closed with it."""
        self.closing.callback(self._http.close)
        self.close = weakref.finalize(self, self.closing.close)
        self.close.atexit = False

    def call(
        self,
        method: str,
        path: str,
        body: BaseModel | None = None,
        *,
        params: Mapping[str, Any] | None = None,
        content: bytes | Iterable[bytes | memoryview] | None = None,
        size: int | None = None,
        key: str | None = None,
        patience: float | None = None,
        timeout: float = 60,
    ) -> Any:
        """The reply's JSON, or None if it has no body. With its `size`, content in pieces is sent unframed."""
        headers = {"Idempotency-Key": key} if key else {}
        if size is not None:
            headers["Content-Length"] = str(size)
        if body is not None:
            content = body.model_dump_json(exclude_unset=True, by_alias=True).encode()
        if content is not None:
            headers["Content-Type"] = "application/octet-stream" if body is None else "application/json"

        def once() -> Any:
            headers[CLOCK_HEADER] = f"{time.time():.3f}"
            with self.stream(method, path, params=params, content=content, headers=headers, timeout=timeout) as reply:
                reply.read()
            try:
                return None if reply.status_code == 204 else reply.json()
            except ValueError:
                raise UnreachableError(f"What answers at {self.url} is not an Epochal server.") from None

        return retrying(once, self.patience if patience is None else patience)

    def pages(self, path: str, params: Mapping[str, Any] | None = None) -> Iterator[Any]:
        cursor = None
        while True:
            page = self.call("GET", path, params={**(params or {}), "cursor": cursor})
            yield page
            if (cursor := page["next_cursor"]) is None:
                return

    def items(self, path: str, params: Mapping[str, Any] | None = None) -> Iterator[Any]:
        return (item for page in self.pages(path, params) for item in page["items"])

    @contextmanager
    def stream(
        self, method: str, path: str, *, params: Mapping[str, Any] | None = None, timeout: float = 60, **options: Any
    ) -> Iterator[httpx.Response]:
        """One try, whose successful reply is read in the block."""
        given = {name: value for name, value in (params or {}).items() if value is not None}
        timeouts = httpx.Timeout(timeout, connect=min(timeout, 5))
        try:
            with self._http.stream(method, path, params=given or None, timeout=timeouts, **options) as reply:
                if not reply.is_success:
                    reply.read()
                    raise self._error(reply)
                yield reply
        except (httpx.RequestError, SOCKSError) as error:
            cause = (str(error) or type(error).__name__).rstrip(".")
            if re.search("unable to get local issuer|self.signed", cause):
                cause += ". Add its certificate's authority to the system's, or name that file in SSL_CERT_FILE"
            proxy = proxy_for(self.url)
            way = f" through the proxy {httpx.URL(proxy).netloc.decode()} (NO_PROXY can leave it out)" if proxy else ""
            raise UnreachableError(f"Cannot reach the server at {self.url}{way}: {cause}.") from None

    def _error(self, reply: httpx.Response) -> Exception:
        status = reply.status_code
        try:
            problem = reply.json() if "application/problem+json" in reply.headers.get("content-type", "") else {}
            detail, code, field = str(problem["detail"]), str(problem["code"]), problem.get("field")
        except (ValueError, KeyError, TypeError):
            return self._error_of_proxy(reply)
        if status == 401 and not self.token:
            detail = f"There is no token for {self.url}. Set EPOCHAL_TOKEN, or run `epochal login {self.url}`."
        if status in (408, 429) or (status >= 500 and status != _STORE_FAILED):
            return _outage(detail, reply)
        return REFUSALS.get(status, ApiError)(detail, status, code, field)

    def _error_of_proxy(self, reply: httpx.Response) -> Exception:
        """What anything else answers says nothing about a run: some proxies answer 404 while the server restarts."""
        if reply.status_code == 413:
            return ApiError(
                f"A proxy before {self.url} refuses requests of this size (413). Raise its limit to"
                f" {limits.BODY_BYTES // limits.MIB} MiB; in nginx, that is client_max_body_size.",
                413,
                PROXY_LIMIT,
            )
        answer = f"{self.url} answered {reply.status_code} {reply.reason_phrase}"
        target = reply.headers.get("location", "").partition("?")[0].partition(API_PREFIX)[0]
        where = f", and points to {target[:200]}" if target else ""
        return _outage(f"{answer}{where}. Check the address, and any proxy before it.", reply)


def send_quietly(http: httpx.Client, request: httpx.Request) -> httpx.Response:
    """httpx logs no request that is sent from this module, and so no signed address. Close the reply."""
    return http.send(request, stream=True)


def large_pieces(reply: httpx.Response) -> Iterator[bytes]:
    """Its body. httpcore asks a socket for 64 KiB at a time, and its work for each costs more than the bytes do."""
    stream = reply.extensions.get("network_stream")
    if stream is not None and "read" not in vars(stream):
        read, own = type(stream).read, weakref.proxy(stream)
        stream.read = lambda _size, timeout=None: read(own, 512 * limits.KIB, timeout)
    return reply.iter_bytes()


def _outage(message: str, reply: httpx.Response) -> UnreachableError:
    error = UnreachableError(message)
    error.retry_after = min(retry_after(reply.headers.get("retry-after", "")), _LONGEST_PAUSE_SECONDS)
    return error


def http_client(url: str, context: ssl.SSLContext | None = None, **options: Any) -> httpx.Client:
    try:
        address = httpx.URL(url)
        proxy = proxy_for(str(address))
    except httpx.InvalidURL as error:
        raise UsageError(f"The server's address is not valid: {error}.") from None
    except ValueError as error:
        raise UsageError(str(error)) from None
    # Loading certificates takes longer than a request.
    verify = context or (authorities() if address.scheme == "https" else False)
    way = httpx.Proxy(proxy, ssl_context=authorities() if proxy.startswith("https") else None) if proxy else None
    return httpx.Client(base_url=address, verify=verify, proxy=way, trust_env=False, **options)


def authorities() -> ssl.SSLContext:
    """Trust the system's authorities and Mozilla's, or else those in `SSL_CERT_FILE`."""
    file = os.environ.get("SSL_CERT_FILE") or None
    try:
        context = ssl.create_default_context(cafile=file)
    except OSError as error:
        raise UsageError(
            f"SSL_CERT_FILE names {file}, which is no file of certificates ({error.strerror}). Correct it, or unset it"
            " to trust the system's authorities."
        ) from None
    if file is None:
        context.load_verify_locations(certifi.where())  # Some Pythons do not find the system's.
    return context
