import gzip
import json
import socket
from functools import reduce

from epochal.protocol import PROTOCOL, PROTOCOL_HEADER
from tests.support.rest import ok, refused, sha256

MIB = 2**20
GZIP = {"Content-Encoding": "gzip"}


def test_a_body_that_is_too_large_is_refused_before_it_is_sent(server, project, run):
    for request, size in [
        (f"POST /api/v1{run.path}/scalars", 32),
        (f"PUT /api/v1/projects/{project}/blobs/{sha256(b'')}", 16),
    ]:
        head = f"{request} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {server.token}\r\n"
        with socket.create_connection(("127.0.0.1", int(server.port)), timeout=60) as connection:
            connection.sendall(f"{head}Content-Length: {size * MIB + 1}\r\n\r\n".encode())
            assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_the_limit_holds_without_a_length_and_after_decompression(api, run):
    bomb = gzip.compress(b" " * (32 * MIB + 1), 1)
    for path in ("/runs", f"{run.path}/scalars"):
        refused(api.post(path, content=bomb, headers=GZIP), 413, "32 MiB", code="too_large")
    refused(api.post("/runs", content=iter([b" " * MIB] * 33)), 413, "32 MiB", code="too_large")


def test_json_is_read_whatever_its_stated_type_and_may_be_gzipped(api, project):
    body = json.dumps({"project": project}).encode()
    assert ok(api.post("/runs", content=body, headers={"Content-Type": "application/x-www-form-urlencoded"}))["id"]
    assert ok(api.post("/runs", content=gzip.compress(body), headers=GZIP))["id"]
    refused(api.post("/runs", content=gzip.compress(body)[:-4], headers=GZIP), 400, "gzip")
    refused(api.post("/runs", content=body, headers={"Content-Encoding": "br"}), 400, field="Content-Encoding")


def test_a_malformed_body_is_a_clear_error(api, run):
    for path in ("/runs", f"{run.path}/scalars"):
        for body in (b"{", b"\xff", b'{"project": "\\ud800"}', b"[" * 5000):
            refused(api.post(path, content=body), 400, "JSON")
        refused(api.post(path, content=b"[]"), 422, field="body")
    refused(api.post("/runs"), 422, "JSON", field="body")
    refused(api.post(f"{run.path}/scalars/batch?writer=w", content=b"junk"), 422, "not a batch", field="body")


def test_a_config_is_limited_in_size_and_depth(api, project):
    deep = reduce(lambda inner, _: {"a": inner}, range(33), 1)
    refused(api.post("/runs", json={"project": project, "config": deep}), 422, "32 levels", field="config")
    refused(api.post("/runs", json={"project": project, "config": {"a": "x" * MIB}}), 422, "1 MiB", field="config")
    refused(api.get(f"/projects/{project}"), 404)


def test_bad_addresses(api, run):
    refused(api.get("/nothing"), 404, "/docs")
    refused(api.get("/runs/nothing"), 404, "epochal runs")
    refused(api.get("/runs/a%00b"), 422, "control character")
    refused(api.get("/runs?limit=0"), 422, field="limit")
    refused(api.get("/runs?projet=a"), 422, "Did you mean 'project'?", field="projet")
    refused(api.get(f"{run.path}/scalars"), 422, field="name")
    refused(api.post(f"{run.path}/attempts/{2**70}/heartbeat"), 422, field="attempt")


def test_a_client_of_another_protocol_is_told_which_side_to_upgrade(api):
    refused(api.get("/runs", headers={PROTOCOL_HEADER: str(PROTOCOL + 1)}), 400, "the server.", code="client_too_new")
    refused(api.get("/runs", headers={PROTOCOL_HEADER: "0"}), 400, "the client.", code="client_too_old")
