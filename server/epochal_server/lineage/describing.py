"""Turns rows of uses into replies, with each run and item as it is now, and nothing that the reader may not see."""

from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal.protocol import lineage as wire
from epochal_server.auth.access import Principal, may_read
from epochal_server.db import batches
from epochal_server.lineage import aliases
from epochal_server.models import PURGED_PREFIX, ArtifactVersion, Checkpoint, Project, PurgedRun, Run, Use


class Describer:
    """It makes a few queries for a list of any length."""

    def __init__(self, session: Session, who: Principal) -> None:
        self.session, self._who = session, who
        projects = select(Project.pk, Project.name).where(~Project.name.startswith(PURGED_PREFIX))
        self._projects: dict[int | None, str] = {row.pk: row.name for row in session.execute(projects)}
        self._runs: dict[int | None, wire.LinkedRun] = {}

    def readable_projects(self) -> list[int]:
        return [pk for pk, name in self._projects.items() if pk and may_read(self._who, name)]

    def may_show(self, row: Use) -> bool:
        """Whether the reader may know of the row's item."""
        return may_read(self._who, self._projects.get(row.item_project_pk))

    def uses(self, rows: Sequence[Use]) -> list[wire.Use]:
        self._load_runs(row.run_pk for row in rows)
        return [
            row.as_reply(wire.Use, run=self._runs[row.run_pk], item=item)
            for row, item in zip(rows, self.items(rows), strict=True)
            if row.run_pk in self._runs  # Its project is being purged.
        ]

    def items(self, rows: Sequence[Use]) -> list[wire.Item]:
        self._load_runs(row.source_pk for row in rows)
        facts: dict[str, dict[str, Any]] = {}
        for ids in batches(list({row.item_id for row in rows if row.kind == "checkpoint"})):
            for c in self.session.scalars(select(Checkpoint).where(Checkpoint.id.in_(ids))):
                names = [reason.removeprefix("alias:") for reason in c.kept_by if reason.startswith("alias:")]
                state = "kept" if c.state == "kept" else "pruned"
                facts[c.id] = {"state": state, "aliases": names, "metrics": c.scores, "size": c.size}
        for ids in batches(list({row.item_id for row in rows if row.kind == "artifact"})):
            named = aliases.of_versions(self.session, ids)
            for v in self.session.scalars(select(ArtifactVersion).where(ArtifactVersion.id.in_(ids))):
                state = "trashed" if v.deleted or v.artifact.project.deleted else "kept"
                facts[v.id] = {"state": state, "aliases": named[v.id], "type": v.artifact.type, "size": v.size}
        return [self._item(row, facts.get(row.item_id)) for row in rows]

    def _item(self, row: Use, facts: dict[str, Any] | None) -> wire.Item:
        project, run = self._projects.get(row.item_project_pk), self._runs.get(row.source_pk)
        if run is None and row.source_id:
            run = wire.LinkedRun(
                id=row.source_id, project=project, name=row.source_id, owner=None, color=None, state="purged"
            )
        if facts is None or project is None:
            facts = {"state": "purged"}
        elif row.kind == "checkpoint" and facts["state"] == "kept" and run and run.state == "trashed":
            facts = facts | {"state": "trashed"}
        return row.as_reply(wire.Item, id=row.item_id, project=project, run=run, created=row.made, **facts)

    def _load_runs(self, pks: Iterable[int | None]) -> None:
        columns = (Run.pk, Run.project_pk, Run.id, Run.name, Run.owner, Run.color, Run.deleted)
        for some in batches(list({pk for pk in pks if pk} - self._runs.keys())):
            for pk, project_pk, id_, name, owner, color, deleted in self.session.execute(
                select(*columns).where(Run.pk.in_(some))
            ):
                if project := self._projects.get(project_pk):
                    self._runs[pk] = wire.LinkedRun(
                        id=id_,
                        project=project,
                        name=name,
                        owner=owner,
                        color=color,
                        state="present" if deleted is None else "trashed",
                    )
            for gone in self.session.scalars(select(PurgedRun).where(PurgedRun.pk.in_(some))):
                project = self._projects.get(gone.project_pk)
                self._runs[gone.pk] = gone.as_reply(wire.LinkedRun, project=project, color=None, state="purged")
