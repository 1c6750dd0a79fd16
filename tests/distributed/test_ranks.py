"""The SDK's calls on several ranks, each a real process."""

import hashlib
import re
import signal

import numpy as np
import pytest

import epochal
from tests.distributed.launcher import saved_steps
from tests.support.waiting import wait_for

DRAWING = """
    if rank == 1:  # It is on another host, with no token.
        socket.gethostname = lambda: "elsewhere"
        os.environ.update(EPOCHAL_HOME="elsewhere", EPOCHAL_TOKEN="none")
    random.seed(rank), numpy.random.seed(rank), torch.manual_seed(rank)
    with epochal.init(id=ID, resume="allow") as run:
        state = {"weight": numpy.zeros(50_000)}
        restored = run.restore(state)
        for step in range(restored.step + 1 if restored else 1, 3 + bool(restored)):
            say(step, state["weight"][-1], random.random(), numpy.random.rand(), torch.rand(1).item())
            state["weight"] += float(os.environ["GAIN"])
            run.save(state, step)
"""


def test_ranks_share_one_run_and_stop_at_the_same_step(launch, client):
    ranks = launch.script(
        """
        with epochal.init(project=ID, config={"mine": rank}) as run:
            torch.distributed.init_process_group("gloo")
            say(run.id, run.config, run.url, run.attempt)
            ask = lambda _: run.should_stop or epochal.init().should_stop
            loader = torch.utils.data.DataLoader([0], num_workers=1, collate_fn=ask, multiprocessing_context="fork")
            assert list(loader) == [False] and run.rank == rank
            for step in range(1, 100):
                run.log({"rank": rank}, step=step)
                if (rank, step) == (2, 3):
                    signal.raise_signal(signal.SIGTERM)
                if run.should_stop:
                    break
            run.save({"rank": rank}, step)
            say(step)
        torch.distributed.barrier()
        """,
        size=3,
    ).wait()

    run = client.run(ranks.said[0][0][0])
    assert ranks.said == [[[run.id, {"mine": 0}, run.url, 1], [3]]] * 3
    assert [other.id for other in client.runs(run.project)] == [run.id]
    assert (run.status, run.scalars("rank").values.tolist(), saved_steps(run)) == ("cancelled", [0, 0, 0], [3])


def test_ranks_save_at_the_same_steps_by_rank_0s_clock_and_for_any_ranks_stop(launch, client, project):
    ranks = launch.script(
        """
        with epochal.init(id=ID, save_every=1e-6 if rank else "1h") as run:
            for step in range(1, 100):
                if rank == 0 and step in (2, 3):
                    run.save_every = 1e-6 if step == 2 else None
                if (rank, step) == (1, 4):
                    signal.raise_signal(signal.SIGTERM)
                if run.should_save:
                    say(step)
                    run.save({"step": step}, step)
        say("the end")
        """
    ).wait()
    assert ranks.said == [[[2], [4]]] * 2
    assert (client.run(project).status, saved_steps(client.run(project))) == ("cancelled", [2, 4])


def test_all_fall_back_to_one_checkpoint_with_their_own_random_state_on_any_host(launch, server):
    first = launch.script(DRAWING, GAIN="0.37").wait().said
    assert first[0][1] != first[1][1]
    newest = hashlib.sha256(np.full(50_000, 0.74).tobytes()).hexdigest()
    (blob,) = [path for path in server.blob_files() if newest in path.name]
    blob.write_bytes(bytes(blob.stat().st_size))

    second = launch.script(DRAWING, GAIN="1").wait()
    assert [said[0] for said in second.said] == [said[1] for said in first]
    assert "step 2 is damaged" in second.outputs[0]
    assert "world size" not in second.outputs[0]

    grown = launch.script(DRAWING, GAIN="1", size=3).wait()
    assert ["world size" in text for text in grown.outputs] == [
        True,
        False,
        False,
    ]


