"""Jobs that come after other runs."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import update

from epochal.protocol.jobs import SubmitJob
from epochal_server import models
from epochal_server.lifecycle import attempts, status
from epochal_server.placement import queues
from epochal_server.projects import lookup
from epochal_server.scheduling import jobs
from tests.support.rest import Run, new_token, ok, refused, unique
from tests.support.waiting import wait_for


def ending(run):
    view = run.view()
    return view["status"], view["cause"]


def test_a_job_starts_when_all_its_predecessors_have_finished(db, project, worker, start):
    named, other = start(name="train"), start()
    job = worker.submit(project, after=["train", other.id[:8], named.id])
    assert job.view()["job"]["after"] == [named.id, other.id]
    named.finish()
    assert other.id in job.view()["waiting"]
    assert named.id not in job.view()["waiting"]
    assert worker.claim() is None

    def offered():
        with db.read() as session:
            return [queued for queued in queues.load_heads(session).jobs if queued.needs.project == project]

    assert offered() == []
    other.finish()
    with db.read() as session:
        freed = session.query(models.Run).filter_by(id=other.id).one().ended
    assert [queued.since for queued in offered()] == [freed]
    assert worker.take().id == job.id


def test_a_retry_keeps_it_waiting_and_a_failure_cancels_all_that_follow(api, project, worker):
    first = worker.submit(project, retries=1)
    second = worker.submit(project, after=first.id)
    third = worker.submit(project, after=[second.id])
    worker.take().finish("failed")
    assert ending(second) == ("queued", None)
    worker.take().finish("failed")
    for job, blamed in ((second, first), (third, second)):
        assert ending(job) == ("cancelled", "predecessor")
        assert blamed.id in job.view()["error"]
        assert [event["cause"] for event in job.events("ended")] == ["predecessor"]
    assert ending(worker.submit(project, after=[first.id])) == ("cancelled", "predecessor")

    refused(api.post(f"{second.path}/resume"), 409, first.id, code="cannot_start")
    ok(api.post(f"{first.path}/resume"))
    assert ok(api.post(f"{second.path}/resume"))["cause"] is None
    worker.take().finish()
    assert worker.take().id == second.id
    assert ending(third) == ("cancelled", "predecessor")


def test_a_predecessor_that_goes_on_again_holds_back_only_a_job_that_has_not_started(project, worker, run):
    run.finish()
    job = worker.submit(project, after=[run.id], retries=1)
    again = run.reopen()
    assert worker.claim() is None
    again.finish()
    taken = worker.take()
    run.reopen().finish("failed")
    taken.finish("failed")
    assert worker.take().id == job.id


def test_a_job_that_has_started_waits_again_when_it_is_given_the_same_predecessor(api, project, worker, run):
    run.finish()
    job = worker.submit(project, after=[run.id], retries=1)
    taken = worker.take()
    again = run.reopen()
    taken.finish("failed")
    ok(api.patch(job.path, json={"after": run.id}))
    assert worker.claim() is None
    again.finish()
    worker.take().finish()
    again = run.reopen()
    ok(api.post(f"{job.path}/resume", json={"after": run.id}))
    assert worker.claim() is None
    again.finish()
    assert worker.take().id == job.id


def sweep_of(worker, project, **body):
    grid = {"metric": "x", "mode": "max", "method": "grid", "parameters": {"lr": list(range(50))}, "parallel": 1}
    made = ok(
        worker.api.post("/sweeps", json={"project": project, "command": ["x"], "queue": worker.queue, **grid, **body})
    )
    return f"/sweeps/{made['id']}"


@pytest.mark.parametrize(("outcome", "ends_as"), [("failed", "cancelled"), ("finished", "failed")])
def test_a_sweep_that_cannot_start_ends_and_says_why(api, project, worker, run, outcome, ends_as):
    path = sweep_of(worker, project, after=run.id, input=f"m={run.id}:latest")

    def trials():
        return ok(api.get("/runs", params={"project": project}))["items"][:-1]

    wait_for(trials, "the first trial")
    run.finish(outcome)
    wait_for(lambda: ok(api.get(path))["status"] == ends_as, "the sweep to end")
    assert run.id in ok(api.get(path))["warnings"][0]
    assert len(trials()) == 1


def test_a_sweep_that_has_started_goes_on_without_its_predecessor(api, project, worker, run):
    run.finish()
    path = sweep_of(worker, project, after=run.id)
    first = worker.take(wait=30)
    ok(api.delete(run.path))
    first.finish()
    assert worker.take(wait=30).id != first.id
    ok(api.post(f"{path}/cancel"))


def test_a_lost_script_has_an_hour_to_come_back(db, project, worker, run):
    job = worker.submit(project, after=[run.id])
    assert run.finish("interrupted")["status"] == "lost"
    assert job.view()["status"] == "queued"
    run.reopen().finish("interrupted")
    with db.write() as session:
        earlier = models.Run.ended - status.LOST_SECONDS
        session.execute(update(models.Run).where(models.Run.id == run.id).values(ended=earlier))
    job.wait_until("cancelled")


def test_deleting_a_predecessor_does_not_change_how_it_ended(api, project, worker, start):
    finished, failed, last = start(), start(), start()
    job, doomed = worker.submit(project, after=[finished.id, last.id]), worker.submit(project, after=[failed.id])
    finished.finish()
    failed.finish("failed")
    ok(api.delete(finished.path))
    refused(api.post("/jobs", json={"project": project, "command": ["x"], "after": finished.id}), 404, code="trashed")
    for run in (finished, failed):
        ok(api.delete(run.path, params={"purge": True}))
    start(id=failed.id).finish()
    refused(api.post(f"{doomed.path}/resume"), 409, code="cannot_start")
    last.finish()
    assert worker.take().id == job.id


def test_a_predecessor_must_exist_and_be_readable(server, api, project, worker):
    hidden = Run.start(api, unique(), name="hidden-name")
    body = {"project": project, "command": ["x"], "queue": worker.queue}
    refused(api.post("/jobs", json=body | {"after": ["nothing"]}), 404, field="after")
    Run.start(api, project, id=f"{project}-10")
    refused(api.post("/jobs", json=body | {"after": [f"{project}-1"]}), 404, field="after")
    with server.http(new_token(api, "bob", "submit", "read", projects=[project])) as bob:
        refused(bob.post("/jobs", json=body | {"after": [hidden.id]}), 403)
        assert "hidden-name" not in bob.get(worker.submit(project, after=[hidden.id]).path).text


def test_a_change_that_closes_a_cycle_is_refused(api, project, worker):
    first = worker.submit(project)
    second = worker.submit(project, after=[first.id])
    third = worker.submit(project, inputs={"m": f"{second.id}:latest"})
    refused(api.patch(first.path, json={"after": [first.id]}), 422, field="after")
    refused(api.patch(first.path, json={"after": [third.id]}), 422, second.id, third.id, field="after")
    refused(api.patch(first.path, json={"input": f"m={second.id}:latest"}), 422, field="inputs")
    refused(api.patch(third.path, json={"input": f"m/n={first.id}:latest"}), 422, field="inputs")
    first.cancel()
    refused(api.post(f"{first.path}/resume", json={"after": [second.id]}), 422, field="after")
    ok(api.post(f"{second.path}/resume", json={"after": []}))
    assert worker.take().id == second.id


def test_a_cycle_through_a_checkpoint_that_a_started_job_has_yet_to_save_is_refused(api, project, worker):
    first = worker.submit(project, retries=1)
    taken = worker.take()
    taken.save(1)
    taken.finish("failed")
    waiting, free = (worker.submit(project, inputs={"m": f"{first.id}:step:{step}"}) for step in (2, 1))
    refused(api.patch(first.path, json={"after": waiting.id}), 422, waiting.id, field="after")
    ok(api.patch(first.path, json={"after": free.id}))


def test_a_cascade_goes_on_past_what_one_transaction_takes(db, who, project, worker, monkeypatch):
    ids = []
    with db.write() as session:
        for _ in range(8):
            request = SubmitJob(project=project, command=["x"], queue=worker.queue, after=ids[-1:])
            ids.append(jobs.submit(session, who, request).id)
    monkeypatch.setattr(attempts, "_REVIEWED_AT_ONCE", 2)
    with db.write() as session:
        attempts.move(session, lookup.lock(session, who, ids[0], "manage"), "cancelled")
        assert lookup.get(session, who, ids[-1]).status == "queued"
    Run(worker.api, {"id": ids[-1], "project": project, "attempt": 0}).wait_until("cancelled")


def test_an_end_that_misses_a_submission_still_lets_the_job_go(db, who, project, worker, run):
    with ThreadPoolExecutor() as pool, db.write() as session:
        job = jobs.submit(session, who, SubmitJob(project=project, command=["x"], queue=worker.queue, after=[run.id]))
        end = pool.submit(run.finish)
        if not db.has_one_writer:
            end.result()
    assert worker.take(wait=30).id == job.id


@pytest.mark.exhaustive
def test_ends_submissions_and_claims_race_without_losing_a_job(project, worker, start):
    def chain(number):
        sources = [start(policy={"last": 1}) for _ in range(2)]
        for source in sources:
            source.save(1)
        given = {f"m{i}": f"{source.id}:step:1" for i, source in enumerate(sources[:: (-1) ** number])}
        after = [source.id for source in sources]
        with ThreadPoolExecutor(8) as pool:
            submitted = [pool.submit(worker.submit, project, after=after, inputs=given) for _ in "abc"]
            ends = [pool.submit(source.finish) for source in sources]
            takes = [pool.submit(lambda: worker.take(wait=30).finish()) for _ in submitted]
        for future in (*ends, *takes):
            future.result()
        return [future.result() for future in submitted]

    with ThreadPoolExecutor(3) as pool:
        made = [job for some in pool.map(chain, range(12)) for job in some]
    assert {job.view()["status"] for job in made} == {"finished"}
