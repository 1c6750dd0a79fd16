"""Jobs of two nodes, on workers that share this host and no folder."""

import json
import os
import signal
from contextlib import ExitStack

import pytest

import epochal
from epochal._spool import parts
from tests.support.processes import Server, Worker
from tests.support.waiting import wait_for
from tests.worker.jobs import Jobs, causes, ended, output, saved_though_killed, unique_queue

TRAINING = """
import os, time, epochal
run = epochal.init()
import torch
torch.distributed.init_process_group("gloo")
state = {"weight": torch.zeros(1)}
restored = run.restore(state)
step = restored.step if restored else 0
if restored:
    print("restored", step, state["weight"].item())
    torch.distributed.barrier()
    if run.rank == 1:
        raise ValueError("only here")
while not run.should_stop:
    share = torch.tensor([run.rank + 1.0])
    torch.distributed.all_reduce(share)
    state["weight"] += share
    step += 1
    open(os.environ["SHARED"] + "/waiting", "w").close()
    time.sleep(0.02)
run.save(state, step=step)
print("saved", step)
"""


@pytest.fixture(scope="module")
def queue(server, tmp_path_factory):
    name = unique_queue()
    with ExitStack() as stack:
        for _ in range(2):
            stack.enter_context(Worker(server, tmp_path_factory.mktemp("node"), "--queue", name, "--slots", "2"))
        yield name


@pytest.fixture
def jobs(server, queue, project, tmp_path):
    with epochal.Client(server.url, server.token) as client:
        jobs = Jobs(client, project, queue, tmp_path / "shared")
        yield jobs
        jobs.go()


def test_two_jobs_share_hosts_and_each_node_has_its_variables_and_system_series(jobs):
    script = """
        import json, os, socket, time
        names = "NNODES NODE_RANK MASTER_ADDR MASTER_PORT PET_NNODES PET_NPROC_PER_NODE GLOO_SOCKET_IFNAME RANK"
        if os.environ["NODE_RANK"] == "0":
            held = socket.socket()
            held.bind(("", int(os.environ["MASTER_PORT"])))
        with open("%(SHARED)s/%(EPOCHAL_RUN_ID)s-%(NODE_RANK)s" % os.environ, "w") as file:
            json.dump([os.environ.get(name) for name in names.split()], file)
        while not os.path.exists(os.environ["SHARED"] + "/go"):
            time.sleep(0.05)
    """
    first = jobs.python(script, nodes=2, env={"EPOCHAL_SYSTEM_SECONDS": "0.2"})
    second = jobs.python(script, nodes=2, env={"PET_NPROC_PER_NODE": "3", "NODE_RANK": "7"})
    wait_for(lambda: len(list(jobs.shared.iterdir())) == 4, "all four nodes")
    series = {"system/node0/cpu_percent", "system/node1/cpu_percent", "system/node1/process_memory_bytes"}
    wait_for(lambda: series <= set(first.details()["summary"]), "each node's series")
    jobs.go()

    ports = set()
    for run, ranks in ((first, "1"), (second, "3")):
        assert ended(run) == ("finished", None)
        seen = [json.loads((jobs.shared / f"{run.id}-{node}").read_text()) for node in "01"]
        ports.add(port := seen[0][3])
        assert seen == [["2", node, "127.0.0.1", port, "2", ranks, "lo", None] for node in "01"]
    assert len(ports) == 2


@pytest.mark.slow
def test_ranks_save_together_at_a_cancel_restore_together_and_the_one_that_fails_is_named(jobs, tmp_path):
    (code := tmp_path / "code").mkdir()
    (code / "train.py").write_text(TRAINING)
    run = jobs.submit("torchrun", "train.py", nodes=2, code=code, grace=600)
    jobs.wait_for_file()
    run.cancel()
    assert ended(run) == ("cancelled", "cancelled")
    step = run.checkpoint("latest").step
    assert output(run).count(f"saved {step}\n") == 2

    run.resume()
    assert ended(run) == ("failed", "exit_code")
    assert output(run).count(f"restored {step} {3.0 * step}\n") == 2
    where, _, traceback = run.details()["error"].partition("\n")
    assert "node 1" in where and "rank 1" in where and "ValueError: only here" in traceback


