"""The key that seals secrets: finding it, watching for it, rotating it, and giving it up."""

import logging
import socket
import time
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from epochal_server import audit
from epochal_server.db import Database, lock
from epochal_server.db.keyring import Keyring
from epochal_server.db.sealed import unreadable
from epochal_server.errors import StartupError
from epochal_server.lifecycle import attempts, unsealing
from epochal_server.models import Job, Run, Sealing
from epochal_server.operations import resealing
from epochal_server.projects import lookup
from epochal_server.settings import Settings

WATCH_SECONDS = 0.5
_OBJECTION_SECONDS = 2.5

log = logging.getLogger(__name__)


def keyring_of(settings: Settings) -> Keyring:
    given = settings.secret_key.get_secret_value() if settings.secret_key else None
    if given and settings.secret_key_file:
        raise StartupError("Set either EPOCHAL_SECRET_KEY or EPOCHAL_SECRET_KEY_FILE, and not both.")
    return Keyring(given, settings.secret_key_file or settings.data / "secret-key")


def is_own(settings: Settings) -> bool:
    """Whether this machine makes its keys, and is not given them."""
    return not (settings.secret_key or settings.secret_key_file)


def _locked(session: Session) -> Sealing:
    lock(session, "sealing")
    if (state := session.get(Sealing, 1, with_for_update=True)) is None:
        session.add(state := Sealing(pk=1, former=[], retiring=[], lost=[]))
    return state


def _missing(state: Sealing, keyring: Keyring) -> list[str]:
    return [key for key in (state.key_id, *state.retiring) if key and key not in keyring.keys]


def establish(db: Database, settings: Settings) -> None:
    """A database takes its first server's key. SQLite has no other server, and takes any while it seals nothing."""
    keyring = db.keyring
    with db.read() as session:
        if (state := session.get(Sealing, 1)) and state.key_id in keyring.keys:
            return
    with db.write() as session:
        state = _locked(session)
        may_make = is_own(settings) and keyring.file and not keyring.file.exists()
        if state.key_id and not (db.file and (keyring.keys or may_make) and not resealing.census(session).sealed):
            return
        if may_make:
            keyring.add(only_first=True)
            level = logging.INFO if db.file else logging.WARNING
            others = "" if db.file else " Any other server of this database needs it too."
            log.log(level, "Made the key that seals secrets: %s. No backup holds it.%s", keyring.place, others)
        if not keyring.keys:
            raise StartupError(f"Cannot read a key from {keyring.place}. `epochal key new` prints one to put there.")
        state.key_id, state.retiring = next(iter(keyring.keys)), []


