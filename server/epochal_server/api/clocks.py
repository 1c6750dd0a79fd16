"""Puts the times that a client states right, if its clock is wrong."""

from datetime import datetime
from typing import Annotated

from fastapi import Header
from sqlalchemy.orm import Session

from epochal.protocol import CLOCK_HEADER, limits
from epochal_server.db import now

_DELAY_SECONDS = 2
"""A smaller difference may be only the time that the request took."""

Sent = Annotated[
    float | None,
    Header(
        alias=CLOCK_HEADER,
        ge=0,
        le=limits.TIME_MAGNITUDE,
        description="The client's clock as it sends this, in seconds since 1970. It corrects the time in the body.",
    ),
]


def corrected(session: Session, stated: datetime | None, sent: float | None) -> float:
    """By the database's clock. With nothing stated, it is now."""
    moment = now(session)
    if stated is None:
        return moment
    behind = 0 if sent is None or abs(moment - sent) < _DELAY_SECONDS else moment - sent
    return min(max(stated.timestamp() + behind, 0), moment)
