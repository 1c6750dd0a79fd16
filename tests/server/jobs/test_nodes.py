from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.rest import Run, Worker, file_spec, ok, refused, upload
from tests.support.waiting import wait_for


def hosts(api, count, **body):
    first = Worker(api, host="h0", **body)
    return [first, *(Worker(api, first.queue, host=f"h{rank}", **body) for rank in range(1, count))]


def start(workers, project, **body):
    workers[0].submit(project, nodes=len(workers), **body)
    assignments = [worker.claim() for worker in workers]
    assert sorted(found["node"] for found in assignments) == list(range(len(workers)))
    return Run(workers[0].api, assignments[0]["run"])


def beat(run, node):
    return ok(run.api.post(f"{run.attempt_path}/heartbeat", params={"node": node}))["stop"]


def report(run, node, **body):
    return ok(run.api.put(f"{run.attempt_path}/nodes/{node}", json=body))


def test_a_job_starts_on_all_its_workers_or_on_none(api, project):
    first, second = hosts(api, 2, gpus=1)
    blocker = second.submit(project, gpus=1, queue=second.id)
    running = second.take(free_gpus=1)
    job = first.submit(project, gpus=1, nodes=2)
    assert (running.id, first.claim(free_gpus=1)) == (blocker.id, None)
    running.finish()
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda worker: worker.claim(free_gpus=1, wait=50, key="k"), (first, second)))
    assert {(one["run"]["id"], one["run"]["attempt"]) for one in found} == {(job.id, 1)}
    assert sorted(one["node"] for one in found) == [0, 1]
    assert [worker.claim(key="k")["node"] for worker in (first, second)] == [one["node"] for one in found]
    assert {node["host"] for node in job.attempts()[0]["nodes"]} == {"h0", "h1"}


def test_claims_that_race_never_give_a_worker_more_than_it_has(api, project):
    workers = hosts(api, 5, gpus=1)
    for nodes in (2, 3, 2, 1):
        workers[0].submit(project, gpus=1, nodes=nodes)
    with ThreadPoolExecutor(5) as pool:
        found = list(pool.map(lambda worker: worker.claim(free_gpus=1, wait=50), workers))
    assert len({(one["run"]["id"], one["node"]) for one in found}) == 5
    assert sum({one["run"]["id"]: one["job"]["nodes"] for one in found}.values()) == 5


def test_the_attempt_finishes_with_its_last_node(api, project):
    workers = hosts(api, 2)
    run = start(workers, project)
    assert run.finish(node=1)["status"] == run.finish(node=1)["status"] == "running"
    assert beat(run, 0) is None
    assert workers[1].submit(project).id == workers[1].take().id
    assert run.finish(node=0)["status"] == run.finish(node=1)["status"] == "finished"


def test_the_cause_is_the_first_failure_and_not_the_collective_error_that_arrives_before_it(api, project):
    run = start(hosts(api, 3), project)
    echo = {"outcome": "failed", "cause": "peer_failed", "error": "Connection closed by peer"}
    assert report(run, 0, ending=echo)["stop"] == beat(run, 2) == "peer_stopped"
    run.finish(node=0, **echo)
    run.finish("interrupted", node=2, cause="peer_stopped")
    ended = run.finish("failed", node=1, cause="out_of_memory", exit_code=1, error="MemoryError")
    assert (ended["status"], ended["cause"]) == ("failed", "out_of_memory")
    assert all(word in ended["error"] for word in ("node 1", "MemoryError"))
    assert [event["node"] for event in run.events("node_stopped")] == [0, 2, 1]


def test_a_worker_that_restarts_ends_only_its_node(api, project):
    workers = hosts(api, 2)
    run = start(workers, project)
    workers[1].register()
    assert (run.view()["status"], beat(run, 0)) == ("running", "peer_stopped")
    ended = run.finish("failed", node=0, cause="peer_failed")
    assert (ended["status"], ended["cause"]) == ("queued", "worker_stopped")


def test_a_node_that_was_not_picked_up_is_not_waited_for_once_another_has_failed(api, project):
    first, second = hosts(api, 2)
    first.submit(project, nodes=2)
    assert first.take().finish("failed", node=0, cause="setup")["status"] == "failed"
    assert second.claim() is None


