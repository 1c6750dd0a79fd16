"""The audit log: who changed what. An entry is written in the transaction of its change."""

from epochal_server.audit.entries import Change, Target, differences
from epochal_server.audit.recording import also, note, record, skip
from epochal_server.audit.refusals import refused

__all__ = ["Change", "Target", "also", "differences", "note", "record", "refused", "skip"]
