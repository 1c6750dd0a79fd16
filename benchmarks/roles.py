"""What roles cost: listing runs and writing a point, as a member of many projects and as the server's admin."""

import argparse
import statistics
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import count

import httpx
from sqlalchemy import insert, inspect

from benchmarks.harness import Server, heading, installation, postgres, report, timed
from epochal.protocol.runs import StartRun
from epochal_server.auth import accounts, tokens
from epochal_server.db import open_database
from epochal_server.lifecycle import runs
from epochal_server.models import Member, Project, Run

RUNS, PROJECTS = 30_000, 3_000
MEMBERSHIPS = (1, 200, 2_000)


def fill(url: str) -> dict[int, str]:
    """Half of the runs are in 200 of the projects. Returns a token for each number of memberships."""
    db, secrets = open_database(url, lambda _: None), {}
    with db.write() as session:
        model = runs.start(session, accounts.acting_for(session, "admin"), StartRun(project="first"), 3600)
        rows = [{"name": f"project-{number}", "created": 0} for number in range(PROJECTS)]
        pks = session.scalars(insert(Project).returning(Project.pk), rows).all()
        same = {c.key: getattr(model, c.key) for c in inspect(Run).column_attrs if c.key != "pk"}
        same |= {"status": "finished", "attempt": 0, "ended": model.created, "booked": True}
        homes = (pks[n // 2 % (200 if n % 2 else PROJECTS)] for n in range(RUNS))
        session.execute(insert(Run), [same | {"id": f"r{n}", "project_pk": pk} for n, pk in enumerate(homes)])
        for size in MEMBERSHIPS:
            account = accounts.create(session, f"member-of-{size}")
            rows = [{"user": account.name, "project_pk": pk, "role": "member", "created": 0} for pk in pks[:size]]
            session.execute(insert(Member), rows)
            secrets[size] = tokens.issue_for(session, account, None).token
    with db.engine.begin() as connection:
        if not url.startswith("sqlite"):  # PostgreSQL does so by itself within a minute.
            connection.exec_driver_sql("ANALYZE")
    db.engine.dispose()
    return secrets


def lister(api: httpx.Client, **params: str) -> partial[httpx.Response]:
    api.get("/runs", params=params).raise_for_status()
    return partial(api.get, "/runs", params=params)


def writer(api: httpx.Client) -> Callable[[], object]:
    path, steps = f"/runs/{api.post('/runs', json={'project': 'project-0'}).json()['id']}/scalars", count()

    def write() -> None:
        api.post(path, json={"attempt": 1, "series": {"x": {"steps": [next(steps)], "values": [1]}}}).raise_for_status()

    return write


def measure(database: str, server: Server, url: str) -> None:
    secrets = fill(url)
    with ExitStack() as stack:
        clients = [stack.enter_context(server.api()) for _ in range(1 + len(secrets))]
        for client, secret in zip(clients[1:], secrets.values(), strict=True):
            client.headers["Authorization"] = f"Bearer {secret}"
        works: dict[str, Callable[[httpx.Client], Callable[[], object]]] = {
            "List runs": lister,
            "List runs by name": partial(lister, sort="name"),
            "Write a point": writer,
        }
        for work, prepare in works.items():
            asks = [prepare(client) for client in clients]
            # They take turns, so that a drifting machine favours none. Other work only ever adds to a time.
            rounds = [[timed(ask) * 1e3 for ask in asks] for _ in range(41)]
            base, *others = (statistics.quantiles(times, n=10)[0] for times in zip(*rounds, strict=True))
            for size, ms in zip(secrets, others, strict=True):
                result = f"{ms:.1f} ms, {ms / base:.2f} times an admin's {base:.1f} ms"
                report(f"{work}, {database}, member of {size:,}", result, "1.5 times", ms <= 1.5 * base)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.roles")
    parser.add_argument("--only", choices=["sqlite", "postgres"])
    only = parser.parse_args().only
    heading()
    if only != "postgres":
        with installation() as (server, _):
            measure("SQLite", server, f"sqlite:///{server.data / 'epochal.db'}")
    if only != "sqlite":
        with postgres() as new_database:
            env = {"EPOCHAL_DB": new_database(), "EPOCHAL_SECRET_KEY": "a-key-for-the-secrets-of-a-benchmark"}
            with installation(env) as (server, _):
                measure("PostgreSQL", server, env["EPOCHAL_DB"])


if __name__ == "__main__":
    main()
