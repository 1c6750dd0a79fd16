"""Removes the secrets that a release before sealing left as plain text. Each step can be cut off and repeated."""

import logging
from typing import Any

from sqlalchemy import Text, cast, select, update
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import InstrumentedAttribute, Session

from epochal.protocol.secrets import mask_config, mask_environment
from epochal_server.db import Database, batches, lock
from epochal_server.db.keyring import PREFIX
from epochal_server.db.sealed import Mask
from epochal_server.errors import StartupError
from epochal_server.lifecycle import originals
from epochal_server.models import Attempt, Delivery, Job, LoggedModel, RequestKey, Run, Sealing, Sweep
from epochal_server.operations import resealing
from epochal_server.operations.migrate import revision_of
from epochal_server.search import facts
from epochal_server.settings import Settings

log = logging.getLogger(__name__)


def check_key_will_last(db: Database, settings: Settings) -> None:
    """With PostgreSQL, a data folder that holds nothing may be a container's, and vanish with a key made in it."""
    if db.file or db.keyring.keys or settings.data_lasts or revision_of(db) != "0001":
        return
    if not any(path.is_file() for path in settings.data.rglob("*")):
        raise StartupError(
            f"This release encrypts the secrets in the database under a key, and has none in {db.keyring.place}. Make"
            " one with `epochal key new`, keep a copy, give it to every server as EPOCHAL_SECRET_KEY, and start again."
            f" If this is the only server, and {settings.data} outlasts it, set EPOCHAL_DATA_LASTS=1 to have it make"
            " its own there. Nothing was changed, so the earlier release still runs."
        )


def remove(db: Database, is_own_key: bool) -> None:
    with db.read() as session:
        stage, key_id = session.execute(select(Sealing.upgrade, Sealing.key_id)).one()
    if stage == "seal" and key_id in db.keyring.keys:
        log.info("Encrypting the secrets that the earlier release stored, with the key in %s.", db.keyring.place)
        resealing.reseal(db)
        _mask_descriptions(db)
        with db.write() as session:
            _forget_digests(session)
            session.execute(update(Sealing).values(upgrade=(stage := "scrub")))
    if stage == "scrub":
        if db.file:
            log.info("Rewriting %s, so that it keeps no secret as plain text. The server starts after that.", db.file)
        try:
            is_done = db.erase_old_rows()
        except DBAPIError as error:
            log.warning("%s", error.orig)
            is_done = False
        if not is_done:
            log.warning(
                "The database's file may still hold secrets as plain text. Rewriting it takes free room of twice its"
                " size, and no other reader. The next start tries again."
            )
            return
        with db.write() as session:
            needs_copy = is_own_key and resealing.census(session).sealed
            session.execute(update(Sealing).values(upgrade="export" if needs_copy else None))


def _mask_descriptions(db: Database) -> None:
    """These only describe a run, and are now masked as they arrive. What a job is run with is sealed instead."""
    _mask(db, Run.config, mask_config, originals.CONFIG)
    _mask(db, Attempt.environment, mask_environment, "attempt {number}")
    _mask(db, Attempt.error, mask_config, "error of attempt {number}")
    _mask(db, Job.git, mask_config, "git")
    _mask(db, LoggedModel.params, mask_config, "params of model {id}")
    _mask(db, Delivery.alert, mask_config, None)


def _mask(db: Database, column: InstrumentedAttribute[Any], mask: Mask, place: str | None) -> None:
    """With a `place`, the run keeps what is masked, since it may only look like a secret."""
    model: Any = column.class_
    keys = model.__table__.primary_key.columns
    with db.read() as session:
        rows = session.execute(select(column, *keys).execution_options(yield_per=100))
        due = [dict(zip(keys.keys(), key, strict=True)) for value, *key in rows if value and mask(value) != value]
    for some in batches(due, 100):
        with db.write() as session:
            lock(session, "masking")  # Several servers may be upgrading at once.
            for key in some:
                row = session.get(model, key)
                if row is None or (masked := mask(value := getattr(row, column.key))) == value:
                    continue
                setattr(row, column.key, masked)
                if place:
                    run = row if model is Run else session.get_one(Run, row.run_pk)
                    originals.keep(run, place.format(**key), value, masked)
                if model is Run:
                    facts.index(session, row)


def _forget_digests(session: Session) -> None:
    """Guesses of a password could be tested against the digest of the request that held it."""
    of_jobs = (Job.secrets, Job.env, Job.command, Job.rollback_set)
    for run_pk, column in ((Run.pk, Run.originals), *((Job.run_pk, column) for column in of_jobs)):
        with_secrets = select(run_pk).where(cast(column, Text).contains(PREFIX))
        session.execute(update(RequestKey).where(RequestKey.run_pk.in_(with_secrets)).values(digest=""))
    session.execute(update(Sweep).values(request_digest=""))
