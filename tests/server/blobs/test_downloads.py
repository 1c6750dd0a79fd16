import io
import random
import zipfile

import httpx
import pytest

from tests.support.rest import on_disk, refused, sha256, unique
from tests.support.waiting import wait_for


def test_ranges_cross_blobs(run):
    run.save(1, files={"model.bin": [b"0123", b"4567", b"0123", b"89"]})
    whole = b"01234567012389"
    for asked, start, end in [
        ("0-0", 0, 1),
        ("3-9", 3, 10),
        ("4-7", 4, 8),
        ("11-", 11, 14),
        ("-3", 11, 14),
        ("5-99", 5, 14),
    ]:
        reply = run.download("latest", range=f"bytes={asked}")
        assert (reply.status_code, reply.content) == (206, whole[start:end])
        assert reply.headers["content-range"] == f"bytes {start}-{end - 1}/14"
        assert reply.headers["etag"] == f'"{sha256(whole)}"'
    refused(run.download("latest", range="bytes=14-"), 416, "14 bytes")
    assert run.download("latest", range="bytes=3-", **{"if-range": '"another"'}).content == whole
    assert run.download("latest", range="bytes=0-1,4-5").content == whole


def test_files_and_the_archive_hold_what_was_saved(api, run):
    files = {"model.bin": b"weights", "deep/δ 1.txt": b"text", "empty": b""}
    run.save(1, files=files)
    assert {path: run.download("latest", path).content for path in files} == files
    refused(run.download("latest", "model.bn"), 404, "Did you mean 'model.bin'?")
    for weights, expected in [(False, files), (True, {"model.bin": b"weights"})]:
        reply = api.get(f"{run.path}/checkpoints/latest/archive", params={"weights": weights})
        with zipfile.ZipFile(io.BytesIO(reply.content)) as archive:
            assert {name: archive.read(name) for name in archive.namelist()} == expected


@pytest.mark.parametrize("what", ["files/model.bin", "archive"])
def test_damage_found_halfway_never_looks_like_a_whole_download(server, api, run, what):
    tail = unique().encode()
    run.save(1, files={"model.bin": [b"head", tail]})
    on_disk(server, tail)[0].write_bytes(tail[::-1])
    with pytest.raises(httpx.RemoteProtocolError):
        api.get(f"{run.path}/checkpoints/latest/{what}")


def test_a_download_outlasts_the_pruning_of_its_checkpoint(server, api, start):
    # Far more than the sockets buffer, so that the server is still reading when the checkpoint goes.
    blobs = [random.Random(0).randbytes(2**23)] * 8 + [unique().encode()]
    run, witness = start(policy={"last": 1}), start(policy={"last": 1})
    run.save(1, files={"model.bin": blobs})
    with api.stream("GET", f"{run.path}/checkpoints/latest/files/model.bin") as reply:
        run.save(2)
        assert list(run.kept()) == [2]
        # A hold that was taken later has lapsed and been collected, so this one lives by being renewed.
        witness.save(1)
        assert witness.download("latest").is_success
        witness.save(2)
        wait_for(lambda: not on_disk(server, witness.weights(1)))
        assert sha256(reply.read()) == sha256(b"".join(blobs))
    wait_for(lambda: not on_disk(server, blobs[-1]))


def test_a_download_that_the_client_abandons_holds_nothing(server, api, start):
    blobs = [random.Random(1).randbytes(2**23)] * 8
    run = start(policy={"last": 1})
    run.save(1, files={"model.bin": blobs})
    with api.stream("GET", f"{run.path}/checkpoints/latest/archive") as reply:
        assert reply.is_success
    run.save(2)
    wait_for(lambda: not on_disk(server, blobs[0]))
