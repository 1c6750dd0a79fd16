"""An entry as its readers get it."""

import json

from epochal.protocol import audit as wire
from epochal_server.audit import actions
from epochal_server.models import AuditEntry


def reply(entry: AuditEntry) -> wire.AuditEntry:
    changes, details = entry.changes or {}, entry.details or {}
    remarks = [f"{_label(name)}: {_spell(before)} → {_spell(after)}" for name, (before, after) in changes.items()]
    remarks += [_label(name) + ("" if value is True else f": {_spell(value)}") for name, value in details.items()]
    return entry.as_reply(
        wire.AuditEntry,
        changes={name: {"before": before, "after": after} for name, (before, after) in changes.items()},
        details=details,
        text=_one_line(_sentence(entry)),
        remarks=list(map(_one_line, remarks)),
    )


def _sentence(entry: AuditEntry) -> str:
    has_name = entry.target_name not in (None, "", entry.target_id)
    target = f"{entry.target_name} ({entry.target_id})" if has_name else entry.target_id
    return f"{actions.words(entry.action)} {target or ''}".strip()


def _label(name: str) -> str:
    return name.replace("_", " ")


def _spell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value in (None, "", [], {}):
        return "none"
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return ", ".join(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _one_line(text: str) -> str:
    """A name must not pass for another line, or turn the text after it around."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
