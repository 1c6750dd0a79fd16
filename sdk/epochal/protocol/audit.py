"""Wire models of the audit log."""

import json
from datetime import datetime
from typing import Any

from pydantic import Field

from epochal.protocol.base import Page, Reply


class AuditChange(Reply):
    before: Any
    after: Any


class AuditEntry(Reply):
    id: int
    time: datetime
    user: str | None = Field(description="Null for a stranger, and for a command on the server's host.")
    token_id: str | None
    job: str | None = Field(description="The run whose token was used, if it was a job's.")
    address: str | None
    action: str
    project: str | None
    target_kind: str | None
    target_id: str | None
    target_name: str | None = Field(description="As it was then.")
    changes: dict[str, AuditChange]
    details: dict[str, Any]
    text: str = Field(description="The action and its target, in words that a later release may change.")
    remarks: list[str] = Field(description="The changes and details, in such words.")

    def cells(self) -> list[object]:
        """In the order of `CSV_COLUMNS`."""
        values = self.model_dump(mode="json")
        for name in ("changes", "details"):
            values[name] = json.dumps(values[name], ensure_ascii=False) if values[name] else None
        return [values[name] for name in CSV_COLUMNS]


CSV_COLUMNS = [name for name in AuditEntry.model_fields if name != "remarks"]


class AuditPage(Page[AuditEntry]):
    kept_days: float | None = Field(description="For how long entries are kept. Null is for ever.")


class AuditAction(Reply):
    name: str
    text: str
