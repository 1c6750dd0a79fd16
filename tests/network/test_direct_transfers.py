"""Blobs that go straight to S3 and back. One proxy stands before the server, and another before the store."""

import http.server
import logging
import socket
import ssl
import subprocess
import threading
from contextlib import closing, contextmanager
from types import SimpleNamespace

import httpx
import pytest

import epochal
from epochal import ApiError, DamagedError, _blobs
from epochal._doctor import connection
from epochal_server.blobs.aws import Account
from epochal_server.blobs.signing import S3Signer
from tests.support.processes import EPOCHAL, Server
from tests.support.programs import require_program
from tests.support.proxy import Fault, Proxy, always, once
from tests.support.rest import Run, new_token, ok, on_disk, refused, sha256, unique
from tests.support.transfers import Mover, contents
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def before_store(minio):
    with Proxy(SimpleNamespace(url=minio.env["AWS_ENDPOINT_URL"])) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def server(minio, postgres, before_store, tmp_path_factory):
    store = minio.new_store()
    flags = ["--db", postgres.new_database(), *store.flags]
    env = store.env | {"EPOCHAL_STORE_PUBLIC_URL": before_store.url}
    with Server(tmp_path_factory.mktemp("direct"), *flags, **env) as server:
        yield server


@pytest.fixture
def proxy(server, before_store):
    with Proxy(server) as proxy:
        yield proxy
    before_store.rule, before_store.down = None, False


@pytest.fixture
def mover(server, proxy):
    with closing(Mover(server, Run.start(server.api, unique()), url=proxy.url)) as mover:
        yield mover


def carried(proxy):
    """The requests in which blobs passed through the server."""
    return proxy.total(proxy.requests, "/blobs")


def link_for(api, project, blob):
    (link,) = ok(api.post(f"/projects/{project}/uploads", json={"blobs": [sha256(blob)]}))["links"]
    return link


def put(link, blob):
    return httpx.put(link["url"], headers=link["headers"], content=blob, verify=False)


def confirm(api, project, link):
    return ok(api.post(f"/projects/{project}/uploads/confirm", json={"keys": [link["key"]]}))["stored"]


