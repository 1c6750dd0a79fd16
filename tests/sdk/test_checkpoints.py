"""Saving, staging, uploading and downloading."""

import contextlib
import hashlib
import math
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import epochal
from epochal._notices import Notices
from epochal._spool.client import SpoolClient
from epochal._spool.spool import Spool
from epochal._threads import Pool
from epochal._transport import Transport
from epochal.protocol import limits
from tests.support.processes import Server
from tests.support.proxy import Fault, always, once
from tests.support.rest import on_disk
from tests.support.waiting import wait_for

BEST = {"last": 1, "best": [{"metric": "loss", "mode": "min"}]}


def noise(seed, size=100_000):
    return np.random.default_rng(seed).integers(0, 256, size, np.uint8)


def staged_bytes(tmp_path):
    total = 0
    for folder, _, names in os.walk(tmp_path / "home"):
        with contextlib.suppress(FileNotFoundError):
            total += sum(Path(folder, name).stat().st_size for name in names if name.endswith(".safetensors"))
    return total


def test_nan_never_ranks(start, client):
    with start(policy=BEST) as run:
        run.save({"w": 0}, 0, {"loss": math.nan})
        run.flush()
        with pytest.raises(epochal.NotFoundError, match="loss"):
            client.run(run.id).checkpoint("best")
        for step, loss in [(1, 0.5), (2, 0.4), (3, -math.inf)]:
            run.save({"w": step}, step, {"loss": loss})
    assert client.run(run.id).checkpoint("best").metrics == {"loss": 0.4}


def test_last_is_enforced_while_the_run_goes_on(start, kept):
    with start(policy={"last": 3}) as run:
        for step in range(10):
            run.save({"w": step}, step)
        assert run.flush() and kept() == [7, 8, 9]


def test_a_score_logged_after_the_save_ranks_it_and_metrics_are_logged_once(start, client, curve):
    with start(policy=BEST) as run:
        run.save({"w": 1}, 10)
        run.log({"loss": 0.1}, 10)
        run.log({"loss": 0.2}, 20)
        run.save({"w": 2}, 20, {"loss": 0.2})
    assert (client.run(run.id).checkpoint().step, curve("loss")) == (10, [(10, 0.1), (20, 0.2)])


def test_a_best_metric_that_matches_nothing_is_reported_to_the_script(start, kept, caplog):
    with start(policy=BEST) as run:
        for step in range(3):
            run.save({"w": step}, step, {"los": step})
    assert kept() == [0, 1, 2] and "No checkpoint" in caplog.text


def test_set_policy_overrides_key_by_key_and_has_a_dry_run(start, client, kept):
    with start(policy={"last": 4, "best": [{"metric": "loss", "mode": "min"}]}) as run:
        for step in range(4):
            run.save({"w": step}, step, {"loss": step})
        state = {"w": None}
        assert (run.load(state, 2).step, state) == (2, {"w": 2})
    handle = client.run(run.id)
    assert [checkpoint.step for checkpoint in handle.set_policy({"last": 1}, dry_run=True)] == [1, 2]
    assert kept() == [0, 1, 2, 3]
    assert [checkpoint.step for checkpoint in handle.set_policy(epochal.Policy(last=2))] == [1]
    assert kept() == [0, 2, 3]
    with pytest.raises(epochal.UsageError, match="Did you mean 'last'"):
        handle.set_policy({"lats": 1})


def test_what_is_saved_is_what_there_was_at_the_call(start, client, tmp_path):
    (tmp_path / "src/sub").mkdir(parents=True)
    (tmp_path / "src/sub/empty").touch()
    array = noise(0)
    with start() as run:
        (tmp_path / "src/model δ.bin").write_text("earlier")
        run.save_files(tmp_path / "src", 1)
        (tmp_path / "src/model δ.bin").write_text("later")
        run.save({"w": array}, 2)
        array[:] = 0
    out = client.run(run.id).checkpoint(1).download(tmp_path / "out")
    assert ((out / "model δ.bin").read_text(), (out / "sub/empty").read_text()) == ("earlier", "")
    client.run(run.id).checkpoint(2).load({"w": array})
    assert np.array_equal(array, noise(0))


