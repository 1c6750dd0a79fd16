"""The command that reads the audit log."""

import sys
from itertools import chain, islice
from typing import Annotated

from rich.table import Table

from epochal import UsageError
from epochal.cli import arguments, listed, output
from epochal.cli.arguments import JsonFlag, option
from epochal.protocol.audit import CSV_COLUMNS, AuditEntry
from epochal.protocol.exporting import write_csv_rows


def audit(
    user: Annotated[str | None, option("--user NAME", "Only what they did.")] = None,
    project: Annotated[str | None, option("--project -p NAME", "Only what was done in this project.")] = None,
    action: Annotated[str | None, option("--action ACTION", "Only this action, such as delete_run.")] = None,
    target: Annotated[str | None, option("--target NAME", "Only what was done to this, by its name or id.")] = None,
    since: Annotated[
        str | None, option("--since T", "How long ago the period starts, such as 7d, or its date.", "all time")
    ] = None,
    until: Annotated[str | None, option("--until T", "When it ends, in the same forms.", "now")] = None,
    limit: Annotated[
        int | None, option("--limit N", "How many to list, or 0 for all.", "50, or all with --csv", min=0)
    ] = None,
    as_csv: Annotated[bool, option("--csv", "Print CSV in place of text.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show who changed what, the newest first. It is for the server's admins, and a project's."""
    if as_csv and as_json:
        raise UsageError("Give --csv or --json, not both.")
    limit = (0 if as_csv else 50) if limit is None else limit
    start, end = arguments.moment(since, "--since"), arguments.moment(until, "--until")
    filters = {"user": user, "project": project, "action": action, "target": target}
    filters |= {"since": start.isoformat() if start else None, "until": end.isoformat() if end else None}
    items = listed("/audit", **filters, limit=min(limit + 1, 1000) if limit else 1000)
    if as_csv:
        rows = (AuditEntry.model_validate(item).cells() for item in islice(items, limit or None))
        first = list(islice(rows, 1))  # A refusal should come before any output.
        write_csv_rows(chain([CSV_COLUMNS], first, rows), sys.stdout)
    else:
        output.print_list(items, AuditEntry, _table, as_json, "No entry matches.", limit)


def _table(entries: list[AuditEntry]) -> Table:
    rows = [
        [f"{e.time.astimezone():%Y-%m-%d %H:%M:%S}", _who(e), e.project, "; ".join([e.text, *e.remarks]), e.address]
        for e in entries
    ]
    return output.table(["When", "Who", "Project", "What", "From"], rows, spare=[4], wrapped=3)


def _who(entry: AuditEntry) -> str:
    if entry.user is None:
        return "(unknown)" if entry.address else "(the server's host)"
    return f"{entry.user} (job {entry.job})" if entry.job else entry.user
