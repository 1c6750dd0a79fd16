"""No request takes much of the server's memory, and none is parsed for someone who may not send it."""

import gzip
import json
import resource
import typing
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from pydantic import BaseModel, TypeAdapter, ValidationError

from epochal.protocol import batch, limits, weight
from epochal.protocol.scalars import WriteScalars
from epochal_server.api import app, guard
from epochal_server.api.mlflow import routes
from tests.support import rest
from tests.support.processes import Server

pytestmark = pytest.mark.slow

CAP = 200 * 10**6
ROUTES = [
    route
    for router in app.ROUTERS
    for route in router.routes
    if route.body_field or "requestBody" in (route.openapi_extra or {})
]


def model_of(route):
    return WriteScalars if route.name == "write_scalars" else typing.get_type_hints(route.endpoint).get("body")


def collections(kind, wrap=lambda text: text, depth=0):
    """For each list or dict in the type: whether it is a list, and how to put its JSON into a whole body."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is list:
        yield True, wrap
        yield from collections(arguments[0], lambda text: wrap(f"[{text}]"), depth)
    elif origin is dict:
        yield False, wrap
        yield from collections(arguments[1], lambda text: wrap(f'{{"a":{text}}}'), depth)
    elif origin:
        for argument in arguments[: 1 if origin is typing.Annotated else None]:
            yield from collections(argument, wrap, depth)
    elif isinstance(kind, type) and issubclass(kind, BaseModel) and depth < 4:
        for name, field in kind.model_fields.items():
            yield from collections(field.annotation, lambda text, name=name: wrap(f'{{"{name}":{text}}}'), depth + 1)


def endpoints(run):
    names = {"run_id": run.id, "project": run.project, "attempt": 1, "model_id": "m"}
    for route in ROUTES:
        path = route.path_format.format_map(dict.fromkeys(route.param_convertors, "x") | names)
        yield next(iter(route.methods)), f"/api/v1{path}", model_of(route)
    for methods, path, _, call in (*routes._LOGGING, *routes._WRITES, *routes._READS):
        if methods != "GET":
            model = typing.get_type_hints(call)["request"]
            yield methods.split()[-1], f"/api/2.0/mlflow/{path.format_map(names)}", model


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("capped"), MALLOC_ARENA_MAX=1, EPOCHAL_TEST_COLD=1) as server:
        rest.Run.start(server.api, "warm").save(1, {"loss": 1})
        yield server


@pytest.fixture
def capped(warm):
    """A server that cannot get more than `CAP` beyond what it has before each request."""
    process = psutil.Process(warm.pid)

    def cap(_request):
        process.rlimit(resource.RLIMIT_DATA, (process.memory_info().data + CAP, resource.RLIM_INFINITY))

    warm.api.event_hooks["request"] = [cap]
    return warm


def send(server, method, path, body, token=None):
    headers = {"Content-Encoding": "gzip", "Authorization": f"Bearer {token or server.token}"}
    return server.api.request(method, server.url + path, content=gzip.compress(body.encode(), 1), headers=headers)


def test_every_route_with_a_body_says_who_may_send_one():
    assert [route.name for route in ROUTES if not hasattr(route.endpoint, "permit")] == []


def test_a_readers_body_is_refused_unparsed_by_all_but_the_queries(capped, project):
    run, token = rest.Run.start(capped.api, project), rest.new_token(capped.api, "reader", "read")
    answers = {path: send(capped, method, path, "{", token).status_code for method, path, _ in endpoints(run)}
    parsed = {path.rpartition("/")[2] for path, status in answers.items() if status == 400}
    queries = {"table", "groups", "fields", "query", "leaderboard", "views", "search", "session", "blobs", "links"}
    # A job's token uploads with no scope to do so, and a reader may have alerts, tokens and logins of their own.
    own = {"uploads", "confirm", "webhooks", "tokens", "approve", "deny"}
    assert parsed == queries | own | {"rows", *(path.rpartition("/")[2] for way, path in guard.OPEN if way == "POST")}


def test_every_list_in_a_body_stops_at_its_first_bad_item():
    """A report of each of a long list's would take the server's memory."""
    items, pairs = [{}] * 200, dict.fromkeys(map(str, range(200)), ())
    errors = {}
    for _, path, model in endpoints(SimpleNamespace(id="r", project="p")):
        for is_list, wrap in collections(model):
            try:
                TypeAdapter(model).validate_python(json.loads(wrap(json.dumps(items if is_list else pairs))))
            except ValidationError as error:
                errors[path, wrap("...")] = error.error_count()
    assert len(errors) > 50
    assert [where for where, count in errors.items() if count >= 200] == []


@pytest.mark.exhaustive
def test_a_long_list_of_bad_items_is_refused_within_the_cap_wherever_it_is(capped, project):
    items = "[" + "{}," * 200_000 + "{}]"
    pairs = json.dumps(dict.fromkeys(map(str, range(150_000)), ()))
    tried = 0
    for method, path, model in endpoints(rest.Run.start(capped.api, project)):
        for is_list, wrap in collections(model):
            reply = send(capped, method, path, wrap(items if is_list else pairs))
            assert reply.status_code in (400, 413, 422), (path, wrap("..."), reply.text[:300])
            tried += 1
    assert tried > 50


@pytest.mark.parametrize("item", ["{}", "[]", "0", '"ab"', '{"a":0}'])
def test_a_body_that_would_swell_is_refused_quickly(capped, project, item):
    body = '{"files":[' + f"{item}," * (limits.BODY_BYTES // (len(item) + 1) - 10) + "0]}"
    path = f"/api/v1{rest.Run.start(capped.api, project).path}/checkpoints"
    rest.refused(send(capped, "POST", path, body), 413, "smaller parts")


@pytest.mark.parametrize(
    ("letter", "length", "count"),
    [("a", 16, 1_190_000), ("😀", 16, 700_000), ("😀", 16, 1_400_000), ("😀", 29_000_000, 1)],
)
def test_text_is_refused_within_the_cap(capped, letter, length, count):
    texts = json.dumps([letter + "a" * length] * count, ensure_ascii=False, separators=(",", ":"))
    for path, body in [("runs", '{"project":"p","config":{"a":%s}}'), ("charts/query", '{"names":["a"],"runs":%s}')]:
        assert send(capped, "POST", f"/api/v1/{path}", body % texts).status_code in (413, 422)


def test_json_inside_a_string_is_bounded_too(capped):
    body = json.dumps({"run_id": "r", "model_json": json.dumps({"a": [{}] * 4_000_000})})
    assert "at most 1 MiB" in send(capped, "POST", "/api/2.0/mlflow/runs/log-model", body).text


def test_the_largest_good_requests_fit(capped, project):
    run = rest.Run.start(capped.api, project)
    blobs = iter({"sha256": rest.sha256(str(number).encode()), "size": limits.BLOB_BYTES} for number in range(10**6))
    files = [
        {
            "path": f"{n}.bin",
            "size": 6 * limits.BLOB_BYTES,
            "sha256": "0" * 64,
            "blobs": [next(blobs) for _ in range(6)],
        }
        for n in range(limits.CHECKPOINT_FILES)
    ]
    body = {"attempt": 1, "key": "k", "step": 1, "files": files}
    assert len(rest.ok(run.api.post(f"{run.path}/checkpoints", json=body))["missing"]) == 60_000
    assert run.log("long", None, [0.5] * 1_400_000)["stored"] == 1_400_000
    wide = {f"s{number}": {"values": [1]} for number in range(80_000)}
    assert rest.ok(run.api.post(f"{run.path}/scalars", json={"attempt": 1, "series": wide}))["stored"] == 80_000


@pytest.mark.parametrize(
    ("rows", "width"), [(1_040_000, 1), (4000, 1000), pytest.param(380, 10_000, marks=pytest.mark.exhaustive)]
)
def test_the_largest_batches_fit_and_are_stored_whole(capped, project, rows, width):
    run, steps = rest.Run.start(capped.api, project), np.arange(rows)
    values = np.broadcast_to(steps[:, None] * 1.0, (rows, width))
    group = batch.Group(tuple(f"s{n}" for n in range(width)), steps + 1, steps * 0 + batch.NO_STEP, steps, values)
    rest.ok(run.api.post(f"{run.path}/scalars/batch?writer=w&attempt=1", content=batch.encode([group])))
    summary = rest.ok(run.api.get(run.path))["summary"]
    assert len(summary) == width
    assert {(one["count"], one["last_step"], one["last"]) for one in summary.values()} == {(rows, rows - 1, rows - 1)}


@pytest.mark.exhaustive
def test_punctuation_in_text_has_no_weight():
    assert not weight.is_too_heavy(json.dumps(["\\", '{[,:"' * 10**6, "\\"]).encode())
    assert weight.is_too_heavy(json.dumps(["\\", *[[]] * 10**6, '"']).encode())