def test_bad_saves_raise_and_store_nothing(start, kept, tmp_path, spooled):
    (tmp_path / "empty").mkdir()
    with start() as run:
        for arguments in [([1], 1), ({}, 0.5), ({}, 1, [1]), ({}, 1, dict.fromkeys(map(str, range(10_001)), 0))]:
            with pytest.raises(epochal.UsageError):
                run.save(*arguments)
        for name in ("missing", "empty"):
            with pytest.raises(epochal.CheckpointError, match=name):
                run.save_files(tmp_path / name, 1)
    assert (kept(), spooled()) == ([], [])


def test_unchanged_layers_are_sent_once(start, proxy):
    model = {f"layer{n}": noise(n) for n in range(10)}
    with start() as run:
        for step in range(10):
            model["layer4"] = noise(100 + step)
            run.save({"model": model}, step)
    assert 1.9e6 < proxy.total(proxy.sent, "/blobs/") < 2.1e6


def test_a_cut_upload_goes_on_where_it_was(start, proxy, kept):
    proxy.rule = once(Fault.CUT_REQUEST, "PUT", "/blobs/", skip=2)
    with start() as run:
        run.save({"model": [noise(n) for n in range(200)]}, 1)
    assert kept() == [1] and len(proxy.faults) == 1
    assert proxy.total(proxy.sent, "/blobs/") < 2.4e7  # Only the request that was cut is sent again.


def test_an_upload_that_recovers_counts_as_progress_again(start, proxy, spooled, monkeypatch):
    monkeypatch.setenv("EPOCHAL_MODE", "offline")
    with start() as run:
        run.save({"model": [noise(n) for n in range(70)]}, 1)  # More than one request takes.
    with contextlib.closing(Spool.take_over(*spooled())) as spool, contextlib.closing(Pool("test", 1)) as pool:
        client, gaining = SpoolClient(spool, Transport(), Notices()), []
        client.start()
        while client.send_next():
            pass
        proxy.rule = always(Fault.DROP_REQUEST, "PUT", "/blobs/")
        with pytest.raises(epochal.UnreachableError):
            client.upload_next(pool, pool, lambda _: None)
        proxy.rule = None
        client.upload_next(pool, pool, lambda _: gaining.append(client.is_gaining))
    assert (gaining[0], gaining[-1]) == (False, True)


def test_a_cut_download_goes_on_in_this_process_or_the_next(start, proxy, client, tmp_path):
    data = noise(0, limits.BLOB_BYTES + 1_000_000).tobytes()
    (tmp_path / "model.bin").write_bytes(data)
    with start() as run:
        run.save_files(tmp_path / "model.bin", 1)

    def give_up(size):
        if size:
            raise RuntimeError("killed")

    with epochal.Client() as through_proxy:
        checkpoint = through_proxy.run(run.id).checkpoint(1)
        with pytest.raises(RuntimeError, match="killed"), pytest.MonkeyPatch.context() as patch:
            patch.setattr(Pool, "run_all", lambda _, tasks: [task() for task in tasks])
            client.run(run.id).checkpoint(1).download(tmp_path / "out", progress=give_up)
        [partial] = (tmp_path / "out").iterdir()
        assert partial.name != "model.bin"
        proxy.rule = once(Fault.CUT_REPLY, "POST", "/checkpoints/.*/blobs")
        checkpoint.download(tmp_path / "out")
    assert [(path.name, path.read_bytes() == data) for path in (tmp_path / "out").iterdir()] == [("model.bin", True)]
    assert len(proxy.faults) == 1 and proxy.total(proxy.received, "/checkpoints/.*/blobs") <= 1_500_000


