"""MLflow's routes. Each JSON call is one transaction around a function of (session, who, message)."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, get_type_hints

from anyio import CancelScope
from fastapi import Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.routing import Route

from epochal.protocol import limits
from epochal_server.api import bodies, permits
from epochal_server.api.arrays import json_reply
from epochal_server.api.guard import authenticate, path_below_root
from epochal_server.api.mlflow import artifacts, experiments, labels, models, paths, records, runs
from epochal_server.api.mlflow.messages import Message, Reply
from epochal_server.api.streams import file_reply
from epochal_server.api.thread_pool import in_storing_thread, in_write_pool
from epochal_server.auth.access import Principal, require_scope
from epochal_server.db import Database
from epochal_server.errors import Invalid
from epochal_server.operations.context import Context

_ARTIFACTS = "/api/2.0/mlflow-artifacts/artifacts"
_Call = Callable[..., Reply | None]

_LOGGING: list[tuple[str, str, str, _Call]] = [
    ("POST", "runs/log-metric", "log_metric", records.log_metric),
    ("POST", "runs/log-batch", "log_batch", records.log_batch),
]
_WRITES: list[tuple[str, str, str, _Call]] = [
    ("POST", "runs/log-parameter", "log_param", labels.log_param),
    ("POST", "runs/set-tag", "set_tag", labels.set_tag),
    ("POST", "runs/delete-tag", "delete_tag", labels.delete_tag),
    ("POST", "runs/log-inputs", "log_inputs", records.log_inputs),
    ("POST", "runs/outputs", "log_outputs", records.log_outputs),
    ("POST", "runs/log-model", "log_model", records.log_model),
    ("POST", "runs/create", "create_run", runs.create),
    ("POST", "runs/update", "update_run", runs.update),
    ("POST", "runs/delete", "delete_run", runs.delete),
    ("POST", "runs/restore", "restore_run", runs.restore),
    ("POST", "experiments/create", "create_experiment", experiments.create),
    ("POST", "experiments/update", "rename_experiment", experiments.rename),
    ("POST", "experiments/set-experiment-tag", "set_experiment_tag", experiments.set_tag),
    ("POST", "experiments/delete-experiment-tag", "delete_experiment_tag", experiments.delete_tag),
    ("POST", "experiments/delete", "delete_experiment", experiments.delete),
    ("POST", "experiments/restore", "restore_experiment", experiments.restore),
    ("POST", "logged-models", "create_model", models.create),
    ("PATCH", "logged-models/{model_id}", "finalize_model", models.edit),
    ("PATCH", "logged-models/{model_id}/tags", "tag_model", models.edit),
    ("POST", "logged-models/{model_id}/params", "log_model_params", models.edit),
]
_READS: list[tuple[str, str, str, _Call]] = [
    ("GET", "runs/get", "get_run", runs.get),
    ("GET", "metrics/get-history", "get_history", records.get_history),
    ("GET", "artifacts/list", "list_run_artifacts", artifacts.list_by_run),
    ("GET", "experiments/get", "get_experiment", experiments.get),
    ("GET", "experiments/get-by-name", "get_experiment_by_name", experiments.get_by_name),
    ("GET POST", "experiments/search", "search_experiments", experiments.search),
    ("POST", "logged-models/search", "search_models", models.search),
    ("GET", "logged-models/{model_id}", "get_model", models.get),
]

_LOGGING_PATHS = {f"/api/2.0/mlflow/{path}" for _, path, _, _ in _LOGGING}


def checks_own_token(request: Request) -> bool:
    """A script waits for each of its few values, so their token is checked in the thread that stores them."""
    return permits.is_brief(request) and request.method == "POST" and path_below_root(request.scope) in _LOGGING_PATHS


def _require_writer(who: Principal) -> None:
    """This comes before the body is read, so it cannot check the run, which only the body names."""
    if who.run_id is None and not who.has("work"):
        require_scope(who, "log", "submit")


def _route(
    methods: str, path: str, name: str, call: _Call, begin: Callable[[Database], AbstractContextManager[object]]
) -> Route:
    message_type: type[Message] = get_type_hints(call)["request"]

    def answer(request: Request, body: bytes) -> Response:
        ctx: Context = request.app.state.context
        if not hasattr(request.state, "who"):
            request.state.who = authenticate(request, ctx)
            _require_writer(request.state.who)
        message = _message(message_type, request, body)
        with begin(ctx.db) as session:
            return json_reply(call(session, request.state.who, message) or {})

    async def endpoint(request: Request) -> Response:
        if hasattr(request.state, "who") and begin is Database.write:
            _require_writer(request.state.who)
        body = await Request(request.scope, bodies.bounded(request.scope, request.receive, limits.BODY_BYTES)).body()
        work = partial(answer, request, body)
        return await (in_write_pool(request, work) if begin is Database.write else run_in_threadpool(work))

    return Route(f"/api/2.0/mlflow/{path}", endpoint, methods=methods.split(), name=f"mlflow_{name}")


def _message(message_type: type[Message], request: Request, body: bytes) -> Message:
    fields: Any = bodies.parse_json(body) if body else dict(request.query_params)
    if not isinstance(fields, dict):
        raise Invalid("body", "it must be a JSON object.")
    if not body and "order_by" in fields:
        fields["order_by"] = request.query_params.getlist("order_by")
    return bodies.validated(message_type, fields | request.path_params)


async def _describe_server(_request: Request) -> Response:
    """It names no optional feature, so the client uploads and downloads plainly."""
    return json_reply({})


async def _upload(request: Request) -> Response:
    run_id, path = paths.locate(request.path_params["address"])
    pieces = bodies.pieces(request, limits.CHECKPOINT_BYTES, "An artifact is at most 1 TiB. Split it.")
    file = await run_in_threadpool(artifacts.Upload, request.app.state.context, request.state.who, run_id, path)
    try:
        async for piece in pieces:
            await in_storing_thread(partial(file.write, piece))
        await in_storing_thread(file.commit)
    finally:
        with CancelScope(shield=True):
            await run_in_threadpool(file.close)
    return json_reply({})


def _download(request: Request) -> Response:
    with request.app.state.context.db.read() as session:
        found = artifacts.find(session, request.state.who, *paths.locate(request.path_params["address"]))
    return file_reply(request, *found)


def _list_folder(request: Request) -> Response:
    with request.app.state.context.db.read() as session:
        files = artifacts.listing(session, request.state.who, *paths.locate(request.query_params.get("path", "")))
    return json_reply({"files": files})


def _delete(request: Request) -> Response:
    with request.app.state.context.db.write() as session:
        artifacts.delete(session, request.state.who, *paths.locate(request.path_params["address"]))
    return json_reply({})


ROUTES = [
    *(_route(*entry, Database.write) for entry in (*_LOGGING, *_WRITES)),
    _route("POST", "runs/search", "search_runs", runs.search, nullcontext),  # It takes the database itself.
    *(_route(*entry, Database.read) for entry in _READS),
    Route("/api/3.0/mlflow/server-info", _describe_server, name="mlflow_describe_server"),
    Route(_ARTIFACTS, _list_folder, methods=["GET"], name="mlflow_list_artifacts"),
    Route(f"{_ARTIFACTS}/{{address:path}}", _upload, methods=["PUT"], name="mlflow_upload_artifact"),
    Route(f"{_ARTIFACTS}/{{address:path}}", _download, methods=["GET"], name="mlflow_download_artifact"),
    Route(f"{_ARTIFACTS}/{{address:path}}", _delete, methods=["DELETE"], name="mlflow_delete_artifact"),
]
