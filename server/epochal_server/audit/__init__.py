"""The audit log: who changed what. An entry is written in the transaction of its change."""

from epochal_server.audit.entries import Change, Target
from epochal_server.audit.recording import note, record, skip
from epochal_server.audit.refusals import refused

__all__ = ["Change", "Target", "note", "record", "refused", "skip"]
