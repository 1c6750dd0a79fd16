"""The checkpoints that a job reads, and what its token may do with them."""

import pytest
from pydantic import ValidationError

from epochal.protocol.jobs import SubmitJob
from tests.support.rest import Run, Worker, new_token, ok, refused, unique
from tests.support.waiting import wait_for

BEST = {"last": 1, "best": [{"metric": "acc", "mode": "max"}]}


def steps(job):
    return {used["path"]: used["step"] for used in job.view()["inputs"]}


def submit(api, project, **body):
    return api.post("/jobs", json={"project": project, "command": ["x"], "queue": unique(), **body})


@pytest.mark.parametrize("given", [{"input": "./a/b/=r:x:step:5"}, {"input": ["a/b=r:x:step:5"]}])
def test_the_flags_spelling_is_a_key(given):
    assert SubmitJob.model_validate({"project": "p", "command": ["x"], **given}).inputs == {"a/b": "r:x:step:5"}


@pytest.mark.parametrize(
    "given",
    [["../m=@a"], ["/m=@a"], [".=@a"], ["=@a"], ["m"], ["m=run"], ["m=@a", "m=@b"], ["m=@a", "m/n=@a"], [1], 1],
)
def test_a_bad_input_is_refused(given):
    with pytest.raises(ValidationError):
        SubmitJob(project="p", command=["x"], inputs=given)


def test_an_input_is_resolved_at_the_first_start_and_kept_until_the_end(api, project, worker, start):
    source = start(name="train", policy=BEST)
    job = worker.submit(project, after="train", inputs={"best": "train:best", "early": "train:step:1"}, retries=1)
    for step, acc in ((1, 0.1), (2, 0.9), (3, 0.2)):
        source.save(step, {"acc": acc})
    source.finish()
    assert source.kept() == {1: [f"input:{job.id}"], 2: ["best:acc"], 3: ["last"]}
    assert job.view()["job"]["inputs"] == {"best": f"{source.id}:best", "early": f"{source.id}:step:1"}
    assert steps(job) == {"best": None, "early": None}
    refused(api.delete(source.path), 409, job.id)

    worker.take().finish("failed")
    source.reopen().save(4, {"acc": 1})
    assignment = worker.claim()
    assert steps(job) == {"best": 2, "early": 1}
    best = assignment["run"]["input_checkpoints"]["best"]
    assert job.download(best["id"]).content == source.weights(2)
    Run(api, assignment["run"]).finish()
    wait_for(lambda: list(source.kept()) == [4], "the inputs to be released")
    assert steps(job) == {"best": 2, "early": 1}
    refused(api.post(f"{job.path}/resume"), 410, code="pruned")


def test_a_resumed_job_and_a_fork_get_the_same_checkpoint(api, project, worker, start):
    source = start(policy={"last": 1})
    source.save(1)
    worker.submit(project, inputs={"m": f"{source.id}:latest"})
    job = worker.take()
    job.save(1)
    source.save(2)
    job.finish("failed")
    wait_for(lambda: list(source.kept()) == [2], "the input to be released")
    ok(api.post(f"{job.path}/resume"))
    fork = job.fork()
    assert source.kept()[1] == [f"input:{job.id}", f"input:{fork.id}"]
    assert [steps(worker.take()) for _ in range(2)] == [{"m": 1}] * 2


def test_an_input_that_is_given_again_to_a_resume_is_what_it_names_by_then(api, project, worker, start):
    source = start()
    source.save(1)
    given = {"m": f"{source.id}:latest"}
    job = worker.submit(project, inputs=given | {"other": given["m"]})
    worker.take().finish()
    ok(api.post(f"{job.path}/resume", json={"inputs": given}))
    worker.take().finish()
    assert [used["attempt"] for used in job.view()["inputs"]] == [1, 1]
    source.save(2)
    ok(api.post(f"{job.path}/resume", json={"inputs": given, "after": source.id}))
    source.save(3)
    source.finish()
    assert steps(worker.take()) == {"m": 3, "other": 1}


def test_a_worker_of_the_first_release_gets_no_job_that_it_would_run_unprepared(api, project, run):
    run.save(1)
    old = Worker(api, release=None)
    waiting = [old.submit(project, inputs={"m": f"{run.id}:latest"}), old.submit(project, environment="gpu.txt")]
    assert old.submit(project).id == old.take().id
    assert all("newer Epochal" in job.view()["waiting"] for job in waiting)
    new = Worker(api, old.queue)
    assert [new.take().id for _ in waiting] == [job.id for job in waiting]


def test_an_input_that_cannot_come_to_exist_is_refused(api, project, start):
    ended, going, elsewhere = start(policy={"last": 1}), start(), Run.start(api, unique())
    pruned = ended.save(1)
    ended.save(2)
    ended.finish()
    for ref in ("nothing:best", "@nothing", f"{ended.id}:best", f"{ended.id}:step:1", f"{going.id}:lastest"):
        refused(submit(api, project, inputs={"m": ref}, after=[ended.id]), 404, field="inputs")
    refused(submit(api, project, inputs={"m": f"{ended.id}:{pruned['id']}"}), 410, field="inputs")
    refused(submit(api, project, inputs={"m": f"{going.id}:step:x"}), 422)
    refused(submit(api, project, inputs={"m": f"{elsewhere.id}:latest"}), 422, field="inputs")
    ok(submit(api, project, inputs={"m": "@nothing"}, after=[going.id]))


