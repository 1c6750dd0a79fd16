"""The one rate limiter. Its counts are in the database, so all servers share them."""

import hashlib
import math
from typing import NamedTuple

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from epochal_server import audit
from epochal_server.db import Database, lock, now
from epochal_server.errors import TooMany
from epochal_server.models import RateCount


class Rate(NamedTuple):
    what: str
    """Its name, and the plural that a refusal uses."""
    most: int
    seconds: float


def spend(db: Database, rate: Rate, key: str) -> None:
    """Count one attempt, or refuse it. It has its own transaction, so that an attempt which then fails still counts."""
    name = _name(rate, key)
    with db.read() as session:  # A flood that is refused never waits for the writer.
        _check(session, rate, session.get(RateCount, name))
    with db.write() as session:
        audit.skip(session)
        lock(session, f"rate {name}")
        audit.skip(session)
        count = session.get(RateCount, name, with_for_update=True)
        _check(session, rate, count)
        if count and count.until > now(session):
            count.used += 1
        else:
            session.merge(RateCount(key=name, used=1, until=now(session) + rate.seconds))
        over = select(RateCount.key).where(RateCount.until < now(session)).limit(100).with_for_update(skip_locked=True)
        session.execute(delete(RateCount).where(RateCount.key.in_(over)))


def refund(db: Database, rate: Rate, key: str) -> None:
    """Take back an attempt that turned out right."""
    with db.write() as session:
        audit.skip(session)
        if count := session.get(RateCount, _name(rate, key), with_for_update=True):
            count.used = max(0, count.used - 1)


def _name(rate: Rate, key: str) -> str:
    return hashlib.sha256(f"{rate.what} {key}".encode()).hexdigest()[:32]


def _check(session: Session, rate: Rate, count: RateCount | None) -> None:
    if count and count.used >= rate.most and (wait := math.ceil(count.until - now(session))) > 0:
        raise TooMany(f"There were too many {rate.what}. Try again in {wait} s.", wait)
