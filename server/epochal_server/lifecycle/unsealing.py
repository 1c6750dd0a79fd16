"""Keeps a job from starting with a secret that this server cannot unseal."""

from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal_server.db.sealed import Secret, keyring_of, unreadable
from epochal_server.models import Job, Run, Sealing

WAITS = "key "
"""With the key's id, it is a job's `waits_for`."""


class Lack(NamedTuple):
    key_id: str
    is_final: bool
    reason: str


def lacking(session: Session, run: Run, job: Job) -> Secret | None:
    return unreadable(run.overrides, run.spellings, job.command, job.env, job.secrets, job.rollback_set)


def explain(session: Session, secret: Secret | None) -> Lack | None:
    if secret is None:
        return None
    keyring, key_id = keyring_of(session), secret.key_id
    if key_id in keyring.keys and keyring.unseal(secret.sealed) is None:
        return Lack(key_id, True, "One of its secrets is damaged in the database. Give that secret again.")
    if key_id in _lost(session) and key_id not in keyring.keys:
        return Lack(key_id, True, f"Its secrets were sealed by the key {key_id}, which is lost. Give them again.")
    return Lack(key_id, False, why_waiting(key_id))


def why_waiting(key_id: str) -> str:
    return f"Waiting for the key {key_id}, which seals its secrets, and which the server lacks. Tell its admin."


def to_review(session: Session) -> list[int]:
    """The jobs whose key has come back, or has been given up."""
    decided = [WAITS + key_id for key_id in (*keyring_of(session).keys, *_lost(session))]
    return list(session.scalars(select(Job.run_pk).where(Job.waits_for.in_(decided))))


def _lost(session: Session) -> list[str]:
    return session.scalar(select(Sealing.lost)) or []