def test_a_job_waits_for_an_input_while_its_run_is_going(project, worker, start):
    source = start(policy={"last": 1})
    job, never = (worker.submit(project, inputs={"m": f"{source.id}:step:{step}"}) for step in (2, 9))
    assert source.id in job.view()["waiting"]
    assert worker.claim() is None
    for step in (1, 2, 3):
        source.save(step)
    source.finish()
    assert steps(worker.take(wait=30)) == {"m": 2}
    never.wait_until("failed")
    assert never.view()["cause"] == "setup"


def test_an_input_that_is_gone_at_the_start_fails_its_job_and_no_other(api, project, worker, run):
    alias = f"/projects/{project}/aliases/live"
    ok(api.put(alias, json={"checkpoint": run.save(1)["id"]}))
    moved = worker.submit(project, inputs={"m": "@live"})
    ok(api.put(alias, json={"checkpoint": run.save(2)["id"]}))
    assert steps(worker.take()) == {"m": 2}
    assert moved.view()["inputs"][0]["run"] == run.id
    job, behind = worker.submit(project, inputs={"m": "@live"}), worker.submit(project)
    following = worker.submit(project, after=[job.id])
    ok(api.delete(alias))
    assert worker.take().id == behind.id
    assert (job.view()["status"], job.view()["cause"], following.view()["status"]) == ("failed", "setup", "cancelled")
    assert "@live" in job.view()["error"]


def test_all_trials_of_a_sweep_read_the_same_checkpoint(api, project, worker, start):
    source = start(name="base", policy={"last": 1})
    source.save(1)
    grid = {"metric": "x", "mode": "max", "method": "grid", "parameters": {"lr": [1, 2]}, "parallel": 1}
    sweep = {"project": project, "command": ["x"], "queue": worker.queue, **grid}
    refused(api.post("/sweeps", json=sweep | {"input": "m=nothing:latest"}), 404, field="inputs")
    ok(api.post("/sweeps", json=sweep | {"input": "m=base:latest"}))
    first = worker.take(wait=30)
    source.save(2)
    first.finish()
    assert steps(worker.take(wait=30)) == {"m": 1}


@pytest.mark.parametrize(("user", "kept"), [("ann", [2, 3]), ("bob", [1, 2, 3])])
def test_a_job_scores_its_input_as_its_submitter_would(server, api, project, worker, user, kept):
    with (
        server.http(new_token(api, "ann", "log")) as ann,
        server.http(new_token(api, user, "submit", "read")) as submitter,
    ):
        source = Run.start(ann, project, policy=BEST)
        source.save(1, {"acc": 0.5})
        used = source.save(2)
        ok(submit(submitter, project, queue=worker.queue, inputs={"m": f"{source.id}:latest"}))
        with server.http(worker.claim()["token"]) as script:
            source.save(3)
            scores = {"json": {"metrics": {"acc": 0.9}}}
            assert ok(script.patch(f"{source.path}/checkpoints/{used['id']}", **scores))["metrics"] == {"acc": 0.9}
            refused(script.patch(f"{source.path}/checkpoints/latest", **scores), 403)
        assert list(source.kept()) == kept


def test_a_colleagues_input_takes_no_room_from_the_owner(server, api, project, start):
    source = start(policy={"last": 2, "max_bytes": 2000})
    source.save(1, files={"model.bin": b"1" * 1000})
    with server.http(new_token(api, "bob", "submit", "read")) as bob:
        ok(submit(bob, project, inputs={"m": f"{source.id}:step:1"}))
    for step in (2, 3):
        source.save(step, files={"model.bin": str(step).encode() * 1000})
    assert list(source.kept()) == [1, 2, 3]


def test_a_job_that_a_narrower_token_changes_reads_less(server, api, project, worker, run):
    with server.http(new_token(api, "bob", "submit", "read")) as bob:
        job = ok(submit(bob, project, queue=worker.queue))
    with server.http(new_token(api, "bob", "submit")) as narrower:
        ok(narrower.patch(f"/runs/{job['id']}", json={"env": {"A": "b"}}))
    with server.http(worker.claim()["token"]) as script:
        refused(script.get(run.path), 403)


def test_a_job_reads_no_more_than_its_submitter(server, api, project, run):
    run.save(1)
    worker = Worker(api)
    with server.http(new_token(api, "bob", "submit", "log")) as bob:
        own = Run.start(bob, project)
        own.save(1)
        for ref in (f"{run.id}:latest", "@live"):
            refused(submit(bob, project, inputs={"m": ref}), 403)
        ok(submit(bob, project, queue=worker.queue))
    with server.http(worker.claim()["token"]) as script:
        assert script.get(f"{own.path}/checkpoints/latest/files/model.bin").content == own.weights(1)
        for path in (run.path, f"{run.path}/checkpoints/latest", f"/projects/{project}/aliases"):
            refused(script.get(path), 403)
