"""How a checkpoint's bytes come back: by blobs, from the host's copy or the server, and never half unnoticed."""

import hashlib
import os
import random
import shutil
import threading
import time
from collections import namedtuple

import numpy as np
import pytest

import epochal
from epochal._client import assembling, reading
from epochal._copies import Copies, Place
from epochal._state.loading import Range
from epochal.protocol import limits
from epochal.protocol.files import BlobRef, FileSpec
from tests.support.rest import on_disk

FETCHES = "/checkpoints/.*/blobs"


def noise(seed, size=100_000):
    return np.random.default_rng(seed).integers(0, 256, size, np.uint8)


def state_of(seed):
    return {"step": seed, "model": {"a": noise(seed), "b": noise(seed + 1)}}


def is_equal(state, seed):
    return state["step"] == seed and all(
        np.array_equal(state["model"][k], v) for k, v in state_of(seed)["model"].items()
    )


def crash_after_saving(start, *states):
    with pytest.raises(ZeroDivisionError), start() as run:
        for step, state in enumerate(states, 1):
            run.save(state, step)
        raise ZeroDivisionError


def copied(home):
    return sorted((home / "copies").rglob("model.safetensors"))


def test_a_restart_reads_the_hosts_copy_and_fetches_only_what_is_damaged(start, proxy, tmp_path):
    def fetched():
        before, state = proxy.total(proxy.received, FETCHES), state_of(0)
        run.restore(state)
        assert is_equal(state, 7100)
        return proxy.total(proxy.received, FETCHES) - before

    crash_after_saving(start, state_of(7000), state_of(7100))
    [copy] = copied(tmp_path / "home")
    with start() as run:
        assert fetched() == 0
        copy.write_bytes(copy.read_bytes()[:-1] + b"?")
        assert fetched() == 100_000
        os.truncate(copy, 50_000)
        assert fetched() == 200_000
        copy.unlink()
        assert fetched() > 200_000
    assert list((tmp_path / "home/copies/v1").iterdir()) == []


def test_the_copy_mends_the_servers_damage_but_serves_nobody_whom_it_refuses(start, server, client, run_id, tmp_path):
    crash_after_saving(start, state_of(7200))
    on_disk(server, noise(7200).tobytes())[0].unlink()
    checkpoint, state = client.run(run_id).checkpoint(1), state_of(0)
    checkpoint.load(state)
    assert is_equal(state, 7200)
    client.run(run_id).delete()
    with pytest.raises(epochal.NotFoundError):
        checkpoint.download(tmp_path / "out")


def test_copies_do_not_add_up_over_failed_trials_and_can_be_turned_off(proxy, project, monkeypatch, tmp_path):
    for trial in range(3):
        crash_after_saving(lambda: epochal.init(project), state_of(trial))
        assert len(copied(tmp_path / "home")) == 1
    monkeypatch.setenv("EPOCHAL_COPIES_BYTES", "0")
    crash_after_saving(lambda: epochal.init(project), state_of(3))
    assert copied(tmp_path / "home") == []


def test_copies_go_for_age_and_room_but_a_save_spares_those_of_running_scripts(monkeypatch, tmp_path):
    copies = Copies()

    def keep(run, pid):
        (files := tmp_path / "home/files").mkdir(parents=True)
        with monkeypatch.context() as patch:
            patch.setattr(os, "getpid", lambda: pid)
            copies.keep(run, "01", files, [Place("blob", "model.safetensors", 0, 1000)])

    def left():
        return sorted(path.name for path in (tmp_path / "home/copies/v1").iterdir())

    for run, pid in [("running", os.getppid()), ("ended", 2**30), ("later", 2**30), ("old", os.getppid())]:
        keep(run, pid)
        os.utime(next((tmp_path / "home/copies/v1" / run).iterdir()), (time.time() - 100 + len(left()),) * 2)
    os.utime(next((tmp_path / "home/copies/v1/old").iterdir()), (time.time() - 3 * 86400,) * 2)
    copies.tidy()
    assert left() == ["ended", "later", "running"]
    copies.make_room("new", 1000)
    assert left() == ["later", "running"]
    monkeypatch.setenv("EPOCHAL_COPIES_BYTES", "1500")
    copies.tidy()
    assert left() == ["running"]
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Disk", "total free")(limits.GIB, limits.MIB))
    copies.tidy()
    assert left() == []


def test_a_load_that_ends_halfway_is_mended_by_the_one_before_or_never_passes_for_a_mere_failure(
    start, server, client, curve, monkeypatch
):
    monkeypatch.setattr(reading, "_HELD_BYTES", 50_000)  # So these states are large.
    with start() as run:
        run.save(state_of(7300), 1)
        run.save(state_of(7400), 2)
    on_disk(server, noise(7401).tobytes())[0].unlink()
    with pytest.raises(epochal.PartlyLoadedError):
        client.run(run.id).checkpoint(2).load(state_of(0))
    with start() as run:
        assert run.restore(state := state_of(0)).step == 1 and is_equal(state, 7300)
        run.log({"loss": 1}, 5)
        on_disk(server, noise(7301).tobytes())[0].unlink()
        with pytest.raises(epochal.PartlyLoadedError) as raised:
            run.restore(state_of(0))
    assert not isinstance(raised.value, epochal.CheckpointError | epochal.UnreachableError)
    assert curve("loss") == [(5, 1)]


class Store:
    """A file of these blobs, and a way to get them that counts."""

    def __init__(self, blobs):
        self.content, self.got = b"".join(blobs), []
        refs = [BlobRef(sha256=hashlib.sha256(blob).hexdigest(), size=len(blob)) for blob in blobs]
        self.files = [FileSpec(path="sub/file", size=len(self.content), blobs=refs)]

    def get(self, wanted):
        for place, buffer in wanted:
            buffer[:] = self.content[place.offset : place.offset + place.size]
            self.got.append(place.sha256)


@pytest.mark.parametrize("held", [0, 100, 10**6])
def test_any_ranges_are_read_right_and_each_blob_once_a_call(monkeypatch, held):
    monkeypatch.setattr(reading, "_HELD_BYTES", held)
    draw = random.Random(held)
    store = Store(draw.choices([draw.randbytes(draw.randint(1, 60)) for _ in range(50)], k=80))
    source, size = reading.BlobSource(store.files, store.get), len(store.content)
    for _ in range(100):
        offsets = sorted(draw.choices(range(size), k=draw.randint(1, 9)))
        ranges = [Range("sub/file", at, memoryview(bytearray(min(size - at, draw.randint(0, 400))))) for at in offsets]
        store.got.clear()
        source.read(ranges)
        assert all(buffer == store.content[at : at + len(buffer)] for _, at, buffer in ranges)
        assert len(store.got) == len(set(store.got))
    with pytest.raises(epochal.DamagedError):
        source.read([Range("sub/file", size - 1, memoryview(bytearray(2)))])


def test_a_download_skips_what_is_right_and_two_may_share_a_folder(tmp_path):
    store = Store([noise(seed, 1000).tobytes() for seed in range(200)])
    both = [threading.Thread(target=assembling.write, args=(store.files, store.get, tmp_path)) for _ in range(2)]
    for act in (threading.Thread.start, threading.Thread.join):
        list(map(act, both))
    [file] = (tmp_path / "sub").iterdir()
    assert file.read_bytes() == store.content
    store.got.clear()
    assembling.write(store.files, store.get, tmp_path)
    assert store.got == []
    file.write_bytes(store.content[::-1])
    assembling.write(store.files, store.get, tmp_path)
    assert file.read_bytes() == store.content
