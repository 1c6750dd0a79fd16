"""A job's inputs that are artifacts. `NAME:VERSION` looks like `RUN:SELECTOR`, so this also tells the two apart."""

import re
from collections.abc import Mapping

from sqlalchemy.orm import Session

from epochal.protocol import artifacts as wire
from epochal.protocol.chains import parse_reference
from epochal_server import db
from epochal_server.artifacts import versions
from epochal_server.auth.access import Principal, require
from epochal_server.errors import ApiError, Conflict, Invalid, NotFound
from epochal_server.lifecycle import predecessors
from epochal_server.models import ArtifactVersion, Input, Project

ARTIFACT, RUN = "artifact:", "run:"
"""Either may stand before a reference, to say which it is."""


def exact(refs: Mapping[str, str]) -> dict[str, str]:
    """Stored references, in a form that no artifact that has been made since can make ambiguous."""
    return {path: ref if ref.startswith((ARTIFACT, "@")) else RUN + ref for path, ref in refs.items()}


def name(session: Session, who: Principal, project: Project, word: str, selector: str, may_come: bool) -> str | None:
    """The artifact's name, if that is what `word:selector` means. With `may_come`, a predecessor may yet log it."""
    is_said = word.startswith(ARTIFACT)
    if selector.startswith("@") and not is_said:
        return None
    try:
        found = wire.parse_reference(f"{word.removeprefix(ARTIFACT)}:{selector}")
    except ValueError as error:
        if is_said:
            raise Invalid("inputs", f"{error}.") from None
        return None
    if is_said and found.project not in (None, project.name):
        raise Invalid("inputs", f"a job reads only its own project, {project.name!r}. Submit it in {found.project!r}.")
    if found.project not in (None, project.name) or not (is_said or _means_it(session, who, project, found, may_come)):
        return None
    require(who, "read")
    return found.name


def _means_it(session: Session, who: Principal, project: Project, found: wire.Reference, may_come: bool) -> bool:
    _, word, selector = found
    if found.project or wire.number_of(selector) is not None:
        return bool(found.project is None or may_come or versions.find(session, project, word))
    artifact = versions.find(session, project, word) if who.has("read") else None
    if not _is_a_run(session, who, project, word):
        return artifact is not None or (may_come and selector != "best" and who.has("read"))
    if artifact is None:
        return may_come and who.has("read") and not _suits_a_run(selector)
    if not _suits_a_run(selector):
        return True
    try:
        versions.choose(session, artifact, selector)
    except NotFound:
        if selector != "latest":
            return False
    ref = f"{word}:{selector}"
    message = f"{ref} is ambiguous: {word!r} is a run and an artifact. Write {RUN}{ref} or {ARTIFACT}{ref}."
    raise Conflict(message, field="inputs", code="ambiguous")


def _suits_a_run(selector: str) -> bool:
    return re.fullmatch(r"latest|best|[0-9a-f]{20}", selector) is not None


def _is_a_run(session: Session, who: Principal, project: Project, word: str) -> bool:
    try:
        return predecessors.find(session, who, project.name, word, "inputs").project_pk == project.pk
    except ApiError as error:
        return error.code == "ambiguous"


def select(session: Session, project: Project, row: Input) -> ArtifactVersion:
    artifact = versions.get(session, project, str(row.artifact))
    selector = parse_reference(row.ref).selector if row.version is None else f"v{row.version}"
    return (versions.hold if db.is_writing(session) else versions.choose)(session, artifact, selector)
