"""Keeps each run's config, tags and results in the table that filters read."""

import hashlib
import json
import math
import sys
from typing import Any, NamedTuple

from sqlalchemy import delete, insert
from sqlalchemy.orm import Session

from epochal.protocol.base import spell
from epochal.protocol.settings import leaves
from epochal_server.db import batches
from epochal_server.models import Fact, Run

# Kinds, in the order in which they sort.
NUMBER, TEXT, BOOLEAN, OTHER = range(4)


class Typed(NamedTuple):
    kind: int
    number: float | None = None
    text: str | None = None


def _key(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "big", signed=True)


def config_key(path: str) -> int:
    return _key(f"config {path}")


def result_key(path: str) -> int:
    return _key(f"result {path}")


def key_of(kind: str, path: str) -> int:
    """For an operand of the kind `config` or `summary`."""
    return config_key(path) if kind == "config" else result_key(path)


def nan_key(path: str) -> int:
    """To filters and sorts NaN is a missing value. Only MLflow's look here, since to them it is text."""
    return _key(f"nan {path}")


def tag_key(tag: str) -> int:
    return _key(f"tag {tag}")


def typed(value: Any) -> Typed:
    if isinstance(value, bool):
        return Typed(BOOLEAN, float(value))
    if isinstance(value, int | float) or value in ("Infinity", "-Infinity"):
        return _number(float(value) if isinstance(value, str) else value)
    if isinstance(value, str):
        return Typed(TEXT, text=value.replace("\0", "\ufffd"))
    return Typed(OTHER, text=json.dumps(_canonical(value), sort_keys=True))


def _number(value: float) -> Typed:
    """From 2**53 up, neighbouring seeds share a float. The text then holds the rest, as digits that sort in order."""
    if not 2**53 <= abs(value) < math.inf:
        return Typed(NUMBER, float(value))
    whole = int(max(-sys.float_info.max, min(value, sys.float_info.max)))
    nearest = float(whole)
    gap = int(math.ulp(nearest))
    return Typed(NUMBER, nearest, str(whole - int(nearest) + gap).zfill(len(str(2 * gap))))


def _canonical(value: Any) -> Any:
    """So that [1.0, inf] in a filter equals [1, "Infinity"] in a config."""
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    if isinstance(value, float):
        return int(value) if value.is_integer() else spell(value)
    return value


def index(session: Session, run: Run) -> None:
    """Call it whenever a run's config or tags have changed."""
    rows = {
        (nan_key if value == "NaN" else config_key)(path): (
            typed(value)._asdict() | {"spelling": None if typed(value).kind == TEXT else str(value)}
        )
        for path, value in leaves(run.config)
    }
    rows |= {tag_key(tag): Typed(OTHER)._asdict() | {"spelling": None} for tag in run.tags}
    rows |= _result_rows(run.derived | run.results)
    connection = session.connection()
    connection.execute(delete(Fact).where(Fact.run_pk == run.pk))
    if rows:
        connection.execute(insert(Fact), [{"key": key, "run_pk": run.pk, **row} for key, row in rows.items()])


def index_results(session: Session, run: Run, before: dict[str, Any]) -> None:
    """Rewrite only the results that differ from `before`, since a live run's change every few seconds."""
    old, new = _result_rows(before), _result_rows(run.derived | run.results)
    connection = session.connection()
    for some in batches([key for key, row in old.items() if new.get(key) != row]):
        connection.execute(delete(Fact).where(Fact.run_pk == run.pk, Fact.key.in_(some)))
    if added := [{"key": key, "run_pk": run.pk, **row} for key, row in new.items() if old.get(key) != row]:
        connection.execute(insert(Fact), added)


def _result_rows(results: dict[str, Any]) -> dict[int, dict[str, Any]]:
    present = ((path, value) for path, value in dict(leaves(results)).items() if value != "NaN")
    return {result_key(path): typed(value)._asdict() | {"spelling": None} for path, value in present}
