from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import text

from epochal.protocol.runs import ForkRun
from epochal_server.auth import identities
from epochal_server.db import Database
from epochal_server.lifecycle import forks
from epochal_server.projects import lookup
from tests.support.rest import refused
from tests.support.waiting import wait_for

_BLOCKED = text("SELECT count(*) FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))")


def test_deleting_a_project_waits_for_a_fork_and_holds_nothing_that_it_needs(server, api, project, run, request):
    run.save(1)
    run.finish()
    db = Database(server.flag("--db") or f"sqlite:///{server.data}/epochal.db")
    request.addfinalizer(db.engine.dispose)
    with ThreadPoolExecutor() as pool, db.write() as session:
        who = identities.authenticate(db, server.token, ["api"])
        lookup.lock(session, who, run.id, "read")  # A fork's first step.
        deleting = pool.submit(api.delete, f"/projects/{project}")
        wait_for(lambda: db.file or session.scalar(_BLOCKED), "the delete to meet the fork")
        fork = forks.from_checkpoint(session, who, run.id, ForkRun())
    refused(deleting.result(), 409, fork.id, "Cancel it first")
