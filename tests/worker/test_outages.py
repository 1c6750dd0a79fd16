"""A server that restarts and a link that is cut, with a short lease."""

import signal

import pytest

from tests.support.processes import EPOCHAL, Process, Server
from tests.support.proxy import Fault, always
from tests.support.rest import Run, new_token, ok
from tests.support.waiting import wait_for
from tests.worker.jobs import TRAINING, WAIT_FOR_GO, WHOLE_CURVE, causes, curve, ended, output, wait_until


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), EPOCHAL_LEASE_SECONDS=3) as server:
        yield server


def in_job_folder(worker, pattern):
    return list((worker.folder / "jobs").glob(f"*/{pattern}"))


def test_a_server_restart_costs_no_attempt(own, start_worker, server):
    worker = start_worker()
    run = own.python(TRAINING)
    own.wait_for_file()
    server.kill()
    own.go()
    worker.wait_for_output("Trying again")
    server.start()

    assert (ended(run), run.attempt) == (("finished", None), 1)
    assert curve(run) == WHOLE_CURVE
    assert ended(own.shell("true")) == ("finished", None)


def test_a_job_revives_after_a_link_was_cut_for_longer_than_its_lease(proxy, own, start_worker):
    start_worker("--slots", "2", EPOCHAL_URL=proxy.url)
    run = own.shell(f"echo before; {WAIT_FOR_GO}; echo after")
    own.wait_for_file()
    proxy.down = True
    wait_until(run, "queued")
    assert causes(run) == ["lease_expired"]

    proxy.down = False
    wait_until(run, "running")
    own.go()

    assert (ended(run), run.attempt) == (("finished", None), 1)
    assert output(run) == "before\nafter\n"


def test_a_job_that_another_worker_has_taken_over_is_told_to_stop(proxy, own, start_worker, tmp_path):
    cut_off = start_worker(EPOCHAL_URL=proxy.url)
    run = own.python(TRAINING)
    own.wait_for_file()
    wait_for(run.checkpoints, "the checkpoint of step 2")
    (own.shared / "waiting").unlink()
    proxy.down = True
    start_worker(name="second")
    own.wait_for_file()

    proxy.down = False
    # The worker stops it, unless the script hears of the takeover first. Either way its folder is then kept.
    kept = cut_off.wait_for_output(r"epochal sync (.+)\n").group(1)
    assert (run.status, run.attempt) == ("running", 2)
    own.go()

    assert (ended(run), causes(run)) == (("finished", None), ["lease_expired", None])
    assert curve(run) == WHOLE_CURVE
    assert [checkpoint.step for checkpoint in run.checkpoints()] == [2, 4, 6]

    with Process([*EPOCHAL, "sync", kept], cut_off.env, tmp_path / "sync.log") as sync:
        assert sync.wait() == 0, sync.output
    (fork,) = [other for other in own.client.runs(own.project) if other.id != run.id]
    assert (curve(fork), fork.checkpoint("latest").step) == (WHOLE_CURVE[:3], 3)


def test_a_restarted_worker_takes_over_the_spool_and_the_job_goes_on(proxy, own, start_worker):
    proxy.rule = always(Fault.DROP_REQUEST, "POST", "/(batch|checkpoints|console)$")
    worker = start_worker(EPOCHAL_URL=proxy.url)
    # The spool also holds the command line, so the marker is not spelled out there.
    run = own.python(TRAINING.replace('print("waiting")', 'print("waiting"); run.log({"marker".upper(): 1})'))
    own.wait_for_file()

    def is_spooled(folder, text):
        return any(text in path.read_bytes() for path in in_job_folder(worker, f"{folder}/*/*/*") if path.is_file())

    wait_for(lambda: in_job_folder(worker, "spool/*/*/checkpoints/*/manifest.json"), "a staged checkpoint")
    wait_for(lambda: is_spooled("spool", b"MARKER") and is_spooled("console/spool", b"waiting"), "spooled records")
    worker.kill()
    assert run.checkpoints() == []

    proxy.rule = None
    own.go()
    worker.start()

    assert (ended(run), causes(run)) == (("finished", None), ["worker_died", None])
    assert run.attempts()[1]["restored_step"] == 2
    assert curve(run) == WHOLE_CURVE
    assert output(run).count("waiting\n") == 2
    wait_for(lambda: not in_job_folder(worker, "*"), "the folders to go")


def test_a_job_that_ended_during_an_outage_is_reported_at_the_workers_next_start(proxy, own, start_worker):
    worker = start_worker(EPOCHAL_URL=proxy.url)
    run = own.shell(f"{WAIT_FOR_GO}; echo done")
    own.wait_for_file()
    proxy.down = True
    own.go()
    wait_for(lambda: in_job_folder(worker, "outcome.json"), "the job to end")
    worker.popen.send_signal(signal.SIGINT)
    worker.wait_for_output("Stopping")
    worker.popen.send_signal(signal.SIGINT)

    assert worker.wait() == 0
    assert "next starts" in worker.output
    proxy.down = False
    worker.start()
    assert (ended(run), run.attempt, output(run)) == (("finished", None), 1, "done\n")


@pytest.mark.exhaustive
def test_spools_arrive_though_the_run_ends_meanwhile_and_also_those_of_a_token_that_the_job_brought(
    proxy, own, start_worker, server
):
    script = """
        import os, sys, time, epochal
        for writer in epochal.init(), epochal.attach(sys.argv[1]):
            writer.log({"weight": 5}, step=1)
        while not os.path.exists(os.environ["SHARED"] + "/go"):
            time.sleep(0.02)
        os._exit(0)
    """
    proxy.rule = always(Fault.DROP_REQUEST, "POST", "/batch$")
    worker, other = start_worker(EPOCHAL_URL=proxy.url), Run.start(server.api, own.project)
    run = own.python(script, other.id, secrets={"EPOCHAL_TOKEN": new_token(server.api, "admin", "read", "log")})
    wait_for(lambda: len({path for *_, path in proxy.faults}) == 2, "both to be in their spools")
    own.go()
    wait_for(lambda: proxy.total(proxy.requests, "/tokens$"), "the worker to take the spools over")
    dropped = len(proxy.faults)
    wait_for(lambda: len(proxy.faults) > dropped, "a try with the new token")
    ok(server.api.post(f"/runs/{run.id}/attempts/1/finish", json={"outcome": "cancelled"}))
    proxy.rule = None

    wait_for(lambda: not in_job_folder(worker, "*"), "the folder to go")
    assert (curve(run), curve(own.client.run(other.id))) == ([(1, 5)], [(1, 5)]), worker.output
