"""MLflow's routes by plain HTTP: who may call them, and what bad input gets."""

import json
import random
import socket

import httpx
import pytest

from epochal_server.api.mlflow.routes import ROUTES
from tests.support.people import colleague
from tests.support.processes import Server
from tests.support.rest import Run, new_token, ok, on_disk, unique
from tests.support.waiting import wait_for

FILES = "mlflow-artifacts/artifacts"


@pytest.fixture(params=["epochal_on_sqlite", pytest.param("epochal_on_postgres", marks=pytest.mark.exhaustive)])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def http(server):
    with httpx.Client(base_url=f"{server.url}/api/2.0", headers={"Authorization": f"Bearer {server.token}"}) as client:
        yield client


@pytest.fixture
def fields(http, project):
    """A valid value for every field of every call."""
    experiment_id = ok(http.post("mlflow/experiments/create", json={"name": project}))["experiment_id"]
    run_id = ok(http.post("mlflow/runs/create", json={"experiment_id": experiment_id}))["run"]["info"]["run_id"]
    model = ok(http.post("mlflow/logged-models", json={"source_run_id": run_id}))["model"]
    ok(http.put(f"{FILES}/{experiment_id}/{run_id}/artifacts/a", content=b"a"))
    return {
        **dict.fromkeys(("key", "metric_key", "name", "new_name"), unique()),
        "experiment_name": project,
        "experiment_id": experiment_id,
        "experiment_ids": [experiment_id],
        "run_id": run_id,
        "source_run_id": run_id,
        "model_id": model["info"]["model_id"],
        "value": "1",
        "timestamp": 1,
        "model_json": "{}",
        "status": "FINISHED",
        "address": f"{experiment_id}/{run_id}/artifacts/a",
    }


def call(http, route, fields, **options):
    method = min(route.methods)
    url = http.base_url.join(route.path_format.format(**fields))
    sent = {"path": fields["address"]} | fields | ({"status": None} if "model" in route.name else {})
    return http.request(method, url, **{"params" if method == "GET" else "json": sent}, **options)


def answers(http, fields, token):
    headers = {"Authorization": f"Bearer {token}"}
    return {route.name.removeprefix("mlflow_"): call(http, route, fields, headers=headers) for route in ROUTES}


def allowed(replies):
    return {name for name, reply in replies.items() if reply.status_code != 403}


def test_every_route_needs_a_token_and_keeps_to_its_rights(server, http, fields, project):
    for reply in answers(http, fields, "wrong").values():
        assert (reply.status_code, reply.json()["error_code"]) == (401, "UNAUTHENTICATED")

    outsider = answers(http, fields, new_token(server.api, "outsider", "admin", projects=["elsewhere"]))
    lists = {"search_runs", "search_models", "search_experiments"}
    assert allowed(outsider) == {*lists, "get_experiment_by_name", "describe_server"}
    assert not any(ok(outsider[name])[name.removeprefix("search_")] for name in lists)
    assert outsider["get_experiment_by_name"].status_code == 404

    reads = {route.name.removeprefix("mlflow_") for route in ROUTES if "GET" in route.methods} | lists
    assert allowed(answers(http, fields, new_token(server.api, "reader", "read"))) == reads
    colleague = answers(http, fields, new_token(server.api, "colleague", "read", "log"))
    own = {"create_experiment", "set_experiment_tag", "delete_experiment_tag", "create_run"}
    assert allowed(colleague) == reads | own | {"log_metric", "log_batch"}


READS = {
    *("get_run", "get_history", "list_run_artifacts", "get_experiment", "get_model"),
    *("list_artifacts", "download_artifact"),
}
LEAST_ROLES = {
    None: {
        *("search_runs", "search_models", "search_experiments", "get_experiment_by_name", "describe_server"),
        "create_experiment",  # They are an admin elsewhere.
    },
    "viewer": READS,
    "member": {"set_experiment_tag", "delete_experiment_tag", "create_run", "log_metric", "log_batch"},
    "admin": {
        *("log_param", "set_tag", "delete_tag", "log_inputs", "log_outputs", "log_model", "update_run"),
        *("delete_run", "restore_run", "rename_experiment", "delete_experiment", "restore_experiment"),
        *("create_model", "finalize_model", "tag_model", "log_model_params", "upload_artifact", "delete_artifact"),
    },
}