def test_restore_passes_over_a_damaged_checkpoint_and_the_next_save_repairs_it(start, server, client, caplog):
    def state(seed):
        return {"model": [noise(seed), noise(999)]}

    with start() as run:
        run.save(state(1), 1)
        run.save(state(3001), 2)
    [blob] = on_disk(server, noise(3001).tobytes())
    blob.write_bytes(bytes(blob.stat().st_size))
    with start() as run:
        loaded = state(0)
        assert run.restore(loaded).step == 1 and np.array_equal(loaded["model"][0], noise(1))
        assert "step 2 is damaged" in caplog.text
        run.save(state(3001), 3)
    client.run(run.id).checkpoint(2).load(loaded)
    assert np.array_equal(loaded["model"][0], noise(3001))


def test_if_no_checkpoint_loads_restore_raises_and_changes_nothing(start, server, curve):
    with start() as run:
        run.save({"count": 1, "model": [noise(3002), noise(999)]}, 1)
        run.log({"loss": 1}, 2)
    on_disk(server, noise(3002).tobytes())[0].unlink()
    state = {"count": 0, "model": []}
    with start() as run, pytest.raises(epochal.CheckpointError):
        run.restore(state)
    assert (state, curve("loss")) == ({"count": 0, "model": []}, [(2, 1)])


def test_restore_files_leaves_nothing_of_a_damaged_checkpoint(start, server, tmp_path):
    (tmp_path / "src").mkdir()
    with start() as run:
        (tmp_path / "src/z").write_text("older")
        run.save_files(tmp_path / "src", 1)
        (tmp_path / "src/only-in-newer").write_text("whole")
        (tmp_path / "src/z").write_text(run.id)
        run.save_files(tmp_path / "src", 2)
    on_disk(server, run.id.encode())[0].unlink()
    with start() as run:
        assert run.restore_files(tmp_path / "out").step == 1
    assert {path.name: path.read_text() for path in (tmp_path / "out").iterdir()} == {"z": "older"}


def test_a_store_that_takes_nothing_warns_then_fails_loudly_and_prunes_nothing(start, proxy, sync, tmp_path, caplog):
    with (
        Server(tmp_path / "own", EPOCHAL_LOW_SPACE_BYTES=2**62) as server,
        epochal.Client(server.url, server.token) as client,
    ):
        proxy.server = server
        run = start(policy={"last": 1})
        run.save({"w": noise(1)}, 1)
        assert run.flush() and "running low" in caplog.text
        incoming = server.data / "blobs/incoming"
        shutil.rmtree(incoming)
        incoming.touch()
        run.save({"w": noise(2, 8_000_000)}, 2)
        assert run.flush(60) is False
        with pytest.raises(epochal.CheckpointError):
            run.save({"w": noise(3)}, 3)
        with pytest.raises(epochal.CheckpointError):
            run.finish()
        assert [checkpoint.step for checkpoint in client.run(run.id).checkpoints()] == [1]
        incoming.unlink()
        incoming.mkdir()
        sync()
        assert [checkpoint.step for checkpoint in client.run(run.id).checkpoints()] == [3]


def test_a_save_that_the_disk_refuses_is_raised_by_the_next_save_or_finish(script, client, run_id, kept):
    source = """
        import resource
        run = start(policy={"last": 1})
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))
        run.save({"w": np.ones(10**6)}, 1)
        run.flush()
        try:
            run.save({"w": np.ones(1)}, 2)
        except epochal.CheckpointError as error:
            print("raised:", error)
        run.save({"w": np.ones(10**6)}, 3)
        run.finish()
    """
    process = script(source)
    assert process.wait() == 1
    assert re.search(r"raised: .*step 1\b", process.output)
    assert re.search(r"CheckpointError: .*step 3\b", process.output)
    assert (kept(), client.run(run_id).status) == ([2], "failed")


