"""The token with which a worker delivers what a job has left."""

from tests.support.rest import Worker, new_token, ok, refused, unique


def test_it_writes_as_that_attempt_whatever_has_become_of_it_and_of_its_owner(server, api, project):
    def renew(worker, attempt, caller=api):
        return caller.post(f"{worker.path}/tokens", json={"run": run.id, "attempt": attempt})

    def write(attempt, as_attempt=None):
        with server.http(ok(renew(worker, attempt))["token"]) as job:
            assert [job.get(path).status_code for path in ("/runs", f"/runs/{other.id}/console")] == [403, 403]
            said = {"attempt": as_attempt or attempt, "writer": unique(), "seq": 1, "text": "said\n"}
            return job.post(f"{run.path}/console", json=said)

    worker, owner = Worker(api), unique("owner")
    other = Worker(api).submit(project)
    with server.http(new_token(api, owner, "submit")) as own:
        ok(own.post("/jobs", json={"project": project, "queue": worker.queue, "command": ["train"]}))
    run = worker.take()
    refused(renew(worker, 2), 404, "was not given")
    refused(renew(Worker(api), 1), 404, "was not given")
    with server.http(new_token(api, unique("stranger"), "work")) as stranger:
        refused(renew(worker, 1, stranger), 403, "belongs to")

    run.finish("interrupted")
    ok(write(1))
    run = worker.take()
    refused(write(1), 409, "has taken over")
    refused(write(1, as_attempt=2), 403, "belongs to attempt 1")
    ok(api.post(f"/users/{owner}/disable", json={}))
    run.finish("cancelled")
    ok(write(2))
