"""Keeps each run's config and tags in the table that filters read."""

import hashlib
import json
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from sqlalchemy import delete, insert
from sqlalchemy.orm import Session

from epochal_server.runs.tables import Run
from epochal_server.search.tables import Fact

# Kinds, in the order in which they sort.
NUMBER, TEXT, BOOLEAN, OTHER = range(4)


class Typed(NamedTuple):
    kind: int
    number: float | None = None
    text: str | None = None


def _key(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


def config_key(path: str) -> int:
    return _key(f"config {path}")


def tag_key(tag: str) -> int:
    return _key(f"tag {tag}")


def typed(value: Any) -> Typed:
    if isinstance(value, bool):
        return Typed(BOOLEAN, float(value))
    if isinstance(value, int | float) or value in ("Infinity", "-Infinity"):
        if isinstance(value, int) and abs(value) > 2**53:  # A float would make neighbouring seeds equal.
            return Typed(NUMBER, float(max(-sys.float_info.max, min(value, sys.float_info.max))), str(value))
        return Typed(NUMBER, float(value))
    if isinstance(value, str):
        return Typed(TEXT, text=value.replace("\0", "\ufffd"))
    return Typed(OTHER, text=json.dumps(value, sort_keys=True))


def _leaves(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, f"{prefix}{key}.")
        elif value != "NaN":
            yield prefix + key, value


def index(session: Session, run: Run) -> None:
    """Call it whenever a run's config or tags have changed."""
    facts = {config_key(path): typed(value) for path, value in _leaves(run.config)}
    facts |= {tag_key(tag): Typed(OTHER) for tag in run.tags}
    connection = session.connection()
    connection.execute(delete(Fact).where(Fact.run_pk == run.pk))
    if facts:
        connection.execute(insert(Fact), [{"key": key, "run_pk": run.pk, **v._asdict()} for key, v in facts.items()])
