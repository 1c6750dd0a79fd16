"""The server, the token, the versions, the clock and any proxy's limit."""

import time
from collections.abc import Iterator
from email.utils import parsedate_to_datetime

from epochal._blobs import direct
from epochal._doctor.findings import Finding
from epochal._errors import ApiError, EpochalError, UnreachableError
from epochal._transport import PROXY_LIMIT, Transport
from epochal.protocol import RELEASE, limits
from epochal.protocol.auth import Identity

_CLOCK_SECONDS = 5


def check(transport: Transport, timeout: float = 10) -> Iterator[Finding]:
    started = time.time()
    try:
        with transport.stream("GET", "/auth/me", timeout=timeout) as reply:
            identity, date = Identity.model_validate_json(reply.read()), reply.headers.get("date")
    except UnreachableError as error:
        has_remedy = "proxy" in str(error) or "SSL_CERT_FILE" in str(error)
        remedy = "" if has_remedy else "Start it with `epochal serve`, or correct EPOCHAL_URL."
        yield Finding("server", "failed", str(error), remedy)
        return
    except ValueError:
        yield Finding("server", "failed", f"{transport.url} is not an Epochal server.", "Correct EPOCHAL_URL.")
        return
    except ApiError as error:
        yield Finding("server", "ok", f"{transport.url} answers.")
        if error.code.startswith("client_too_"):
            yield Finding("versions", "failed", str(error))
        else:
            yield Finding("token", "failed", str(error), "An admin makes one with `epochal token create`.")
        return
    ended = time.time()
    yield Finding("server", "ok", f"{transport.url} answers in {1000 * (ended - started):.0f} ms.")
    yield from (Finding("server", "warning", warning) for warning in identity.warnings)
    projects = ", ".join(identity.projects) if identity.projects else "all projects"
    yield Finding(
        "token", "ok", f"It is {identity.user}'s, with the scopes {', '.join(identity.scopes)}, for {projects}."
    )
    if identity.release == RELEASE:
        yield Finding("versions", "ok", f"Epochal {RELEASE}, here and on the server.")
    else:
        detail = f"Epochal {RELEASE} here, and {identity.release} on the server."
        yield Finding("versions", "warning", detail, "Upgrade the older one, the server first.")
    if date:
        yield _clock(parsedate_to_datetime(date).timestamp(), started, ended)


def _clock(theirs: float, started: float, ended: float) -> Finding:
    ahead = min(max(theirs, started), ended) - theirs
    if abs(ahead) <= _CLOCK_SECONDS:
        return Finding("clock", "ok", f"It is within {_CLOCK_SECONDS} s of the server's.")
    detail = f"It is {abs(ahead):,.0f} s {'ahead of' if ahead > 0 else 'behind'} the server's, and points get its time."
    return Finding("clock", "warning", detail, "Turn on NTP on both hosts: timedatectl set-ntp true")


def check_uploads(transport: Transport) -> Finding:
    """A request as large as a blob, which the server reads no further than its token."""
    size = f"{limits.BLOB_BYTES // limits.MIB} MiB"
    try:
        transport.call("GET", "/auth/me", content=bytes(limits.BLOB_BYTES))
    except EpochalError as error:
        if isinstance(error, ApiError) and error.code == PROXY_LIMIT:
            return Finding("uploads", "failed", str(error))
        return Finding("uploads", "warning", f"A request of {size} did not get through. {error}")
    return Finding("uploads", "ok", f"A request of {size} gets through.")


def check_way(transport: Transport) -> Finding:
    store = direct.store_of(transport)
    try:
        is_direct = store.is_open(transport, patience=0, wait=10)
    except EpochalError as error:
        return Finding("transfers", "warning", str(error))
    way = "go straight to the server's S3" if is_direct else "go through the server"
    return Finding("transfers", "ok", f"Checkpoints {way}. {store.verdict}")
