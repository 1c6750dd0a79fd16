"""Finds the run that someone means by its id, its name or the start of its id."""

import re
from collections.abc import Sequence
from typing import Literal

from sqlalchemy import ColumnElement, false, or_, select
from sqlalchemy.orm import Session

from epochal_server.auth.access import Principal, require_run
from epochal_server.db.functions import in_byte_range
from epochal_server.errors import Conflict, NotFound
from epochal_server.models import PURGED_PREFIX, Project, Run
from epochal_server.projects.projects import visible

Trash = Literal["exclude", "include", "only"]

_LISTED = 10
_SHORTEST_PREFIX = 4


def resolve(
    session: Session,
    who: Principal,
    word: str,
    *,
    project: str | None = None,
    trash: Trash = "exclude",
    strict: bool = False,
    field: str = "run",
) -> Run:
    """An id wins wherever its run is, even in the trash. `project` and `trash` say where names and prefixes count.

    `strict` is for what stops or deletes a run, where a slip must not hit another.
    """
    if run := session.scalar(select(Run).where(Run.id == word)):
        require_run(who, run, "read")
        return run
    among = select(Run).where(*_visible(who, project, trash)).limit(_LISTED + 1)
    named = session.scalars(among.where(Run.name == word)).all()
    # As a comparison, it gets no `= 1` after it, with which SQLite would not use the index.
    starts_so = in_byte_range(Run.id, word, f"{word}\x7f").as_comparison(1, 2)
    prefixed = session.scalars(among.where(starts_so)).all() if word else []
    found = list(dict.fromkeys([*named, *(run for run in prefixed if _abbreviates(word, run.id))]))
    if not found and strict and len(prefixed) == 1:
        raise NotFound(f"There is no run {word!r}. If you mean {_listed(prefixed)}, give its whole id.", field=field)
    found = found if named else list(prefixed)
    if not found:
        where = " in the trash" if trash == "only" else f" in the project {project!r}" if project else ""
        lister = "trash" if trash == "only" else "runs"
        raise NotFound(f"There is no run {word!r}{where}. `epochal {lister}` lists them.", field=field)
    if len(found) > 1:
        raise Conflict(f"{word!r} fits several runs. Give an id: {_listed(found)}.", field=field, code="ambiguous")
    return found[0]


def _abbreviates(word: str, run_id: str) -> bool:
    """Only a random id has a sure abbreviation. Whoever types `exp1` does not mean `exp10`."""
    return len(word) >= _SHORTEST_PREFIX and re.fullmatch(r"[0-9a-f-]{12,}", run_id) is not None


def _visible(who: Principal, project: str | None, trash: Trash) -> list[ColumnElement[bool]]:
    projects = select(Project.pk).where(~Project.name.startswith(PURGED_PREFIX))
    projects = projects if (seen := visible(who)) is None else projects.where(Project.pk.in_(seen.correlate(None)))
    projects = projects if project is None else projects.where(Project.name == project)
    # The sum keeps the database from reading all of a project's runs by their index.
    conditions: list[ColumnElement[bool]] = [(Run.project_pk + 0).in_(projects)]
    if trash != "include":
        conditions.append(Run.deleted.is_(None) if trash == "exclude" else Run.deleted.is_not(None))
    if not who.has("read"):
        own = Run.owner == who.user if who.has_somewhere("log", "submit") else false()
        conditions.append(or_(own, Run.is_job if who.has("work") else false(), Run.id == (who.run_id or "")))
    return conditions


def _listed(runs: Sequence[Run]) -> str:
    newest_first = sorted(runs, key=lambda run: -run.pk)[:_LISTED]
    described = [
        f"{run.id} ({f'{run.name}, ' * (run.name != run.id)}{'deleted' if run.deleted else run.status},"
        f" in {run.project.name})"
        for run in newest_first
    ]
    return ", ".join(described) + " and more" * (len(runs) > _LISTED)