def test_only_a_checkpoint_that_waits_is_synced_and_each_gets_its_true_checksum(
    start, proxy, client, monkeypatch, tmp_path
):
    synced = []
    monkeypatch.setattr("epochal._spool.staging.sync_file", lambda path: synced.append(path.name))
    with start() as run:
        for step in (1, 2):  # The second overwrites the files of the first, and shares a layer with it.
            run.save({"w": [noise(0, 500_000), noise(step, 500_000)]}, step)
            run.flush(60)
        assert synced == []
        proxy.down = True
        run.save({"w": [noise(0, 500_000), noise(3, 500_000)]}, 3)
        wait_for(lambda: "w.safetensors" in synced)
        proxy.down = False
    for checkpoint in client.run(run.id).checkpoints():
        file = checkpoint.download(tmp_path / checkpoint.id) / "w.safetensors"
        assert hashlib.sha256(file.read_bytes()).hexdigest() in {one.sha256 for one in checkpoint._info.files}


def test_a_checkpoint_damaged_in_staging_is_loud_and_displaces_nothing(start, proxy, kept, tmp_path):
    run = start(policy={"last": 1})
    run.save({"w": noise(1)}, 1)
    run.flush()
    proxy.down = True
    run.save({"w": noise(2)}, 2)
    run.flush(0)
    [file] = (tmp_path / "home").rglob("w.safetensors")
    file.write_bytes(bytes(file.stat().st_size))
    proxy.down = False
    with pytest.raises(epochal.SpoolError, match="step 2 was damaged"):
        run.finish()
    assert kept() == [1]


@pytest.mark.parametrize("scored", ["with the save", "before", "after"])
def test_staging_stays_bounded_and_spares_the_best(start, proxy, client, kept, caplog, monkeypatch, tmp_path, scored):
    monkeypatch.setenv("EPOCHAL_STAGING_BYTES", "550000")
    with start(policy=BEST) as run:
        proxy.rule = always(Fault.DROP_REQUEST, "PUT", "/blobs/")
        for step in range(25):
            score = {"loss": abs(step - 7)}
            if scored == "before":
                run.log(score, step)
            run.save({"w": noise(step)}, step, score if scored == "with the save" else None)
            if scored == "after":
                run.log(score, step)
            run.flush(0)
            assert staged_bytes(tmp_path) <= 550_000
        proxy.rule = None
    assert (kept(), staged_bytes(tmp_path)) == ([7, 24], 0)
    assert re.search(r"Dropped .*step 1\b", caplog.text)
    assert len(client.run(run.id).checkpoints(pruned=True)) == 23


def test_a_kill_during_an_upload_lists_nothing_until_the_spool_is_sent(
    script, start, proxy, kept, monkeypatch, tmp_path
):
    source = """
        run = start()
        run.save({"w": np.full(1, 1)}, 1)
        run.flush(60)
        pause("cut")
        run.save({"w": np.full(1, 2)}, 2)
        pause("never")
    """
    process = script(source)
    process.wait_for_output("waiting for cut")
    proxy.rule = always(Fault.CUT_REQUEST, "PUT", "/blobs/")
    (tmp_path / "cut").touch()
    wait_for(lambda: proxy.faults)
    process.kill()
    proxy.rule = None
    assert kept() == [1]
    with start() as run:
        assert run.restore({"w": np.zeros(1)}).step == 2


def test_a_kill_during_the_write_leaves_the_checkpoint_before(script, start, kept, spooled):
    source = """
        run = start()
        run.save({"w": np.full(1, 1)}, 1)
        run.flush(60)
        from epochal._spool.staging import Staged
        Staged.seal = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        run.save({"w": np.full(1, 2)}, 2)
        pause("never")
    """
    assert script(source).wait() == -9
    with start() as run:
        assert run.restore({"w": np.zeros(1)}).step == 1
    assert (kept(), spooled()) == ([1], [])