def test_the_cause_is_the_failure_that_came_first_though_its_node_exits_last(jobs):
    script = """
        import atexit, os, signal, sys, time
        failed = os.environ["SHARED"] + "/failed"
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if os.environ["NODE_RANK"] == "1":
            atexit.register(lambda: (open(failed, "w").close(), time.sleep(600)))
            raise KeyError("the real one")
        while not os.path.exists(failed):
            time.sleep(0.02)
        raise RuntimeError("[gloo/transport/tcp/pair.cc:547] Connection closed by peer")
    """
    run = jobs.python(script, nodes=2, grace=600)
    assert ended(run) == ("failed", "exit_code")
    assert "node 1" in (error := run.details()["error"]) and "the real one" in error and "gloo" not in error
    assert [node["cause"] for node in run.attempts()[0]["nodes"]] == ["peer_failed", "exit_code"]


@pytest.mark.parametrize("launch", ["GROUP_WORLD_SIZE=1 sleep 600", "sh -c 'sleep 600; true' torchrun --standalone"])
def test_nodes_that_would_each_train_alone_are_stopped(jobs, launch):
    run = jobs.shell(f"{launch}; true", nodes=2)
    assert ended(run) == ("failed", "setup")


def test_without_ranks_node_0_writes_the_run_and_a_stop_signals_no_node_while_one_listens(jobs):
    script = """
        import os, time, epochal
        run, shared = epochal.init(), os.environ["SHARED"]
        run.log({"node": int(os.environ["NODE_RANK"])})
        print("a line in", end="")
        time.sleep(0.6)
        print(" two pieces")
        if run.rank == 0:
            run.should_stop
            open(shared + "/waiting", "w").close()
            while not run.should_stop:
                time.sleep(0.02)
        while not os.path.exists(os.environ["EPOCHAL_JOB"] + "/stop"):
            time.sleep(0.02)
        time.sleep(0.6)
        print("unharmed")
    """
    run = jobs.python(script, nodes=2)
    jobs.wait_for_file()
    run.cancel()
    assert ended(run) == ("cancelled", "cancelled")
    assert run.scalars("node").values.tolist() == [0]
    assert {"[node 0] a line in two pieces", "[node 1] a line in two pieces"} <= set(output(run).splitlines())
    assert "".join(run.logs(node=0)).count("two pieces") == 1
    assert output(run).count("unharmed") == 2
    with pytest.raises(epochal.ApiError) as refusal:
        list(run.logs(node=2))
    assert refusal.value.field == "node"


def test_what_each_node_writes_is_kept_and_the_next_attempt_has_it_on_all(jobs):
    script = """
        if [ $EPOCHAL_ATTEMPT = 2 ]; then cat last.ckpt own shard-1; fi
        if [ $NODE_RANK = 0 ]; then echo "weights $EPOCHAL_ATTEMPT" > last.ckpt; fi
        echo "own $NODE_RANK" > own
        if [ $EPOCHAL_ATTEMPT = 1 ]; then echo "shard $NODE_RANK" > shard-$NODE_RANK; fi
        touch "$SHARED/$EPOCHAL_ATTEMPT-$NODE_RANK"
        until [ -e "$SHARED/$EPOCHAL_ATTEMPT-$((1 - NODE_RANK))" ]; do sleep 0.02; done
        [ $EPOCHAL_ATTEMPT = 2 ]
    """
    run = jobs.shell(script, nodes=2, retries=1)
    assert ended(run) == ("finished", None)
    for node in (0, 1):
        assert "".join(run.logs(node=node)) == f"weights 1\nown {node}\nshard 1\n"
    run.download_files(jobs.shared / "files")
    kept = {file["path"]: (jobs.shared / "files" / file["path"]).read_text() for file in run.files()}
    assert kept == {
        "last.ckpt": "weights 2\n",
        "own": "own 0\n",
        "shard-0": "shard 0\n",
        "node-1/own": "own 1\n",
        "node-1/shard-1": "shard 1\n",
    }