def test_each_role_reaches_its_routes_and_no_others(server, http, fields, project):
    names = {route.name.removeprefix("mlflow_") for route in ROUTES}
    assert set().union(*LEAST_ROLES.values()) == names, "Give each route its least role in LEAST_ROLES."
    expected = set()
    for role, further in LEAST_ROLES.items():
        expected |= further
        _, token = colleague(server.api, **{unique(): "admin"}, **({project: role} if role else {}))
        replies = answers(http, fields | {"name": unique()}, token)
        assert allowed(replies) == expected, role
        assert all(reply.status_code < 500 for reply in replies.values())
        if role is None:
            assert not any(fields["run_id"] in reply.text for reply in replies.values())
            assert project not in replies["search_experiments"].text
            taken = http.post(
                "mlflow/experiments/create", json={"name": project}, headers={"Authorization": f"Bearer {token}"}
            )
            assert taken.status_code == 403 and "set_experiment" in taken.text


ODD = [None, "", "\0", "é" * 600, "../x", -1, 2**70, 1.5, "NaN", True, [[]], [{"key": "\0"}], {"a": 1}]
OPTIONAL = ["filter", "order_by", "max_results", "page_token", "run_name", "start_time", "end_time", "step", "tags"]


def test_odd_values_get_an_error_of_mlflows_shape_and_never_a_failure(http, fields):
    for route in ROUTES:
        if "artifact" in route.name or route.name.startswith("mlflow_delete_"):
            continue
        names = [name for name in (*fields, *OPTIONAL) if name not in ("address", "model_id")]
        for number, name in enumerate(names):
            value = ODD[(number + len(route.name)) % len(ODD)]
            reply = call(http, route, fields | {name: str(value) if "GET" in route.methods else value})
            assert reply.status_code < 500, (route.name, name, value)
            assert reply.is_success or reply.json().keys() == {"error_code", "message"}
    for body in (b"[]", b"{", b"\xff"):
        assert http.post("mlflow/runs/create", content=body).json()["error_code"] == "INVALID_PARAMETER_VALUE"


def test_a_batch_is_stored_whole_or_not_at_all(http, fields):
    point = {"key": "loss", "value": "-Infinity", "timestamp": "5", "step": "7"}
    batch = {"run_id": fields["run_id"], "metrics": [point], "params": [{"key": "lr", "value": "1"}]}
    twice = http.post("mlflow/runs/log-batch", json=batch | {"params": [*batch["params"], {"key": "lr", "value": "2"}]})
    assert "cannot change" in twice.json()["message"]
    ok(http.post("mlflow/runs/log-batch", json=batch))
    history = ok(http.get("mlflow/metrics/get-history", params={"run_id": fields["run_id"], "metric_key": "loss"}))
    assert history == {"metrics": [point | {"timestamp": 5, "step": 7}]}


def test_the_models_of_mlflow_2_are_listed_in_a_tag(http, fields):
    run, tag = {"run_id": fields["run_id"]}, "mlflow.log-model.history"
    ok(http.post("mlflow/runs/set-tag", json=run | {"key": tag, "value": "no list"}))
    models = [{"artifact_path": path, "flavors": {"sklearn": {}}} for path in ("first", "second")]
    for model in models:
        ok(http.post("mlflow/runs/log-model", json=run | {"model_json": json.dumps(model)}))
    tags = ok(http.get("mlflow/runs/get", params=run))["run"]["data"]["tags"]
    assert [json.loads(pair["value"]) for pair in tags if pair["key"] == tag] == [models]


def test_an_artifacts_path_stays_inside_its_run(http, fields):
    root = fields["address"].removesuffix("/a")
    for path, word in (
        ("%2E%2E/x", "leave"),
        ("x%00", "control"),
        ("a/b", "folder"),
        ("", "folder"),
        ("x" * 600, "512"),
    ):
        assert word in http.put(f"{FILES}/{root}/{path}", content=b"x").json()["message"]
    assert "run" in http.put(f"{FILES}/loose", content=b"x").json()["message"]
    listing = ok(http.get("mlflow/artifacts/list", params={"run_id": fields["run_id"]}))
    assert listing["files"] == [{"path": "a", "is_dir": False, "file_size": 1}]


