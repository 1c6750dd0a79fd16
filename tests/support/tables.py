"""Tables as any client could store them, written without the SDK."""

import gzip
import json

from tests.support.rest import file_spec, ok, unique, upload


def member(*lines):
    return gzip.compress(b"".join(line + b"\n" for line in lines), mtime=0)


def of_members(columns, counts, members, **header):
    fields = {"version": 1, "columns": columns, "group_rows": counts, "group_bytes": list(map(len, members))}
    return member(json.dumps(fields | header).encode()) + b"".join(members)


def table_bytes(columns, rows, group=3, **header):
    groups = [[json.dumps(row).encode() for row in rows[at : at + group]] for at in range(0, len(rows), group)]
    return of_members(columns, list(map(len, groups)), [member(*lines) for lines in groups], **header)


def log_table(run, content, name="table", step=0):
    """As a side writer. Returns its address for `/tables/rows`."""
    item = {"key": unique(), "name": name, "kind": "table", "step": step, "file": file_spec("table.jsonl.gz", content)}
    declared = ok(run.api.post(f"{run.path}/media", json=item))
    upload(run.api, run.project, declared["missing"], [content])
    ok(run.api.post(f"{run.path}/media/{declared['id']}/commit", json={}))
    return {"run": run.id, "id": declared["id"]}