class Watcher:
    """Keeps a server's warnings about the key, and objects to a rotation to a key that the server lacks."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self.warnings: list[str] = []
        """For admins."""

    def run_once(self) -> None:
        keyring = self._db.keyring
        with self._db.read() as session:
            state = session.get_one(Sealing, 1)
        if state.proposed and state.proposed not in keyring.keys and not state.lacked_by:
            with self._db.write() as session:
                objection = update(Sealing).where(Sealing.proposed == state.proposed)
                session.execute(objection.values(lacked_by=socket.gethostname()))
        missing = _missing(state, keyring)
        warnings = [_lacks(keyring, key_id) for key_id in missing]
        if state.upgrade == "export":
            warnings.append(
                f"Secrets are now encrypted with the key in {keyring.place}, which no backup of the database holds."
                " Run `epochal key export` on the server's host, and keep what it prints apart from the backups."
            )
        if warnings == self.warnings:
            return
        if missing:
            self._hold_jobs()
        for warning in warnings:
            log.warning("%s", warning)
        if not warnings:
            log.info("The key that seals secrets is in order.")
        self.warnings = warnings

    def _hold_jobs(self) -> None:
        """A claim would find them too, but until then they would say nothing, and others would yield to them."""
        with self._db.read() as session:
            offered = session.execute(select(Run, Job).join(Job).where(Job.kind.is_not(None)))
            due = [run.pk for run, job in offered if unsealing.lacking(session, run, job)]
        for run_pk in due:
            lookup.for_each(self._db, Run.pk == run_pk, attempts.review)


def _lacks(keyring: Keyring, key_id: str) -> str:
    found = "has another key" if keyring.keys else "is missing or has no key that can be read"
    return (
        f"The key {key_id}, which seals this database's secrets, is not here: {keyring.place} {found}. Jobs and"
        " webhooks that need it wait. Put it back, or if it is lost for good, run `epochal key forget`."
    )


@dataclass
class Status:
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def status(db: Database) -> Status:
    keyring, found = db.keyring, Status()
    with db.read() as session:
        state, census = session.get_one(Sealing, 1), resealing.census(session, thorough=True)
    for key_id in dict.fromkeys(filter(None, [state.key_id, *census.sealed, *keyring.keys])):
        count = _count(census.sealed[key_id])
        if key_id not in keyring.keys and key_id in state.lost:
            found.notes.append(f"Key {key_id} has been given up. It seals {count}.")
        elif key_id not in keyring.keys:
            found.problems.append(f"{_lacks(keyring, key_id)} It seals {count}.")
        elif key_id == state.key_id:
            found.notes.append(f"Key {key_id}, in {keyring.place}, is in use. It seals {count}.")
        elif census.sealed[key_id] > census.unreadable[key_id]:
            found.notes.append(f"Key {key_id} still seals {count}. Keep it, and run `epochal key rotate`.")
        elif key_id in state.former:
            found.notes.append(f"Key {key_id} is no longer used, and may go. Backups from its time need it.")
        else:
            found.notes.append(f"Key {key_id} is not used.")
        if key_id in keyring.keys and (damaged := census.unreadable[key_id]):
            found.problems.append(f"Of the secrets that key {key_id} seals, {damaged} cannot be decrypted.")
    if census.plain:
        found.problems.append(f"The database has {_count(census.plain)} as plain text. `epochal key rotate` seals all.")
    if state.upgrade == "scrub":
        found.problems.append("The database's file may still hold secrets as plain text. Restart the server.")
    return found


def _count(secrets: int) -> str:
    return f"{secrets or 'no'} secret{'s' * (secrets != 1)}"


def export(db: Database) -> list[str]:
    """All keys, the one in use first."""
    with db.write() as session:
        state, keys = _locked(session), db.keyring.keys
        if state.key_id not in keys:
            raise StartupError(_lacks(db.keyring, str(state.key_id)))
        state.exported, state.upgrade = state.key_id, None if state.upgrade == "export" else state.upgrade
        audit.record(session, "export_key", audit.Target("key", state.key_id))
        return [keys[key_id] for key_id in dict.fromkeys([state.key_id, *keys])]


def unmask(db: Database, run_id: str) -> dict[str, Any]:
    """What the upgrade from 0.1.0 has masked in a run."""
    with db.write() as session:
        if (run := lookup.find_locked(session, Run.id == run_id)) is None:
            raise StartupError(f"There is no run with the id {run_id!r}.")
        if secret := unreadable(run.originals):
            raise StartupError(_lacks(db.keyring, secret.key_id))
        audit.record(session, "unmask_run", run)
        return run.originals or {}


def rotate(db: Database, settings: Settings) -> None:
    """Turn to a new key, or finish a rotation that was cut off."""
    keyring = db.keyring
    with db.read() as session:
        state, census = session.get_one(Sealing, 1), resealing.census(session, thorough=True)
    if missing := _missing(state, keyring):
        raise StartupError(_lacks(keyring, missing[0]))
    is_begun = state.retiring or census.plain or set(census.sealed - census.unreadable) - {state.key_id}
    if not is_begun:
        _turn(db, state, _next_key(keyring, settings, state), lost=[])
    resealing.reseal(db)
    with db.write() as session:
        left = resealing.census(session).sealed
        after = _locked(session)
        after.retiring = [key_id for key_id in after.retiring if left[key_id] and key_id not in keyring.keys]


def forget(db: Database, settings: Settings) -> list[str]:
    """Give up the keys that are not here. What they seal is left as it is, in case one turns up."""
    keyring = db.keyring
    with db.read() as session:
        state, census = session.get_one(Sealing, 1), resealing.census(session)
    lost = sorted({*_missing(state, keyring), *census.unreadable} - {*keyring.keys, *state.lost})
    if not lost:
        raise StartupError("No key is missing, so there is none to give up.")
    key_id = state.key_id if state.key_id in keyring.keys else _next_key(keyring, settings, state)
    _turn(db, state, key_id, lost)
    return lost


def _next_key(keyring: Keyring, settings: Settings, state: Sealing) -> str:
    used = {state.key_id, *state.former}
    if is_own(settings) and used.issuperset(keyring.keys):
        keyring.add()
    if key_id := next((key_id for key_id in keyring.keys if key_id not in used), None):
        return key_id
    raise StartupError(
        f"{keyring.place} has no new key. Make one with `epochal key new`, put it before the present one, on every"
        " server and here, and run this again."
    )


def _turn(db: Database, before: Sealing, key_id: str, lost: list[str]) -> None:
    """Only once every running server has had time to say that it lacks the key."""
    with db.write() as session:
        state = _locked(session)
        state.proposed, state.lacked_by = key_id, None
    time.sleep(_OBJECTION_SECONDS)
    with db.write() as session:
        state = _locked(session)
        if (state.proposed, state.key_id) != (key_id, before.key_id):
            raise StartupError("Someone else has changed the key meanwhile. See `epochal key status`.")
        host, state.proposed, state.lacked_by = state.lacked_by, None, None
        if not host:
            replaced = [state.key_id] * (state.key_id != key_id)
            state.key_id, state.former, state.lost = key_id, [*state.former, *replaced], [*state.lost, *lost]
            state.retiring = [old for old in (*state.retiring, *replaced) if old not in lost]
            action, target = ("forget_key", ", ".join(lost)) if lost else ("rotate_key", key_id)
            audit.record(session, action, audit.Target("key", target))
    if host:
        raise StartupError(
            f"The server on {host} lacks the key {key_id}, so nothing was changed. Give every server the keys in"
            f" {db.keyring.place}, and run this again."
        )
