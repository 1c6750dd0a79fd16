"""Columns whose secrets are encrypted in the database, and plain text in Python.

Only the strings that are secret are sealed, each in its place, so the rest of a value can be read without the key.
"""

from collections.abc import Callable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

from sqlalchemy import JSON, Dialect, Text, TypeDecorator
from sqlalchemy.orm import Session

from epochal.protocol.secrets import MASK
from epochal_server.db.keyring import PREFIX, Keyring, key_id_in

keyrings: WeakKeyDictionary[Dialect, Keyring] = WeakKeyDictionary()
"""Each database's. Its dialect is all that a column's type is told of it."""

Mask = Callable[[Any], Any]
"""Gives a value of the same shape, in which the strings that hold a secret differ."""


class Secret(str):
    """A string that is stored as `sealed`. One that cannot be unsealed reads `***`, and is stored again unchanged."""

    sealed: str
    is_readable: bool

    @classmethod
    def of(cls, text: str | None, sealed: str) -> "Secret":
        secret = cls(MASK if text is None else text)
        secret.sealed, secret.is_readable = sealed, text is not None
        return secret

    @property
    def key_id(self) -> str:
        return key_id_in(self.sealed)

    def __repr__(self) -> str:
        return repr(self.sealed)


def secrets_in(value: object) -> Iterator[Secret]:
    if isinstance(value, Secret):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from secrets_in(item)


def unreadable(*values: object) -> Secret | None:
    """The first secret in these values, as they came from sealed columns, that this process cannot unseal."""
    return next((secret for secret in secrets_in(values) if not secret.is_readable), None)


def keyring_of(session: Session) -> Keyring:
    return keyrings[session.get_bind().dialect]


def mask_all(value: Any) -> Any:
    return _each(value, value, lambda text, _: text and MASK)


def _each(value: Any, twin: Any, change: Callable[[str, str], str]) -> Any:
    """Changes each string, given also the one at the same place in `twin`."""
    if isinstance(value, dict):
        return {key: _each(item, twin[key], change) for key, item in value.items()}
    if isinstance(value, list):
        return [_each(item, other, change) for item, other in zip(value, twin, strict=True)]
    return change(value, twin) if isinstance(value, str) else value


class Sealed(TypeDecorator[Any]):
    """JSON. Write it through a mapped object, which seals it as it is flushed. SQL cannot compare what is sealed."""

    impl: Any = JSON(none_as_null=True)
    cache_ok = True

    def __init__(self, mask: Mask = mask_all) -> None:
        super().__init__()
        self.mask = mask

    def seal(self, value: Any, seal: Callable[[str], Secret]) -> Any:
        def change(text: str, shown: str) -> str:
            if isinstance(text, Secret):
                return seal(text) if text.is_readable else text
            # What only looks sealed is sealed too, or anyone with a dump could have the server unseal it for them.
            return seal(text) if text != shown or text.startswith(PREFIX) else text

        return _each(value, value and self.mask(value), change)

    def process_bind_param(self, value: Any, dialect: Dialect) -> Any:
        return _each(value, value, lambda text, _: text.sealed if isinstance(text, Secret) else text)

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        def change(text: str, _: str) -> str:
            return Secret.of(keyrings[dialect].unseal(text), text) if text.startswith(PREFIX) else text

        return _each(value, value, change) if value else value


class SealedText(Sealed):
    impl = Text
    cache_ok = True
