"""Gives a repeated request the answer that the first one got."""

import hashlib
import json
from collections.abc import Callable

from pydantic import BaseModel
from sqlalchemy.orm import Session

from epochal.protocol.secrets import mask_request
from epochal_server import audit
from epochal_server.auth.access import Principal, require_run
from epochal_server.db import lock
from epochal_server.errors import Conflict
from epochal_server.models import RequestKey, Run


def digest_of(body: str, route: str = "") -> str:
    """It leaves out the secrets in the JSON, since anyone with a dump could test guesses of a password against it."""
    if body and (masked := mask_request(fields := json.loads(body))) != fields:
        body = json.dumps(masked)
    return hashlib.sha256(f"{route}{body}".encode()).hexdigest()


def once(
    session: Session, who: Principal, key: str | None, route: str, body: BaseModel | None, act: Callable[[], Run]
) -> tuple[Run, int]:
    """The run that `act` makes or changes, and its attempt number at that time."""
    if not key:
        run = act()
        audit.note(session, run)
        return run, run.attempt
    lock(session, f"request {who.user} {key}")
    # Without defaults, so that a field which a later release adds does not change the digest.
    content = body.model_dump_json(exclude={"takeover"}, exclude_defaults=True) if body else ""
    digest = digest_of(content, f"{route} ")
    if first := session.get(RequestKey, (who.user, key)):
        if first.digest not in (digest, ""):
            raise Conflict("This key was used for another request. Make a new key for each.", field="Idempotency-Key")
        run = session.get_one(Run, first.run_pk)
        require_run(who, run, "read")
        audit.skip(session)
        return run, first.attempt
    run = act()
    audit.note(session, run)
    session.add(RequestKey(user=who.user, key=key, digest=digest, run_pk=run.pk, attempt=run.attempt))
    return run, run.attempt
