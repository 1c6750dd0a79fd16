"""Moving a checkpoint's blobs through the server."""

import random
from contextlib import closing

import pytest

from epochal import ApiError, DamagedError, _blobs
from epochal.protocol import limits
from tests.support.proxy import Fault, Proxy
from tests.support.rest import Run, ok, on_disk, refused, sha256, unique
from tests.support.transfers import Mover, contents
from tests.support.waiting import wait_for


@pytest.fixture
def mover(server):
    with closing(Mover(server, Run.start(server.api, unique()))) as mover:
        yield mover


def test_blobs_of_any_sizes_make_one_plain_file_and_come_back_whole(mover):
    blobs = contents(3, 2 * limits.MIB + 1, *range(20, 100), 70_000)
    checkpoint = mover.save([*blobs, blobs[1]])
    whole = b"".join([*blobs, blobs[1]])
    reply = mover.run.download(checkpoint)
    assert reply.content == whole and "repr-digest" not in reply.headers
    part = mover.run.download(checkpoint, Range="bytes=2-9", **{"If-Range": reply.headers["etag"]})
    assert (part.status_code, part.content) == (206, whole[2:10])
    assert mover.run.download(mover.save(blobs)).headers["etag"] != reply.headers["etag"]
    assert mover.fetch(checkpoint) == whole


def test_a_files_checksum_can_come_with_the_commit(mover):
    blobs = contents(30, 40)
    checkpoint, checksum = mover.declare(blobs).id, sha256(b"".join(blobs))
    mover.send(blobs)
    commit = f"{mover.run.path}/checkpoints/{checkpoint}/commit"
    refused(mover.run.api.post(commit, json={"attempt": 1, "sha256": {"other": checksum}}), 422, "other")
    committed = ok(mover.run.api.post(commit, json={"attempt": 1, "sha256": {"model.bin": checksum}}))
    assert committed["checkpoint"]["files"][0]["sha256"] == checksum
    assert mover.run.download(checkpoint).headers["etag"] == f'"{checksum}"'


def test_only_a_checkpoints_file_may_lack_its_checksum(mover):
    file = {"path": "a.txt", "size": 1, "blobs": [{"sha256": sha256(b"a"), "size": 1}]}
    media = {"key": "k", "name": "a", "kind": "text", "file": file}
    refused(mover.run.api.post(f"{mover.run.path}/media", json=media), 422, "sha256")
    refused(mover.run.api.post(f"/projects/{mover.project}/code", json=file), 422, "sha256")


def test_a_long_list_of_blobs_is_declared_listed_and_collected_in_parts(mover):
    blobs = contents(*[16] * 20)
    many = random.Random(0).choices(blobs, k=6 * limits.BLOBS_A_PART + 1)
    for _ in range(2):
        assert sorted(mover.declare(many, key="long").missing) == sorted(map(sha256, blobs))
    checkpoint = mover.save(many, key="long")
    (file,) = _blobs.list_files(mover.transport, mover.run.id, checkpoint)
    assert [blob.sha256 for blob in file.blobs] == list(map(sha256, many))
    edge = 16 * limits.BLOBS_A_PART
    for start, end in ((0, 40), (edge - 20, edge + 20), (edge, edge + 1), (file.size - 40, file.size)):
        assert mover.run.download(checkpoint, Range=f"bytes={start}-{end - 1}").content == b"".join(many)[start:end]

    others = contents(*[16] * (limits.BLOBS_A_PART + 1))
    assert len(mover.declare(others, key="dropped").missing) == len(others)
    mover.send(others[:1] + others[-1:])
    ok(mover.run.declare(1, {}, key="dropped", dropped="test"))
    wait_for(lambda: not on_disk(mover.server, others[0]) and not on_disk(mover.server, others[-1]), "the collector")
    assert all(on_disk(mover.server, blob) for blob in blobs)


