"""Request bodies: bounded in size, also after decompression, and parsed as JSON with clear errors."""

import zlib
from collections.abc import AsyncGenerator
from typing import Any, TypeVar

from fastapi import HTTPException, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from starlette.datastructures import Headers
from starlette.types import Message, Receive, Scope

from epochal.protocol import limits, weight
from epochal_server.errors import ApiError, TooLarge

M = TypeVar("M", bound=BaseModel)
_GATHERED_BYTES = 16 * limits.MIB
_uploads: set[int] = set()


def _too_large(limit: int) -> str:
    size = f"{limit // limits.MIB} MiB" if limit >= limits.MIB else f"{limit} bytes"
    return f"A request body is at most {size}, also after decompression. Send it in smaller parts."


def bounded(scope: Scope, receive: Receive, limit: int) -> Receive:
    """A `receive` that decompresses the body and stops as soon as it passes `limit`."""
    headers = Headers(scope=scope)
    if int(headers.get("content-length", 0)) > limit:
        raise TooLarge(_too_large(limit))
    encoding = headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip"):
        raise ApiError(f"The encoding {encoding[:40]!r} is not supported. Use gzip or none.", field="Content-Encoding")
    inflater = zlib.decompressobj(wbits=31) if encoding == "gzip" else None
    sent = read = 0

    # FastAPI passes only an HTTPException through its body parsing.
    async def receive_bounded() -> Message:
        nonlocal sent, read
        message = await receive()
        if message["type"] != "http.request":
            return message
        body = message.get("body", b"")
        sent += len(body)
        if inflater:
            try:
                body = inflater.decompress(body, limit - read + 1)
            except zlib.error as error:
                raise HTTPException(400, f"The body is not valid gzip: {error}.") from None
        read += len(body)
        if max(sent, read) > limit:
            raise HTTPException(413, _too_large(limit))
        if inflater and not message.get("more_body") and (not inflater.eof or inflater.unused_data):
            raise HTTPException(400, "The body must be exactly one whole gzip stream.")
        return {**message, "body": body}

    return receive_bounded


def pieces(request: Request, limit: int, refusal: str) -> AsyncGenerator[list[bytes], None]:
    """An upload, some pieces at a time. One that states a length over `limit` is refused before any is read.

    The more uploads there are, the less each gathers, so that together they hold little.
    """
    if int(request.headers.get("content-length", 0)) > limit:
        raise TooLarge(refusal)

    async def read() -> AsyncGenerator[list[bytes], None]:
        pending: list[bytes] = []
        size = passed = 0
        _uploads.add(id(request))
        try:
            async for data in request.stream():
                pending.append(data)
                if (size := size + len(data)) > limit:
                    raise TooLarge(refusal)
                if size - passed >= _GATHERED_BYTES // max(len(_uploads), 8):
                    yield pending
                    pending.clear()
                    passed = size
        finally:
            _uploads.discard(id(request))
        yield pending

    return read()


def parse_json(body: bytes) -> Any:
    """Unlike `json.loads`, this refuses lone surrogates and runaway nesting, which no database can store."""
    if weight.is_too_heavy(body):
        raise HTTPException(413, weight.REFUSAL)
    try:
        return from_json(body.removeprefix(b"\xef\xbb\xbf"), cache_strings="keys")
    except ValueError as error:
        raise HTTPException(400, f"The body is not valid UTF-8 JSON: {error}.") from None


def validated(model: type[M], fields: Any) -> M:
    """For a body that FastAPI has not parsed, with the errors that it would have given."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise RequestValidationError([{**e, "loc": ("body", *e["loc"])} for e in error.errors()]) from None
