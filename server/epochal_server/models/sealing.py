"""Which key seals this database's secrets, and the sealing of each row as it is written."""

from collections.abc import Callable
from functools import cache
from typing import Any

from sqlalchemy import Connection, event, inspect, select
from sqlalchemy.orm import Mapped, Mapper, mapped_column

from epochal_server.db.sealed import Sealed, Secret, keyrings
from epochal_server.errors import KeyMissing
from epochal_server.models.base import Base


class Sealing(Base):
    """One row. It names keys by their ids, and holds none."""

    __tablename__ = "sealing"

    pk: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    key_id: Mapped[str | None]
    """Of the key that every server seals with."""
    proposed: Mapped[str | None]
    """The key that a rotation is about to turn to."""
    lacked_by: Mapped[str | None]
    """The host of a server that does not have the proposed key."""
    exported: Mapped[str | None]
    """The last key that an admin has taken a copy of."""
    former: Mapped[list[Any]] = mapped_column(default=list)
    """The keys that have been replaced. None becomes the key again."""
    retiring: Mapped[list[Any]] = mapped_column(default=list)
    """Those of them that may still seal something."""
    lost: Mapped[list[Any]] = mapped_column(default=list)
    """The keys that have been given up."""
    upgrade: Mapped[str | None]
    """What is left to do for secrets that were stored as plain text: `seal`, `scrub`, then `export` the key."""


def sealer(connection: Connection) -> Callable[[str], Secret]:
    """Seals with the database's key. A rotation waits for this transaction, and so finds all that it has sealed."""
    keyring = keyrings[connection.dialect]
    key_ids: list[str | None] = []

    def seal(text: str) -> Secret:
        if not key_ids:
            key_ids.append(connection.scalar(select(Sealing.key_id).with_for_update(read=True)))
        if (key_id := key_ids[0]) and key_id in keyring.keys:
            return Secret.of(text, keyring.seal(text, key_id))
        if isinstance(text, Secret):
            return text
        raise KeyMissing("No secret can be stored", key_id)

    return seal


@cache
def _sealed_columns(mapper: Mapper[Any]) -> list[tuple[str, Sealed]]:
    return [(name, column.type) for name, column in mapper.columns.items() if isinstance(column.type, Sealed)]


@event.listens_for(Base, "before_insert", propagate=True)
@event.listens_for(Base, "before_update", propagate=True)
def _seal_row(mapper: Mapper[Any], connection: Connection, row: Base) -> None:
    for name, column in _sealed_columns(mapper):
        state = inspect(row)
        if state.dict.get(name) and state.attrs[name].history.added:
            state.dict[name] = column.seal(state.dict[name], sealer(connection))
