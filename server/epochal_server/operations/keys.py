"""The key that seals secrets: finding it, rotating it, and giving it up."""

from sqlalchemy.orm import Session

from epochal_server.db import Database, lock
from epochal_server.db.keyring import Keyring
from epochal_server.models import Sealing
from epochal_server.settings import Settings


def keyring_of(settings: Settings) -> Keyring:
    given = settings.secret_key and settings.secret_key.get_secret_value()
    return Keyring(given, settings.secret_key_file or settings.data / "secret-key")


def _locked(session: Session) -> Sealing:
    lock(session, "sealing")
    if (state := session.get(Sealing, 1, with_for_update=True)) is None:
        session.add(state := Sealing(pk=1, lost=[]))
    return state


def establish(db: Database) -> None:
    with db.write() as session:
        state = _locked(session)
        if state.key_id is None:
            if not db.keyring.keys:
                db.keyring.add(only_first=True)
            state.key_id = next(iter(db.keyring.keys))
