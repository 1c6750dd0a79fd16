"""Keeps blobs in S3, or in a service that speaks its protocol.

Blobs pass through nameless temporary files in both directions, so that a slow client holds no memory and no
connection to the store, and a killed server leaves nothing behind.
"""

import os
import re
import secrets
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from typing import IO
from urllib.parse import urlsplit

import obstore.store
from obstore.exceptions import BaseError

from epochal_server.blobs import aws
from epochal_server.blobs.signing import S3Signer
from epochal_server.blobs.store import READ_BYTES, Incoming, Store, scratch_file, writing
from epochal_server.errors import StartupError, StoreFailed, Unavailable

_ADDRESS = re.compile(r"s3://([A-Za-z0-9][\w.-]*)((?:/(?!\.\.?(?:/|$))[\w.=-]+)*)/?", re.ASCII)
_CONNECT_SECONDS = 5

# These go by S3's error code. Waiting mends none of them.
_REFUSALS = {
    "InvalidAccessKeyId": "it does not know the key in AWS_ACCESS_KEY_ID",
    "SignatureDoesNotMatch": "AWS_SECRET_ACCESS_KEY is wrong",
    "InvalidToken": "AWS_SESSION_TOKEN is wrong",
    "ExpiredToken": "AWS_SESSION_TOKEN has expired",
    "AccessDenied": "access is denied; the keys must be allowed to list, get, put and delete",
    "AuthorizationHeaderMalformed": "AWS_REGION is not the bucket's region, or the key is malformed",
    "RequestTimeTooSkewed": "its clock and this machine's are too far apart",
    "InvalidBucketName": "that is not a valid name for a bucket",
    "XMinioStorageFull": "it is full",
    "XMinioAdminBucketQuotaExceeded": "the bucket's quota is used up",
    "QuotaExceeded": "the bucket's quota is used up",
}

# These go by words in the client's own message.
_FAULTS = {
    "<Code>NoSuchBucket<": "the bucket does not exist",
    "ConnectionRefused": "the connection was refused",
    aws.NO_KEYS: "its keys have run out, and AWS gives no new ones",
    "TimedOut": "it does not answer",
    "dns error": "its host name is unknown",
    "InvalidCertificate": "its TLS certificate is not trusted",
    "InvalidContentType": "it does not speak TLS",
    "incorrectly configured region": "AWS_REGION is not the bucket's region",
}


class _Failure(Unavailable):
    def __init__(self, error: Exception) -> None:
        # The client's message is long and can quote the request, so only known words of it are passed on.
        text = str(error)
        code = match[1] if (match := re.search(r"<Code>(\w+)</Code>", text)) else ""
        status = re.search(r"status code: (\d{3})", text)
        other = f"it answered {status[1]} {code}".strip() if status else "the connection failed"
        self.is_refusal = code in _REFUSALS
        self.cause = _REFUSALS.get(code) or next((cause for words, cause in _FAULTS.items() if words in text), other)
        super().__init__(f"The server cannot use its store: {self.cause}. Try again; nothing acknowledged is lost.")


