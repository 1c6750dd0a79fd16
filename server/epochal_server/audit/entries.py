"""What goes into an entry, and its bounds."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python
from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal_server.db import now
from epochal_server.models import AuditEntry, Project, Run

TEXT_CHARS = 300
VALUE_CHARS = 2000


class Target(NamedTuple):
    """What was changed, such as `Target("token", token.id, token.name)` or `Target("user", "ann")`."""

    kind: str
    id: str | int
    name: str | None = None


class Change(NamedTuple):
    before: object
    after: object


def differences(before: Mapping[str, object], after: Mapping[str, object]) -> dict[str, Any]:
    """For `note`, where the request may also change what is not compared."""
    return {name: Change(before[name], value) for name, value in after.items() if value != before[name]}


@dataclass
class Draft:
    target: Target | None = None
    project: str | None = None
    project_pk: int | None = None
    changes: dict[str, list[Any]] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    has_compared: bool = False

    def add(
        self,
        session: Session,
        target: Target | Run | Project | None,
        project: Project | str | int | None,
        facts: dict[str, object],
    ) -> None:
        """Names are copied at once, since the transaction may go on to change or delete them."""
        if isinstance(target, Run):
            self.target, project = Target("run", target.id, target.name), target.project_pk
        elif isinstance(target, Project):
            self.target, project = Target("project", target.name), target
        elif target:
            self.target = target
        if isinstance(project, str):
            self.project = project
            self.project_pk = session.scalar(select(Project.pk).where(Project.name == project))
        elif project is not None:
            found = project if isinstance(project, Project) else session.get_one(Project, project)
            self.project, self.project_pk = found.name, found.pk
        for name, value in facts.items():
            if isinstance(value, Change):
                self.has_compared = True
                before, after = to_jsonable_python(value, inf_nan_mode="strings")
                if before != after:
                    self.changes[name] = [_bounded(before), _bounded(after)]
            elif value is not None:
                self.details[name] = _bounded(to_jsonable_python(value, inf_nan_mode="strings"))

    def as_entry(self, session: Session, action: str, **actor: str | None) -> AuditEntry:
        kind, target_id, name = self.target or (None, None, None)
        texts = actor | {"project": self.project, "target_id": target_id, "target_name": name}
        return AuditEntry(
            time=now(session),
            action=action,
            project_pk=self.project_pk,
            target_kind=kind,
            changes=self.changes or None,
            details=self.details or None,
            **{column: None if text is None else _storable(str(text)) for column, text in texts.items()},
        )


def _storable(text: str) -> str:
    """PostgreSQL takes no NUL, and neither database a lone surrogate."""
    text = text if len(text) <= TEXT_CHARS else f"{text[: TEXT_CHARS - 1]}…"
    return text.replace("\0", "\ufffd").encode(errors="replace").decode()


def _bounded(value: Any) -> Any:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return value if len(text) <= VALUE_CHARS else f"{text[: VALUE_CHARS - 1]}…"