@contextmanager
def answering(answer, tls=None):
    """A service on loopback. `answer(request)` gives a status, headers and a body."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def respond(self):
            self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
            status, headers, body = answer(self)
            self.send_response_only(status)
            for name, value in ({"content-length": len(body)} | headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_HEAD = do_PUT = respond

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as service:
        if tls:
            service.socket = tls.wrap_socket(service.socket, server_side=True)
        threading.Thread(target=service.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http{'s' * bool(tls)}://127.0.0.1:{service.server_port}"
        service.shutdown()


def point_probe_at(monkeypatch, mover, address):
    """As if the store's address meant something else on the client's host."""
    call = mover.transport.call

    def changed(method, path, *rest, **options):
        return {"probe": f"{address}/probe/absent"} if path == "/store" else call(method, path, *rest, **options)

    monkeypatch.setattr(mover.transport, "call", changed)


def test_the_server_carries_no_bytes_and_no_log_has_an_address(server, mover, proxy, caplog):
    caplog.set_level(logging.DEBUG)
    blobs = contents(1, 3_000_000, *range(20, 30))
    checkpoint = mover.save(blobs)
    assert mover.fetch(checkpoint) == b"".join(blobs)
    assert carried(proxy) == 0 and proxy.total(proxy.requests, "/(uploads|confirm|links|store)$") == 4
    assert mover.run.download(checkpoint).content == b"".join(blobs)
    assert "X-Amz-Signature" not in caplog.text + server.output
    assert "straight" in connection.check_way(mover.transport).detail


@pytest.mark.exhaustive
def test_an_artifact_goes_straight_there_and_back_and_is_repaired(server, proxy, tmp_path, monkeypatch):
    monkeypatch.setenv("EPOCHAL_URL", proxy.url)
    monkeypatch.setenv("EPOCHAL_TOKEN", server.token)
    data, project, blobs = tmp_path / "data", unique(), contents(0, 300_000, 300_001, 20, 30)
    data.mkdir()
    for number, blob in enumerate(blobs[:-1]):
        (data / str(number)).write_bytes(blob)
    with epochal.init(project) as run:
        assert run.log_artifact("data", data).wait().version == 0
    (data / "4").write_bytes(blobs[-1])
    with epochal.Client() as client:
        version = client.log_artifact(project, "data", data)
        assert [path.read_bytes() for path in sorted(version.download(tmp_path / "out").iterdir())] == blobs
        assert (version.version, carried(proxy)) == (1, 0)

        (file,) = on_disk(server, blobs[-1])
        file.write_bytes(bytes(30))
        with pytest.raises(DamagedError):
            version.download(tmp_path / "again")
        assert client.log_artifact(project, "data", data) == version
        assert (version.download(tmp_path / "again") / "4").read_bytes() == blobs[-1]


def test_a_reader_of_one_blob_at_a_time_gets_links_ahead(mover, proxy):
    blobs = contents(*[2**18] * 20)
    checkpoint = mover.save(blobs)
    (file,) = _blobs.list_files(mover.transport, mover.run.id, checkpoint)
    for blob, content in zip(file.blobs, blobs, strict=True):
        _blobs.fetch(
            mover.transport,
            None,
            f"{mover.run.path}/checkpoints/{checkpoint}",
            [(blob, buffer := memoryview(bytearray(2**18)))],
        )
        assert buffer == content
    assert proxy.total(proxy.requests, "/links") < len(blobs) / 2 and carried(proxy) == 0


def test_a_link_takes_only_the_declared_bytes_and_reads_nothing(server, mover):
    (blob,) = contents(40)
    declared = mover.declare([blob])
    link = link_for(server.api, mover.project, blob)
    assert server.env["AWS_SECRET_ACCESS_KEY"][-32:] not in str(link)
    assert put(link, bytes(40)).is_client_error and put(link | {"headers": {}}, blob).is_client_error
    assert confirm(server.api, mover.project, link) == []
    refused(mover.run.commit(declared.id), 409, code="blobs_missing")
    with pytest.raises(ApiError) as caught:
        _blobs.send(mover.transport, mover.pool, mover.project, {sha256(blob): [bytes(40)]})
    assert caught.value.code == "invalid"

    assert put(link, blob).is_success
    assert confirm(server.api, unique(), link) == []
    assert confirm(server.api, mover.project, link) == confirm(server.api, mover.project, link) == [sha256(blob)]
    assert put(link, bytes(40)).is_client_error and httpx.get(link["url"], verify=False).is_client_error
    ok(mover.run.commit(declared.id))
    assert mover.run.download(declared.id).content == blob


def test_further_headers_make_a_link_neither_copy_nor_overwrite(server, mover):
    blob, other = contents(40, 40)
    mover.save([other])
    (source,) = on_disk(server, other)
    declared = mover.declare([blob])
    link = link_for(server.api, mover.project, blob)
    copying, unchecked = (
        link | {"headers": link["headers"] | further}
        for further in (
            {"x-amz-copy-source": f"{server.flag('--store').removeprefix('s3:/')}/{source.key}"},
            {"x-amz-checksum-algorithm": "CRC32"},
        )
    )
    assert put(copying, blob).is_client_error
    assert put(link, blob).is_success and confirm(server.api, mover.project, link)
    ok(mover.run.commit(declared.id))
    assert put(copying, blob).is_client_error and put(unchecked, other).is_client_error
    assert mover.run.download(declared.id).content == blob

    mover.declare(blobs := contents(40))
    link = link_for(server.api, mover.project, blobs[0])
    put(link | {"headers": link["headers"] | {"x-amz-checksum-algorithm": "CRC32"}}, other)
    assert confirm(server.api, mover.project, link) == []


def test_knowing_a_hash_or_anothers_key_gives_nothing(server, mover):
    (secret,) = contents(40)
    mover.declare([secret])
    theirs = link_for(server.api, mover.project, secret)
    assert put(theirs, secret).is_success and confirm(server.api, mover.project, theirs)
    token = new_token(server.api, "eve", "log")
    with server.http(token) as api, closing(Mover(server, Run.start(api, mover.project), token=token)) as eve:
        declared = eve.declare([secret])
        own = link_for(api, eve.project, secret)
        assert confirm(api, eve.project, own) == confirm(api, eve.project, theirs) == []
        refused(eve.run.commit(declared.id), 409, code="blobs_missing")
        for route in ("links", "blobs"):
            reply = api.post(f"{eve.run.path}/checkpoints/{declared.id}/{route}", json={"blobs": [sha256(secret)]})
            refused(reply, 404)
        dropped = eve.declare([secret], key="dropped").id
        ok(eve.run.declare(1, {}, key="dropped", dropped="test"))
        refused(eve.run.download(dropped), 410, code="pruned")
        for route in ("links", "blobs"):
            refused(api.post(f"{eve.run.path}/checkpoints/{dropped}/{route}", json={"blobs": [sha256(secret)]}), 410)
        eve.send([secret])
        ok(eve.run.commit(declared.id))


def test_what_a_dead_client_put_goes_with_its_checkpoint(server, mover):
    (blob,) = contents(40)
    mover.declare([blob], key="k")
    link = link_for(server.api, mover.project, blob)
    assert put(link, blob).is_success and on_disk(server, blob)
    ok(mover.run.declare(1, {}, key="k", dropped="test"))
    wait_for(lambda: not on_disk(server, blob), "the collector")
    mover.declare([blob])
    assert put(link, blob).is_success and confirm(server.api, mover.project, link) == []


@pytest.mark.exhaustive
def test_old_links_are_renewed_and_what_they_leave_is_collected(minio, before_store, tmp_path):
    store = minio.new_store()
    env = store.env | {"EPOCHAL_LINK_SECONDS": 3, "EPOCHAL_STORE_PUBLIC_URL": before_store.url}
    with (
        Server(tmp_path, *store.flags, **env) as server,
        Proxy(server) as proxy,
        closing(Mover(server, Run.start(server.api, "p"), url=proxy.url)) as mover,
    ):
        blobs = contents(*[20] * 100)
        before_store.rule = always(Fault.DELAY, "PUT")
        checkpoint = mover.save(blobs)
        before_store.rule = None
        assert proxy.total(proxy.requests, "/uploads$") > 1 and carried(proxy) == 0

        (late,) = contents(20)
        mover.declare([late], key="k")
        link, again = link_for(server.api, "p", late), link_for(server.api, "p", blobs[0])
        assert put(again, blobs[0]).is_success
        ok(mover.run.declare(1, {}, key="k", dropped="test"))
        asked = {"url": "/projects/p/uploads", "json": {"blobs": [sha256(late)]}}
        wait_for(lambda: server.api.post(**asked).status_code == 409, "the collector")
        put(link, late)
        fsck = [*EPOCHAL, "fsck", "--data", server.data, *store.flags]
        assert subprocess.run(fsck, env=server.env, capture_output=True).returncode == 0
        wait_for(lambda: len(server.blob_files()) == len(blobs), "the links to end")
        assert mover.fetch(checkpoint) == b"".join(blobs)


def test_damage_in_the_store_is_marked_and_repaired(server, mover):
    blobs = contents(40, 50)
    checkpoint = mover.save(blobs)
    (file,) = on_disk(server, blobs[1])
    file.write_bytes(bytes(50))
    with pytest.raises(DamagedError):
        mover.fetch(checkpoint)
    assert confirm(server.api, mover.project, {"key": file.key}) == []
    mover.save(blobs)
    assert mover.fetch(checkpoint) == b"".join(blobs)
    wait_for(lambda: not file.exists(), "the damaged copy to go")


def test_a_cut_is_tried_again_and_a_store_that_stays_away_is_left(mover, proxy, before_store):
    blobs = contents(*[100_000] * 3)
    before_store.rule = once(Fault.DROP_REPLY, "PUT")
    checkpoint = mover.save(blobs)
    before_store.rule = once(Fault.CUT_REPLY, "GET")
    assert mover.fetch(checkpoint) == b"".join(blobs) and carried(proxy) == 0
    before_store.down = True
    others = contents(20, 30)
    assert mover.fetch(mover.save(others)) == b"".join(others) and carried(proxy) == 2


def test_another_service_at_the_stores_address_gets_one_request_and_no_token(mover, proxy, monkeypatch):
    seen = []
    with answering(lambda request: seen.append(request) or (200, {}, b"welcome")) as address:
        point_probe_at(monkeypatch, mover, address)
        blobs = contents(20, 30)
        assert mover.fetch(mover.save(blobs)) == b"".join(blobs) and carried(proxy) == 2
    assert [(request.command, request.headers["authorization"]) for request in seen] == [("GET", None)]


def test_a_store_whose_certificate_is_not_trusted_is_asked_nothing(mover, proxy, monkeypatch, tmp_path):
    pem, seen, tls = tmp_path / "self.pem", [], ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    options = "req -x509 -newkey ed25519 -nodes -subj /CN=127.0.0.1 -keyout - -out -"
    pem.write_bytes(subprocess.run([require_program("openssl"), *options.split()], capture_output=True).stdout)
    tls.load_cert_chain(pem)
    with answering(seen.append, tls) as address:
        point_probe_at(monkeypatch, mover, address)
        assert "certificate" in connection.check_way(mover.transport).detail
        mover.save(contents(20))
    assert carried(proxy) == 1 and not seen


def test_an_address_that_never_answers_is_tried_once(mover, proxy, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        point_probe_at(monkeypatch, mover, f"http://127.0.0.1:{silent.getsockname()[1]}")
        blobs = contents(20, 30)
        assert mover.fetch(mover.save(blobs)) == b"".join(blobs) and carried(proxy) == 2
        silent.accept()[0].close()
        silent.setblocking(False)
        with pytest.raises(BlockingIOError):
            silent.accept()


def test_a_host_can_turn_it_off(mover, proxy, monkeypatch):
    monkeypatch.setenv("EPOCHAL_DIRECT_TRANSFERS", "off")
    mover.save(contents(20))
    assert carried(proxy) == 1 and proxy.total(proxy.requests, "/store") == 0


@pytest.mark.parametrize("repeats_checksum", [False, True])
def test_a_store_that_takes_any_bytes_is_not_trusted(monkeypatch, repeats_checksum):
    kept = {}

    def answer(request):
        if request.command == "PUT" and repeats_checksum and not kept:
            kept.update({name: request.headers[name] for name in ("x-amz-checksum-sha256", "content-length")})
        return 200, kept if request.command == "HEAD" else {}, b""

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    with answering(answer) as address:
        deleted = []
        assert not S3Signer(Account(), "b", f"{address}/", f"{address}/", 60, deleted.append).enforces_checksums()
    assert len(set(deleted)) == 4