def test_offline_ranks_restore_states_and_files(launch):
    ranks = launch.script(
        """
        with epochal.init(id=ID) as run:
            run.save({"count": 7}, 1, {"loss": float("nan")})
            Path("shards").mkdir(exist_ok=True)
            Path(f"shards/{rank}").write_text(f"of {rank}")
            run.save_files("shards", 2)
        with epochal.init(id=ID, resume="must") as run:
            state = {"count": 0}
            say(run.restore(state).step, state, run.restore_files(f"back{rank}").step)
            say(sorted(file.read_text() for file in Path(f"back{rank}").iterdir()))
        """,
        EPOCHAL_MODE="offline",
    ).wait()
    assert ranks.said == [[[1, {"count": 7}, 2], [["of 0", "of 1"]]]] * 2


def test_a_folder_is_gathered_from_hosts_that_share_none(launch, client, project, tmp_path):
    ranks = launch.script(
        """
        os.environ["LOCAL_WORLD_SIZE"] = "1"
        folder = Path(f"host{rank}")
        with epochal.init(id=ID) as run:
            for step in (1, 2):
                run.restore_files(folder)  # Each host then has an old copy of the other's shard.
                (folder / "empty").mkdir(parents=True, exist_ok=True)
                (folder / "empty" / str(rank)).touch()
                (folder / f"shard{rank}").write_text(f"{rank} at {step}" * 20_000)
                (folder / "index").write_text(f"{rank} at {step}")
                run.save_files(folder, step)
            if rank:
                (folder / "broken").symlink_to("nowhere")
            say(caught(lambda: run.save_files(folder, 3)), run.should_stop)
        """
    ).wait()

    newest = client.run(project).checkpoint("latest").download(tmp_path / "got")
    assert {str(path.relative_to(newest)): path.read_text() for path in newest.rglob("*") if path.is_file()} == {
        **{f"shard{rank}": f"{rank} at 2" * 20_000 for rank in (0, 1)},
        "index": "0 at 2",
        "empty/0": "",
        "empty/1": "",
    }
    for ((error, stops),) in ranks.said:
        assert (bool(re.match("CheckpointError: .*rank 1.*broken", error)), stops) == (True, False)


def test_an_error_on_one_rank_is_raised_on_all(launch, client, project):
    ranks = launch.script(
        """
        token, os.environ["EPOCHAL_TOKEN"] = os.environ["EPOCHAL_TOKEN"], "wrong"
        say(caught(epochal.init))
        torch.distributed.init_process_group("gloo")
        os.environ["EPOCHAL_TOKEN"] = token
        run = epochal.init(id=ID)

        from torch.distributed.fsdp import FullyShardedDataParallel
        from torch.distributed.optim import ZeroRedundancyOptimizer
        old = FullyShardedDataParallel(torch.nn.Linear(2, 2), device_id=torch.device("cpu"))
        say(caught(lambda: run.save({"model": old}, 1)))
        model = torch.nn.Linear(2, 2)
        zero = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam)
        say(caught(lambda: run.save({"model": model, "optimizer": zero}, 1)))
        zero.consolidate_state_dict()
        run.save({"model": model, "optimizer": zero}, 1)
        say(caught(lambda: run.restore({"model": old})))
        say(caught(lambda: run.restore({"model": torch.nn.Linear(2, 2 + rank)})))
        say(caught(lambda: run.should_stop if rank else run.save({}, 2)))
        """
    ).wait()

    expected = [
        r"AuthError: ",
        r"CheckpointError: .*sharded with FullyShardedDataParallel.*fully_shard.*save_files",
        r"CheckpointError: .*ZeroRedundancyOptimizer.*consolidate_state_dict",
        r"CheckpointError: .*sharded with FullyShardedDataParallel",
        r"CheckpointError: .*Cannot load the part 'model'",
        r"RankError: Rank 0 is in save, but rank 1 is in should_stop",
    ]
    for said in ranks.said:
        for (error,), pattern in zip(said, expected, strict=True):
            assert re.match(pattern, error)
    assert "On rank 1: " in ranks.said[0][4][0]
    assert saved_steps(client.run(project)) == [1]


