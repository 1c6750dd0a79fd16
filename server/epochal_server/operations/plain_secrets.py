"""Removes the secrets that a release before sealing left as plain text. Each step can be cut off and repeated."""

import logging

from sqlalchemy import Text, cast, select, text, update
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from epochal.protocol.secrets import mask_config, mask_environment
from epochal_server.db import Database, batches
from epochal_server.db.keyring import PREFIX
from epochal_server.errors import StartupError
from epochal_server.models import Attempt, Delivery, Job, LoggedModel, RequestKey, Run, Sealing, Sweep
from epochal_server.operations import resealing
from epochal_server.operations.migrate import revision_of
from epochal_server.projects import lookup
from epochal_server.search import facts
from epochal_server.settings import Settings

log = logging.getLogger(__name__)


def check_key_will_last(db: Database, settings: Settings) -> None:
    """With PostgreSQL, a data folder that holds nothing may be a container's, and vanish with a key made in it."""
    if db.file or db.keyring.keys or revision_of(db) != "0001":
        return
    if any(path.is_file() for path in settings.data.rglob("*")):
        return
    with db.read() as session:
        found = "SELECT 1 FROM webhooks UNION SELECT 1 FROM jobs WHERE CAST(secrets AS text) != '{}'"
        if session.scalar(text(f"{found} UNION SELECT 1 FROM sweeps WHERE status = 'running'")):
            raise StartupError(
                "This release encrypts the secrets in the database, under a key that must outlast this server. Make one"
                " with `epochal key new`, give it to every server as EPOCHAL_SECRET_KEY, and start again. Nothing was"
                " changed."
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
    with db.read() as session:
        configs = session.execute(select(Run.pk, Run.config).execution_options(yield_per=100))
        due = [pk for pk, config in configs if mask_config(config) != config]
    for some in batches(due):
        lookup.for_each(db, Run.pk.in_(some), _mask_config)
    for column, mask in (
        (Attempt.environment, mask_environment),
        (Job.git, mask_config),
        (Attempt.error, mask_config),
        (LoggedModel.params, mask_config),
        (Delivery.alert, mask_config),
    ):
        keys = list(column.class_.__table__.primary_key)
        with db.write() as session:
            rows = session.execute(select(column, *keys).execution_options(yield_per=100))
            for masked, key in [(new, key) for value, *key in rows if value and (new := mask(value)) != value]:
                row = (part == value for part, value in zip(keys, key, strict=True))
                session.execute(update(column.class_).where(*row).values({column: masked}))


def _mask_config(session: Session, run: Run) -> None:
    run.config = mask_config(run.config)
    facts.index(session, run)
    session.execute(update(RequestKey).where(RequestKey.run_pk == run.pk).values(digest=""))


def _forget_digests(session: Session) -> None:
    """Guesses of a password could be tested against the digest of the request that held it."""
    columns = (Job.secrets, Job.env, Job.command, Job.rollback_set)
    for column in columns:
        with_secrets = select(Job.run_pk).where(cast(column, Text).contains(PREFIX))
        session.execute(update(RequestKey).where(RequestKey.run_pk.in_(with_secrets)).values(digest=""))
    session.execute(update(Sweep).values(request_digest=""))
