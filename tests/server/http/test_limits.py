"""Each limit, at the last value that it allows and the first that it refuses."""

import gzip
import socket
from functools import reduce

import pytest

from tests.support.rest import Run, ok, refused, sha256, unique

MIB = 2**20
BLOB = 16 * MIB


def large_file(size):
    """Declared only. All its whole blobs are the same one."""
    sizes = [BLOB] * (size // BLOB) + [size % BLOB] * bool(size % BLOB)
    digests = {size: sha256(str(size).encode()) for size in set(sizes)}
    return {
        "path": "big",
        "size": size,
        "sha256": sha256(b""),
        "blobs": [{"sha256": digests[n], "size": n} for n in sizes],
    }


def write(run, name="x", step=0):
    return run.api.post(f"{run.path}/scalars", json={"series": {name: {"steps": [step], "values": [1]}}})


@pytest.mark.parametrize("sign", [1, -1])
def test_step(run, sign):
    ok(write(run, step=sign * (2**53 - 1)))
    refused(write(run, step=sign * 2**53), 422, str(2**53), field="series.x.steps[0]")
    assert run.curve("x") == [(sign * (2**53 - 1), 1)]


def test_metric_name(run):
    ok(write(run, "δ" * 512))
    refused(write(run, "δ" * 513), 422, "512 characters")


def test_series_in_a_run(new_server, project):
    # A server of its own, which is killed before it has folded them all.
    with new_server() as server:
        run = Run.start(server.api, project)
        names = {str(number): 1.0 for number in range(100_000)}
        with pytest.raises(AssertionError, match=r"422.*at most 100,000 series"):
            run.send([(0, 0, names | {"one more": 1.0})])
        assert run.send([(0, 0, names)]) == 100_000
        refused(write(run, "one more"), 422, "100,000 series", field="series")
        assert ok(write(run, "7"))["stored"] == 1
        server.kill()


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
def test_request_body(server, api, run, encoding):
    pack = (lambda body: gzip.compress(body, 1)) if encoding == "gzip" else bytes
    body = b'{"series": {"x": {"values": [1]}}}'.ljust(32 * MIB)
    assert (
        ok(api.post(f"{run.path}/scalars", content=pack(body), headers={"Content-Encoding": encoding}))["stored"] == 1
    )

    # The body has no stated length and never ends, so the answer cannot have waited for all of it.
    head = f"POST /api/v1{run.path}/scalars HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {server.token}\r\n"
    head += f"Content-Encoding: {encoding}\r\nTransfer-Encoding: chunked\r\n\r\n"
    chunk = pack(body + b" ")
    with socket.create_connection(("127.0.0.1", int(server.port)), timeout=60) as connection:
        connection.sendall(f"{head}{len(chunk):x}\r\n".encode() + chunk + b"\r\n")
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_config(api, project):
    def start(config):
        return api.post("/runs", json={"project": project, "config": config})

    def nested(levels):
        return reduce(lambda inner, _: {"a": inner}, range(levels), 1)

    assert ok(start(nested(32)))["config"] == nested(32)
    refused(start(nested(33)), 422, "32 levels", field="config")
    room = MIB - len('{"a":""}')
    ok(start({"a": "x" * room}))
    refused(start({"a": "x" * (room + 1)}), 422, "1 MiB", field="config")


def test_checkpoint(api, run):
    ok(run.declare(1, {f"f{number}": b"x" for number in range(10_000)}))
    refused(run.declare(2, {f"f{number}": b"x" for number in range(10_001)}), 422, "10000", field="files")

    def declare(size):
        body = {"attempt": run.attempt, "key": unique(), "step": 3, "files": [large_file(size)]}
        return api.post(f"{run.path}/checkpoints", json=body)

    ok(declare(2**40))
    refused(declare(2**40 + 1), 422, "1 TiB", field="files")
    ok(run.declare(4, {"a/..b": b"x"}))
    refused(run.declare(5, {"a/../../b": b"x"}), 422, "leave its folder")


def test_logged_file(api, run):
    def declare(size):
        return api.post(
            f"{run.path}/media", json={"key": unique(), "name": "f", "kind": "file", "file": large_file(size)}
        )

    ok(declare(2**40))
    refused(declare(2**40 + 1), 422, "1 TiB", field="file.size")


def test_code_snapshot(api, project):
    ok(api.post(f"/projects/{project}/code", json=large_file(256 * MIB)))
    refused(api.post(f"/projects/{project}/code", json=large_file(256 * MIB + 1)), 413, "256 MiB")
