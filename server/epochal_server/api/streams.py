"""Download replies: whole files with Range and a checksum, and streams that never look complete when they are not."""

import base64
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain
from typing import Any
from urllib.parse import quote

from fastapi import HTTPException, Request
from fastapi.responses import StreamingResponse
from sqlalchemy.exc import SQLAlchemyError
from starlette.concurrency import run_in_threadpool
from starlette.types import Message, Receive, Scope, Send

from epochal_server.api.thread_pool import in_sending_threads
from epochal_server.blobs.reading import Stream
from epochal_server.errors import ApiError
from epochal_server.models import Token
from epochal_server.operations.context import Context

BYTES_REPLY: dict[int | str, dict[str, Any]] = {200: {"content": {"application/octet-stream": {}}}}
_CHECK_SECONDS = 1


class CutShort(Exception):
    """Makes the HTTP server drop a connection whose reply has begun."""


class Download(StreamingResponse):
    def __init__(
        self, stream: Stream, filename: str, media_type: str, status: int = 200, headers: Mapping[str, str] = {}
    ) -> None:
        self._stream = stream
        first = next(stream, b"")  # Until the first bytes are sent, a failure can still be an error reply.
        plain = re.sub(r"[^A-Za-z0-9_.-]", "_", filename)
        attachment = {
            "Content-Disposition": f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(filename, safe='')}",
            "X-Content-Type-Options": "nosniff",
            "Content-Security-Policy": "sandbox; default-src 'none'",
        }
        super().__init__(in_sending_threads(chain([first], stream)), status, {**attachment, **headers}, media_type)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        checked = time.monotonic()

        async def send_while_allowed(message: Message) -> None:
            nonlocal checked
            if time.monotonic() > checked + _CHECK_SECONDS:
                await run_in_threadpool(_check_token, Request(scope))
                checked = time.monotonic()
            await send(message)

        try:
            await super().__call__(scope, receive, send_while_allowed)
        except ApiError:
            raise CutShort from None
        finally:
            self._stream.close()


def _check_token(request: Request) -> None:
    """A download ends with its token. A database that is away for a moment ends none."""
    with suppress(SQLAlchemyError), request.app.state.context.db.read() as session:
        if session.get(Token, request.state.who.token_id) is None:
            raise CutShort


def file_reply(
    request: Request, fileset_id: str | None, path: str | None = None, media_type: str | None = None
) -> Download:
    """The file at `path`, or the fileset's only one. Call it outside a transaction, since it opens its own."""
    ctx: Context = request.app.state.context
    reader = ctx.downloads.open(fileset_id, path)
    file = reader.files[0]
    etag = f'"{reader.etag(file)}"'
    span = None
    if request.headers.get("if-range", etag) == etag:
        span = parse_range(request.headers.get("range", ""), file.size)
    start, end = span or (0, file.size)
    headers = {"Accept-Ranges": "bytes", "Content-Length": str(end - start), "ETag": etag}
    if file.sha256:
        headers["Repr-Digest"] = f"sha-256=:{base64.b64encode(bytes.fromhex(file.sha256)).decode()}:"
    if span:
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{file.size}"
    name, media_type = file.path.rpartition("/")[2], media_type or "application/octet-stream"
    return Download(reader.stream(file, start, end), name, media_type, 206 if span else 200, headers)


def parse_range(header: str, size: int) -> tuple[int, int] | None:
    """The one span asked for, end exclusive. Anything else gets the whole file, as RFC 9110 allows."""
    match = re.fullmatch(r"bytes=([0-9]{0,19})-([0-9]{0,19})", header.strip())
    if not match or not any(match.groups()):
        return None
    first, last = match.groups()
    if first and last and int(last) < int(first):
        return None
    start = int(first) if first else max(0, size - int(last))
    if start >= size:
        detail = f"The file has {size} bytes. Ask for a range inside it."
        raise HTTPException(416, detail, {"Content-Range": f"bytes */{size}"})
    return start, min(int(last) + 1, size) if first and last else size