def test_an_upload_that_is_cut_replaces_nothing_and_leaves_nothing(server, http, fields):
    blob = unique().encode().ljust(16 * 2**20)
    head = f"PUT /api/2.0/{FILES}/{fields['address']} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {server.token}\r\n"
    with socket.create_connection(("127.0.0.1", int(server.port))) as connection:
        connection.sendall(f"{head}Content-Length: {2**30}\r\n\r\n".encode() + blob + bytes(2 * 2**20))
        wait_for(lambda: on_disk(server, blob), "the first blob")
    wait_for(lambda: not on_disk(server, blob), "the collector")
    assert http.get(f"{FILES}/{fields['address']}").content == b"a"


WORDS = [
    "metrics.a",
    "tags.`b c`",
    "name",
    "=",
    "!=",
    "<",
    "LIKE",
    "IN",
    "IS NULL",
    "AND",
    "'x%'",
    "1e3",
    "(",
    ")",
    ",",
]


def test_a_filter_is_understood_or_refused(http):
    rng = random.Random(0)
    fields, values = ["metrics.a", "tags.`b c`", "params.p", "run_name", "created"], ["'x%'", "1e999", "('\0')", "'\\'"]
    for _ in range(150):
        words = [rng.choice(fields), rng.choice(WORDS[3:9]), rng.choice(values)]
        text = " ".join(words if rng.random() < 0.7 else rng.choices(WORDS, k=rng.randrange(7)))
        reply = http.post("mlflow/runs/search", json={"experiment_ids": ["0"], "filter": text})
        assert reply.is_success or reply.json()["error_code"] == "INVALID_PARAMETER_VALUE", text


def test_a_search_sees_a_run_as_the_client_does(server, http, project):
    config = {"optim": {"lr": 1e-05, "betas": [0.9, 1]}, "amp": True, "seed": None, "path": "a\\b*[É]"}
    run = Run.start(server.api, project, config=config | {"missing": "NaN"}, tags=["bare", "k=v=w"])
    shown = ok(http.get("mlflow/runs/get", params={"run_id": run.id}))["run"]

    def finds(text):
        body = {"experiment_ids": [shown["info"]["experiment_id"]], "filter": text}
        return len(ok(http.post("mlflow/runs/search", json=body))["runs"]) == 1

    pairs = [(kind, pair["key"], pair["value"]) for kind in ("params", "tags") for pair in shown["data"][kind]]
    assert len(pairs) == 9
    for kind, key, value in pairs:
        assert finds(f"{kind}.`{key}` = '{value}'") and not finds(f"{kind}.`{key}` != '{value}'"), key
    assert finds("params.path LIKE 'a\\b*[_]'") and not finds("params.path LIKE 'a*'")
    assert finds("params.path ILIKE 'A%]'") and not finds("params.path LIKE 'A%]'")
    assert finds("tags.other IS NULL") and not finds("tags.bare IS NULL")
    run.log("loss", [1], [0.5])
    assert finds("metrics.loss = 0.5")


def test_the_latest_value_at_a_step_is_the_last_logged_not_the_last_sent(http, fields):
    for time, value in [(3000, 3), (1000, 1), (2000, 2)]:
        ok(
            http.post(
                "mlflow/runs/log-metric",
                json={"run_id": fields["run_id"], "key": "k", "value": value, "timestamp": time},
            )
        )
    run = ok(http.get("mlflow/runs/get", params={"run_id": fields["run_id"]}))["run"]
    assert [metric["value"] for metric in run["data"]["metrics"]] == [3]


def test_a_silent_run_is_lost_until_it_logs_again(tmp_path):
    with Server(tmp_path, EPOCHAL_SILENCE_SECONDS=1) as server:
        address = f"{server.url}/api/2.0/mlflow/runs"
        run_id = ok(server.api.post(f"{address}/create", json={"experiment_id": "0"}))["run"]["info"]["run_id"]
        wait_for(lambda: ok(server.api.get(f"/runs/{run_id}"))["status"] == "lost", "the run to be lost")
        ok(server.api.post(f"{address}/log-metric", json={"run_id": run_id, "key": "k", "value": 1, "timestamp": 1}))
        ok(server.api.post(f"{address}/update", json={"run_id": run_id, "status": "FINISHED"}))
        run = ok(server.api.get(f"/runs/{run_id}"))
        assert (run["status"], run["attempt"], run["cause"]) == ("finished", 1, None)
