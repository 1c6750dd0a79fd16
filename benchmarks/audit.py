"""Searches of an audit log of a million entries, over HTTP.

Usage: python -m benchmarks.audit [--postgres]
"""

import sys
import time
from contextlib import ExitStack
from datetime import datetime, timezone
from functools import partial

import httpx
from sqlalchemy import text

from benchmarks import harness
from epochal_server.db import Database

ENTRIES = 1_000_000
PROJECTS = 200
DAY = 24 * 3600


def fill(db: Database) -> None:
    """Over a year. Half are one user's, half are in one project, and nine in ten start a run."""
    statement = f"""
        WITH RECURSIVE numbers(n) AS
            (SELECT CAST(0 AS BIGINT) UNION ALL SELECT n + 1 FROM numbers WHERE n < {ENTRIES - 1})
        INSERT INTO audit_entries
            (time, "user", token_id, address, action, project, project_pk, target_kind, target_id, target_name, details)
        SELECT {time.time() - 365 * DAY} + n * {365 * DAY / ENTRIES}, 'user' || (n % 2 * (n % 47)), '5d1e0c2b9a7f4e63',
            '10.0.0.7', CASE WHEN n % 10 = 3 THEN 'delete_run' ELSE 'start_run' END, 'p' || (n % 2 * (n % 199)),
            1 + n % 2 * (n % 199), 'run', 'id' || (n * 7919 % 1000003), 'name' || (n % 5000), '{{"queue":"default"}}'
        FROM numbers"""
    with db.write() as session:
        session.execute(text(statement))
        if not db.file:
            session.execute(text("ANALYZE audit_entries"))  # As autovacuum would have.


def main() -> None:
    with ExitStack() as stack:
        url = stack.enter_context(harness.postgres())() if "--postgres" in sys.argv else None
        server, _ = stack.enter_context(harness.installation({"EPOCHAL_DB": url} if url else {}))
        api, names = stack.enter_context(server.api()), [f"p{number}" for number in range(PROJECTS)]
        for name in names:
            api.put(f"/projects/{name}/policy", json={"last": 1}).raise_for_status()
        made = api.post("/tokens", json={"user": "lead", "scopes": ["admin"], "projects": names[1:]})
        lead = {"Authorization": f"Bearer {made.json()['token']}"}
        db = Database(url or f"sqlite:///{server.data / 'epochal.db'}")
        stack.callback(db.engine.dispose)
        fill(db)
        with db.read() as session:
            size = "(SELECT * FROM pragma_page_count) * (SELECT * FROM pragma_page_size)"
            room = session.scalar(
                text(f"SELECT {size}" if db.file else "SELECT pg_total_relation_size('audit_entries')")
            )

        past = datetime.fromtimestamp(time.time() - 300 * DAY, timezone.utc).isoformat()
        deep = api.get("/audit", params={"until": past}).json()["next_cursor"]
        searches: dict[str, tuple[dict[str, str], dict[str, str]]] = {
            "The newest 100": ({}, {}),
            "A page 300 days back": ({"cursor": deep}, {}),
            "By the user of half of them": ({"user": "user0"}, {}),
            "By action": ({"action": "start_run"}, {}),
            "By target": ({"target": "name77"}, {}),
            "By user, project, action and time": (
                {"user": "user5", "project": "p7", "action": "start_run", "until": past},
                {},
            ),
            "By three common values that hardly ever meet": (
                {"project": "p0", "user": "user0", "action": "delete_run"},
                {},
            ),
            f"For an admin of {PROJECTS - 1} projects": ({}, lead),
            "For that admin, by the user of half of them": ({"user": "user0"}, lead),
        }
        harness.heading()
        for work, (params, headers) in searches.items():
            harness.report(work, f"{harness.median_ms(partial(ask, api, params, headers), 5):.0f} ms")
        harness.report("Room for an entry, with its indexes", f"{room / ENTRIES:.0f} bytes")


def ask(api: httpx.Client, params: dict[str, str], headers: dict[str, str]) -> None:
    if not api.get("/audit", params=params, headers=headers).raise_for_status().json()["items"]:
        raise RuntimeError(f"Nothing matches {params}.")


if __name__ == "__main__":
    main()