def test_spans_must_cover_their_file_exactly(mover):
    api, (blob,) = mover.run.api, contents(16)
    request = {"attempt": 1, "key": "k", "step": 1, "files": [{"path": "f", "size": 32, "blobs": []}]}
    refused(api.post(f"{mover.run.path}/checkpoints", json=request), 422, "add up")
    checkpoint = ok(api.post(f"{mover.run.path}/checkpoints", json=request | {"blobs_follow": True}))["id"]

    def add(offset, data=blob, path="f"):
        span = {"path": path, "offset": offset, "blobs": [{"sha256": sha256(data), "size": 16}]}
        return api.post(f"{mover.run.path}/checkpoints/{checkpoint}/spans", json={"attempt": 1, "spans": [span]})

    assert ok(add(16))["missing"] == [sha256(blob)]
    mover.send([blob])
    refused(api.get(f"{mover.run.path}/declarations/k"), 404, "not whole")
    refused(mover.run.commit(checkpoint), 409, code="blobs_missing")
    refused(add(17), 422, "no room")
    refused(add(0, path="g"), 422, "no file")
    refused(add(16, bytes(16)), 409, "other blobs")
    ok(add(0))
    assert ok(api.get(f"{mover.run.path}/declarations/k"))["missing"] == []
    ok(add(8))
    refused(mover.run.commit(checkpoint), 409, code="blobs_missing")
    ok(mover.run.declare(1, {}, key="k", dropped="test"))
    refused(mover.run.download(checkpoint, "f"), 410, code="pruned")


@pytest.mark.parametrize("count", [3, 30])
def test_a_batch_with_a_wrong_byte_or_length_stores_nothing(mover, count):
    blobs = contents(*[50] * count)
    missing = mover.declare(blobs, key="k").missing
    head, body = f'{{"blobs": {missing}}}\n'.replace("'", '"').encode(), b"".join(blobs)
    for wrong in (head + body[:-1], head + body + b"x", head + body[::-1], head + body[:50], head):
        refused(mover.run.api.put(f"/projects/{mover.project}/blobs/several", content=wrong), 422, "Nothing was stored")
    refused(mover.run.api.put(f"/projects/{mover.project}/blobs/several", content=b"no list"), 400, "JSON")
    assert mover.declare(blobs, key="k").missing == missing
    assert not list(mover.server.data.glob("blobs/incoming/*"))


def test_a_staged_file_that_has_shrunk_is_invalid_and_no_outage(mover, tmp_path):
    (blob,) = contents(100)
    mover.declare([blob])
    (tmp_path / "f").write_bytes(blob[:60])
    with pytest.raises(ApiError) as caught:
        _blobs.send(
            mover.transport, mover.pool, mover.project, {sha256(blob): _blobs.FileRange(tmp_path / "f", 0, 100)}
        )
    assert caught.value.code == "invalid"


@pytest.mark.parametrize("damage", [lambda file: file.write_bytes(bytes(50)), lambda file: file.unlink()])
def test_damage_that_a_client_finds_is_marked_and_repaired(mover, damage):
    blobs = contents(40, 50, 60)
    checkpoint = mover.save(blobs)
    (file,) = (file for file in mover.server.blob_files() if file.name.startswith(sha256(blobs[1])))
    damage(file)
    with pytest.raises(DamagedError):
        mover.fetch(checkpoint)
    assert mover.declare(blobs).missing == [sha256(blobs[1])]
    mover.save(blobs)
    assert mover.fetch(checkpoint) == b"".join(blobs)


def test_a_checkpoint_gives_only_its_own_blobs(mover):
    own, other = contents(20, 20)
    checkpoint, _ = mover.save([own]), mover.save([other])
    address = f"{mover.run.path}/checkpoints/{checkpoint}"
    refused(mover.run.api.get(f"{address}/blobs/{sha256(other)}"), 404)
    for route in ("blobs", "links"):
        refused(mover.run.api.post(f"{address}/{route}", json={"blobs": [sha256(own), sha256(other)]}), 404)


def test_a_reply_that_is_cut_goes_on_at_the_byte(mover):
    blobs = contents(10, 1000, 30)
    checkpoint = mover.save(blobs)
    with Proxy(mover.server) as proxy, closing(Mover(mover.server, mover.run, url=proxy.url)) as cut:
        cuts = iter([Fault.CUT_REPLY] * 3)
        proxy.rule = lambda _, path: next(cuts, None) if path.endswith("/blobs") else None
        assert cut.fetch(checkpoint) == b"".join(blobs)
        assert len(proxy.faults) == 3 and proxy.total(proxy.received, "/blobs") == 1040