@pytest.mark.slow
def test_a_killed_worker_uses_no_retry_whatever_the_other_node_dies_of(own, start_worker):
    workers = {name: start_worker(name=name) for name in ("first", "second")}
    script = """
        [ $EPOCHAL_ATTEMPT = 2 ] && exit 0
        echo $NODE_RANK > written
        if [ $NODE_RANK = 1 ]; then echo $$ > "$SHARED/pid"; mv "$SHARED/pid" "$SHARED/waiting"; exec sleep 600; fi
        until [ -e "$SHARED/waiting" ]; do sleep 0.02; done
        while kill -0 $(cat "$SHARED/waiting"); do sleep 0.02; done
        exit 3
    """
    run = own.shell(script, nodes=2)
    own.wait_for_file()
    victim = workers[run.attempts()[0]["nodes"][1]["worker"].rpartition("-")[2]]
    victim.kill()
    wait_for(lambda: run.attempts()[0]["nodes"][0]["cause"], "node 0 to end")
    victim.start()

    assert ended(run) == ("finished", None)
    assert causes(run) == ["worker_died", None]
    assert [file["path"] for file in run.files()] == ["node-1/written", "written"]


def test_each_node_gets_the_inputs(jobs, saved_input):
    run = jobs.shell('cp m/model.bin "$SHARED/$NODE_RANK"', nodes=2, inputs={"m": saved_input})
    assert ended(run) == ("finished", None)
    assert [(jobs.shared / node).read_text() for node in "01"] == ["weights"] * 2
    assert run.files() == []


def test_a_node_gets_its_own_model_file_back_though_another_has_changed_the_one_of_that_name(jobs):
    script = """
        case $EPOCHAL_ATTEMPT$NODE_RANK in
            1?) echo $NODE_RANK > part.pt ;;
            20) echo new > part.pt ;;
            3?) cat part.pt > "$SHARED/$NODE_RANK" ;;
        esac
    """
    run = jobs.shell(script, nodes=2)
    for _ in range(2):
        assert ended(run) == ("finished", None)
        run.resume()
    assert ended(run) == ("finished", None)
    assert [(jobs.shared / node).read_text() for node in "01"] == ["new\n", "1\n"]


@pytest.mark.exhaustive
def test_the_workers_complete_a_checkpoint_whose_ranks_were_killed_in_its_upload(jobs, tmp_path):
    assert saved_though_killed(jobs, tmp_path) == [0.5, 1.5]


@pytest.mark.exhaustive
@pytest.mark.parametrize("stage", ["writing.write_snapshot", "_blobs.send"])
def test_a_host_that_dies_in_a_save_does_not_hold_up_the_others(tmp_path, stage):
    script = f"""
        import os, pathlib, signal, time, numpy, torch, epochal
        from epochal import _blobs
        from epochal._tracking import writing
        def freeze(*_):
            pathlib.Path(os.environ["SHARED"], "waiting").touch()
            os.kill(os.getpid(), signal.SIGSTOP)
            time.sleep(1000)
        if rank := int(os.environ["NODE_RANK"]):
            {stage} = freeze
        epochal.init(rank=rank, world_size=2).save({{"own": epochal.per_rank(numpy.full(100_000, rank + 0.5))}}, 1)
        time.sleep(1000)
    """
    with ExitStack() as stack:
        server = stack.enter_context(Server(tmp_path / "server", EPOCHAL_LEASE_SECONDS=8))
        workers = {
            name: stack.enter_context(Worker(server, tmp_path / name, "--name", name, EPOCHAL_PEER_TIMEOUT="2"))
            for name in ("first", "second")
        }
        jobs = Jobs(stack.enter_context(epochal.Client(server.url, server.token)), "p", "default", tmp_path / "shared")
        run = jobs.python(script, nodes=2, grace=600, env={"EPOCHAL_HANG_TIMEOUT": "600"})
        jobs.wait_for_file()
        victim = workers[run.attempts()[0]["nodes"][1]["worker"]]
        stack.callback(victim.kill)
        os.kill(victim.pid, signal.SIGSTOP)
        wait_for(lambda: run.attempts()[0]["outcome"], "the attempt to end", timeout=parts.WAIT_SECONDS)
        assert (run.attempts()[0]["outcome"], run.checkpoints()) == ("interrupted", [])


@pytest.mark.exhaustive
def test_every_node_gets_a_stored_secret_and_masks_it(jobs):
    jobs.client.set_secret("KEY", "s3cr3t-value", project=jobs.project)
    run = jobs.shell('echo "${#KEY} $KEY"', nodes=2, secrets=["KEY"])
    assert ended(run) == ("finished", None)
    assert ["".join(run.logs(node=node)) for node in (0, 1)] == ["12 ***\n"] * 2