class S3Store(Store):
    def __init__(self, address: str, timeout: float) -> None:
        match = _ADDRESS.fullmatch(address)
        if not match:
            raise StartupError(
                "An S3 store's address is s3://BUCKET or s3://BUCKET/PREFIX, in letters, digits and ._-=."
                " Its endpoint and keys go in AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        self.address = address
        account = self._account = aws.Account()
        region, endpoint, credentials = account.region, account.endpoint, account.credentials()
        self._endpoint = endpoint or f"https://s3.{region}.amazonaws.com"
        try:
            self._bucket = obstore.store.S3Store(
                match[1],
                prefix=match[2].strip("/") or None,
                config={"endpoint": endpoint} if endpoint else None,
                region=region,
                **credentials,
                disable_bulk_delete=True,
                client_options={
                    "allow_http": self._endpoint.startswith("http://"),
                    "connect_timeout": timedelta(seconds=min(timeout, _CONNECT_SECONDS)),
                    "timeout": timedelta(seconds=timeout),
                },
                # Enough for a stale connection or a stray 500. Clients wait out anything longer.
                retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=min(timeout, _CONNECT_SECONDS))},
            )
        except (BaseError, ValueError):
            raise StartupError(f"Cannot use the store {address}: an AWS_* variable has a wrong value.") from None
        self._failure: _Failure | None = None
        self._trial = threading.Lock()

    def check(self, write: bool) -> None:
        """Raises `StartupError` unless the keys can do all that will be asked of them."""
        try:
            with self._asking():
                next(iter(self._bucket.list("probe/")), None)
                if write:
                    key = f"probe/{secrets.token_hex(8)}"
                    self._bucket.put(key, b"")
                    self._bucket.get(key)
                    self._bucket.delete(key)
        except _Failure as failure:
            raise StartupError(
                f"Cannot open the store {self.address} at {self._endpoint}: {failure.cause}."
                " Check its address and the AWS_* variables."
            ) from None

    def allow_direct(self, public_url: str | None, seconds: int) -> None:
        public = public_url and aws.checked("EPOCHAL_STORE_PUBLIC_URL", public_url)
        if any(name.startswith(("AWS_SSE_", "AWS_SERVER_SIDE_ENCRYPTION")) for name in os.environ):
            return  # A client's upload would not be encrypted as these ask.
        with suppress(Unavailable), self._asking():
            # The client knows whether the bucket goes in the host's name or in the path.
            root = obstore.sign(self._bucket, "GET", "x", timedelta(seconds=1)).partition("?")[0].removesuffix("x")
            path = root.removeprefix(self._endpoint) if root.startswith(self._endpoint) else urlsplit(root).path
            place = self.address.removeprefix("s3://").rstrip("/")
            self.signer = S3Signer(self._account, place, root, public + path if public else root, seconds, self.delete)

    def receive(self, size: int) -> Incoming:
        return Incoming(scratch_file())

    def put(self, blobs: Sequence[tuple[str, Incoming]]) -> None:
        for key, incoming in blobs:
            self._put(key, incoming)

    def _put(self, key: str, incoming: Incoming) -> None:
        with writing():
            incoming.file.seek(0)
            data = incoming.file.read()
        try:
            with self._asking():
                # One request, whose signature covers the bytes' hash. A multipart upload can leave parts behind.
                self._bucket.put(key, data, use_multipart=False)
        except _Failure as failure:
            if failure.is_refusal:
                detail = f"The server cannot write to its store: {failure.cause}. An admin must fix it."
                raise StoreFailed(detail) from None
            raise
        finally:
            del data  # An exception would keep this frame, and so the blob, until the next full collection.

    def open(self, key: str) -> IO[bytes]:
        with ExitStack() as unless_whole:
            file = unless_whole.enter_context(scratch_file())
            with self._asking():
                for data in self._bucket.get(key).stream(READ_BYTES):
                    with writing():
                        file.write(data)
            with writing():
                file.seek(0)
            unless_whole.pop_all()
        return file

    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError), self._asking():
            self._bucket.delete(key)

    def keys(self) -> Iterator[str]:
        pages = iter(self._bucket.list("v1/", chunk_size=1000))
        while True:
            with self._asking():
                page = next(pages, None)
            if page is None:
                return
            yield from (entry["path"] for entry in page)

    def clear_incoming(self) -> None:
        """There is never anything to remove."""

    def warnings(self) -> list[str]:
        failure = self._failure
        return [f"The server cannot use its store: {failure.cause}. Saves wait on their clients."] if failure else []

    def log_warnings(self) -> None:
        with suppress(FileNotFoundError, Unavailable), self._asking():
            self._bucket.get("probe/absent")
        super().log_warnings()

    @contextmanager
    def _asking(self) -> Iterator[None]:
        """While the store hangs, one request at a time waits on it, so that it cannot take all the server's threads."""
        failure = self._failure
        is_trial = failure is not None and failure.cause == _FAULTS["TimedOut"]
        if failure and is_trial and not self._trial.acquire(blocking=False):
            raise Unavailable(failure.detail)
        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            # A missing bucket, and a proxy whose store is down, answer 404 too.
            if isinstance(error, FileNotFoundError) and "<Code>NoSuchKey<" in str(error):
                self._failure = None
                raise
            self._failure = _Failure(error)
            raise _Failure(error) from None
        else:
            self._failure = None
        finally:
            if is_trial:
                self._trial.release()