def test_a_lost_node_stops_the_others_and_is_the_cause(hasty_server, project):
    workers = hosts(hasty_server.api, 2)

    def started():  # On a loaded machine, the short leases may run out before both have claimed.
        for worker in workers:
            worker.beat()
        found = [worker.claim() for worker in workers]
        return all(found) and [one["node"] for one in found] == [0, 1] and Run(hasty_server.api, found[0]["run"])

    workers[0].submit(project, nodes=2)
    run = wait_for(started, "both nodes to start")
    wait_for(lambda: beat(run, 0) == "peer_stopped", "node 0 to be told to stop")
    run.finish("failed", node=0, cause="peer_failed")
    run.wait_until("queued")
    assert run.view()["cause"] == "lease_expired"


def test_nodes_that_were_all_silent_go_on_when_they_are_heard_again(api, project):
    run = start(hosts(api, 2), project)
    for node in (0, 1):
        ended = run.finish("interrupted", node=node, cause="lease_expired")
    assert ended["status"] == "queued"
    assert (beat(run, 1), beat(run, 0), run.view()["status"]) == (None, None, "running")


def test_a_cancel_ends_the_run_when_every_node_has_stopped(api, project):
    run = start(hosts(api, 2), project)
    run.cancel()
    assert beat(run, 0) == beat(run, 1) == "cancelled"
    assert [run.finish("cancelled", node=node)["status"] for node in (1, 0)] == ["running", "cancelled"]
    assert run.view()["error"] is None
    refused(api.post(f"{run.attempt_path}/heartbeat", params={"node": 2}), 409, code="unknown_node")


def test_a_scheduler_takes_all_the_nodes_in_one_claim(api, project):
    slurm = Worker(api, slurm=True)
    slurm.submit(project, nodes=2, gpus=8)
    run = slurm.take()
    assert slurm.claim() is None
    for node in (1, 0):
        ok(api.post(f"{run.attempt_path}/begin", json={"host": f"n{node}", "node": node}))
    assert [node["host"] for node in run.attempts()[0]["nodes"]] == ["n0", "n1"]
    assert run.finish()["status"] == "finished"


def test_shares_of_a_gpu_are_claimed_while_they_fit(api, project):
    worker = Worker(api, gpus=1, splits_slots=True)
    half, large, small = (worker.submit(project, gpus=share) for share in (0.5, 0.75, 0.25))
    assert worker.take(free_gpus=1).id == half.id
    listed = worker.beat(holding=[{"run": half.id, "attempt": 1, "gpus": [0], "share": 0.5}])
    assert listed["jobs"][0]["gpu_count"] == 0.5
    assert "enough free GPUs" in large.view()["waiting"]
    assert "pick it up" in small.view()["waiting"]
    assert worker.take(free_share=0.5).id == small.id


@pytest.mark.parametrize("wrong", [{"gpus": 1.5}, {"gpus": 0.001}, {"gpus": "1"}, {"gpus": True}, {"nodes": 0}])
def test_impossible_resources_are_refused(api, project, wrong):
    refused(api.post("/jobs", json={"project": project, "command": ["x"], **wrong}), 422, *wrong)


def test_more_nodes_than_exist_is_said_at_once_even_of_a_job_that_waits_for_another(project, worker, run):
    for job in (worker.submit(project, nodes=3), worker.submit(project, nodes=3, after=[run.id])):
        assert "needs 3 nodes" in job.view()["waiting"]


def test_a_nodes_model_file_is_outdated_only_if_it_was_a_copy_of_one_that_is_replaced(api, project):
    run = start(hosts(api, 2), project)

    def store(node, contents):
        files = [file_spec(path, data) | {"modified": "2026-01-01T00:00:00Z"} for path, data in contents.items()]
        part = ok(api.post(f"{run.path}/outputs", json={"attempt": 1, "node": node, "files": files}))
        upload(api, project, part["missing"], contents.values())
        for _ in range(2):
            ok(api.put(f"{run.path}/outputs", json={"attempt": 1, "node": node, "parts": [part["id"]]}))

    for node in (0, 1):
        store(node, {"copy.pt": b"old", "frozen.pt": b"same", "shard.pt": b"%d" % node, "log": b"old"})
    store(0, {"copy.pt": b"new", "frozen.pt": b"same", "shard.pt": b"new", "log": b"new"})
    listed = ok(api.get(f"{run.path}/files"))["items"]
    assert [file["path"] for file in listed if file["outdated"]] == ["node-1/copy.pt"]
