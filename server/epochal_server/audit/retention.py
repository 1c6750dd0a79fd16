"""The only code that deletes entries."""

from sqlalchemy import delete, select

from epochal_server.audit import refusals
from epochal_server.db import Database, now
from epochal_server.models import AuditEntry

DAY = 24 * 3600
REFUSAL_DAYS = 30
_BATCH = 2000


def delete_old(db: Database, days: float) -> None:
    """With 0 days, entries stay for ever, except those that a stranger can make."""
    with db.read() as session:
        moment = now(session)
    refused = (AuditEntry.action == refusals.ACTION) & (AuditEntry.time < moment - REFUSAL_DAYS * DAY)
    for is_old in [refused, AuditEntry.time < moment - days * DAY] if days else [refused]:
        with db.read() as session:
            ids = session.scalars(select(AuditEntry.id).where(is_old).limit(_BATCH)).all()
        if ids:
            with db.write() as session:
                session.execute(delete(AuditEntry).where(AuditEntry.id.in_(ids)))