@pytest.mark.parametrize(
    ("rank_0", "code"),
    [("run.should_stop", 1), ("Path('ready').touch(); time.sleep(100)", -signal.SIGTERM)],
    ids=["in a call", "ended by the launcher"],
)
def test_a_rank_that_crashes_fails_the_run(launch, client, project, tmp_path, rank_0, code):
    ranks = launch.script(
        f"""
        with epochal.init(id=ID) as run:
            if rank:
                raise KeyError("a bad batch")
            {rank_0}
        """
    )
    if code < 0:
        ranks.ranks[1].wait()
        wait_for((tmp_path / "ready").exists)
        ranks.ranks[0].popen.terminate()
    ranks.wait(code, 1)

    details = client.run(project).details()
    assert details["status"] == "failed"
    assert re.fullmatch(r"Rank 1 failed: Traceback.*KeyError: 'a bad batch'\n", details["error"], re.DOTALL)


def test_nobody_waits_for_a_rank_that_is_dead_or_never_comes(launch):
    script = """
        run = epochal.init()
        run.should_stop
        if rank == 0:
            {}
            Path("done").touch()
        else:
            {}
        """
    ask = "say(caught(lambda: run.save({}, 1)))"
    killed = launch.script(script.format("signal.raise_signal(signal.SIGKILL)", ask)).wait(-signal.SIGKILL, 0)
    assert "Rank 0 died" in killed.said[1][0][0]

    impatient = f"run._ranks._settings.rank_timeout = 0.1; {ask}"
    stuck = launch.script(script.format(impatient, "wait_for(Path('done').exists)")).wait()
    assert all(part in stuck.said[0][0][0] for part in ("Rank 1", "save", "0.1 s"))


def test_init_on_rank_0_alone_hangs_nothing(launch, client, project):
    ranks = launch.script(
        """
        if rank == 0:
            with epochal.init(id=ID + "-declared", distributed=False) as run:
                run.save({}, 1)
            say("undeclared")
            with epochal.init(id=ID) as run:
                run.save({}, 1)
                Path("alone").touch()
                wait_for(Path("refused").exists)
            Path("ended").touch()
        else:
            wait_for(Path("alone").exists)
            say(caught(epochal.init))
            Path("refused").touch()
            wait_for(Path("ended").exists)
            say(epochal.init().id)
        """,
        EPOCHAL_JOIN_TIMEOUT="0.1",
    ).wait()

    declared, undeclared = ranks.outputs[0].split("undeclared")
    assert ("goes on alone" in declared, "goes on alone" in undeclared) == (False, True)
    assert "rank 0" in ranks.said[1][0][0]
    assert ranks.said[1][1] == [project], "a rank that only logs may come after the end"
    assert (client.run(project).status, saved_steps(client.run(project))) == ("finished", [1])


def test_a_rank_outside_the_world_is_refused(monkeypatch):
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(epochal.UsageError, match="RANK is '2' and WORLD_SIZE is '2'"):
        epochal.init()


@pytest.mark.exhaustive
def test_what_another_rank_or_a_forked_child_loads_is_on_the_runs_record(launch, client):
    ranks = launch.script(
        """
        import multiprocessing
        if rank == 0:
            with epochal.init(project=ID, id=f"{ID}-source", distributed=False) as source:
                for step in (1, 2, 3):
                    source.save({"w": numpy.zeros(1)}, step)
            Path("saved").touch()
        wait_for(Path("saved").exists)
        def load(step):
            epochal.Client().run(f"{ID}-source").checkpoint(step).load({"w": numpy.zeros(1)})
        if rank:
            load(1)
        with epochal.init(project=ID, id=ID) as run:
            if rank:
                load(2)
            else:
                child = multiprocessing.get_context("fork").Process(target=load, args=(3,))
                child.start(), child.join()
            run.save({"w": numpy.ones(1)}, 1)
            say(run.id)
        """
    ).wait()
    inputs = client.run(ranks.said[0][0][0]).lineage()["inputs"]
    assert sorted(use["item"]["step"] for use in inputs) == [1, 2, 3]
