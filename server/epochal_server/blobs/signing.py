"""Signs single requests to S3 for clients, and checks that the store holds them to what was signed.

A signed address is a secret, so none is logged or put in an error.
"""

import base64
import hashlib
import logging
import secrets
import ssl
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import cached_property
from urllib.parse import quote

import httpx
from botocore.auth import S3SigV4QueryAuth
from botocore.awsrequest import AWSRequest

from epochal.protocol.files import Link
from epochal.protocol.proxies import proxy_for
from epochal_server.blobs.aws import Account
from epochal_server.errors import Unavailable

log = logging.getLogger(__name__)
_CHECKSUM = "x-amz-checksum-sha256"
_TIMEOUTS = httpx.Timeout(5).as_dict()
_RETRY_SECONDS = 10
_VERDICT_SECONDS = 3600
# Unlike Amazon, MinIO obeys headers that were not signed. They can turn the checksum off, or make the upload a copy of
# any object. So where the store allows it, a link can overwrite nothing, and has a directive that no copy accepts.
_GUARDS = {"if-none-match": "*", "x-amz-metadata-directive": "NONE"}


def _encoded(sha256: str) -> str:
    return base64.b64encode(bytes.fromhex(sha256)).decode()


def _demands(sha256: str, size: int) -> dict[str, str]:
    return {_CHECKSUM: _encoded(sha256), "content-length": str(size)}


class S3Signer:
    """`place` is the bucket and the prefix, as `BUCKET/PREFIX`."""

    def __init__(
        self, account: Account, place: str, root: str, public_root: str, seconds: int, delete: Callable[[str], None]
    ) -> None:
        self._account, self._root, self._public_root, self._delete = account, root, public_root, delete
        self._place, self._guards = place, _GUARDS
        self.seconds = seconds
        self._lock = threading.Lock()
        self._enforces: bool | None = None
        self._until = 0.0
        self._threads = ThreadPoolExecutor(16, "confirm")

    def probe(self) -> str:
        return self.for_download("probe/absent").url

    def for_download(self, key: str) -> Link:
        return self._sign("GET", self._public_root, key, {})

    def for_upload(self, key: str, sha256: str, size: int) -> Link:
        return self._sign("PUT", self._public_root, key, _demands(sha256, size) | self._guards)

    def holds(self, objects: Sequence[tuple[str, str, int]]) -> list[bool]:
        try:
            return list(self._threads.map(lambda wanted: self._holds(*wanted), objects))
        except Unavailable:
            return [False] * len(objects)

    def enforces_checksums(self) -> bool:
        with self._lock:
            if time.monotonic() >= self._until:
                try:
                    guards = next(filter(self._withstands_cheats, (_GUARDS, {})), None)
                except Unavailable:
                    self._enforces, self._until = None, time.monotonic() + _RETRY_SECONDS
                    return False
                if guards is not None:
                    self._guards = guards
                elif self._enforces is not False:
                    log.warning("The store does not enforce signed checksums, so uploads go through the server.")
                self._enforces, self._until = guards is not None, time.monotonic() + _VERDICT_SECONDS
            return bool(self._enforces)

    def _withstands_cheats(self, guards: dict[str, str]) -> bool:
        right, wrong = b"right", b"wrong"
        sha256, other = (hashlib.sha256(data).hexdigest() for data in (right, wrong))
        link, source = (
            self._sign("PUT", self._root, f"probe/{secrets.token_hex(8)}", _demands(digest, len(right)) | guards)
            for digest in (sha256, other)
        )

        def is_refused(headers: dict[str, str]) -> bool:
            return self._ask("PUT", link.url, headers, wrong).is_client_error

        copy = {"x-amz-copy-source": quote(f"/{self._place}/{source.key}")}
        cheats = [link.headers, link.headers | {_CHECKSUM: _encoded(other)}, link.headers | copy, guards]
        try:
            return (
                self._ask("PUT", source.url, source.headers, wrong).is_success
                and all(map(is_refused, cheats))
                and self._ask("PUT", link.url, link.headers, right).is_success
                and is_refused(link.headers | {"x-amz-checksum-algorithm": "CRC32"})
                and self._holds(link.key, sha256, len(right))
            )
        finally:
            with suppress(Unavailable):
                self._delete(source.key)
                self._delete(link.key)

    def _holds(self, key: str, sha256: str, size: int) -> bool:
        link = self._sign("HEAD", self._root, key, {"x-amz-checksum-mode": "ENABLED"})
        reply = self._ask("HEAD", link.url, link.headers)
        found = (reply.headers.get(_CHECKSUM), reply.headers.get("content-length"))
        return reply.is_success and found == (_encoded(sha256), str(size))

    def _sign(self, method: str, root: str, key: str, headers: dict[str, str]) -> Link:
        request = AWSRequest(method, root + key, headers)
        S3SigV4QueryAuth(self._account.keys(), "s3", self._account.region, self.seconds).add_auth(request)
        return Link(key=key, url=request.url, headers=headers)

    @cached_property
    def _http(self) -> httpx.HTTPTransport:
        """Unlike a client, a bare transport logs no addresses."""
        verify = ssl.create_default_context() if self._root.startswith("https") else False
        return httpx.HTTPTransport(verify=verify, proxy=proxy_for(self._root), trust_env=False)

    def _ask(self, method: str, url: str, headers: dict[str, str], content: bytes | None = None) -> httpx.Response:
        request = httpx.Request(method, url, headers=headers, content=content, extensions={"timeout": _TIMEOUTS})
        for _ in range(2):  # The store may have closed an idle connection.
            with suppress(httpx.TransportError, ValueError), closing(self._http.handle_request(request)) as reply:
                reply.read()
                if not reply.is_server_error or reply.status_code == httpx.codes.NOT_IMPLEMENTED:
                    return reply
        raise Unavailable("The server cannot use its store. Try again.")
