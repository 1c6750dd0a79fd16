"""Assembles the HTTP application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache, partial
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from epochal.protocol import API_PREFIX, RELEASE
from epochal.protocol.base import Problem
from epochal_server.api import dashboard, problems
from epochal_server.api.callers import Proxies
from epochal_server.api.guard import OPEN, Guard
from epochal_server.api.mlflow.gateway import Gateway
from epochal_server.api.observer import Observer
from epochal_server.api.routes import ROUTERS, ingest
from epochal_server.api.thread_pool import Batcher, new_write_pool
from epochal_server.lifecycle.ingest import commit_together
from epochal_server.operations import background
from epochal_server.operations.context import Context


def create_app(context: Context) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
        with background.running(context):
            yield

    app = _api(lifespan=lifespan, root_path=context.settings.root_path)
    app.state.context = context
    app.state.write_pool = new_write_pool(context.db.has_one_writer)
    commit = partial(commit_together, context.db, lease=context.settings.lease_seconds)
    app.state.writes = Batcher(commit, context.send_interval.gathering_seconds)
    app.add_middleware(ingest.DirectCalls)
    app.add_middleware(Guard, context=context)
    app.add_middleware(Gateway)
    app.add_middleware(Observer, root_path=context.settings.root_path)
    app.add_middleware(Proxies, trusted=context.settings.trusted_proxies)
    for kind in (*problems.EXPECTED, Exception):
        app.add_exception_handler(kind, problems.reply)
    dashboard.install(app, context.settings.root_path)
    return app


def openapi_document() -> dict[str, Any]:
    return _api().openapi()


def _api(**options: Any) -> FastAPI:
    app = FastAPI(
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
        generate_unique_id_function=lambda route: route.name,
        **options,
    )

    @app.get("/healthz", tags=["server"])
    async def check_health() -> dict[str, str]:
        return {"status": "ok"}

    errors: dict[int | str, dict[str, Any]] = {"default": {"model": Problem, "description": "An error."}}
    for router in ROUTERS:
        app.include_router(router, prefix=API_PREFIX, responses=errors)
    app.openapi = cache(partial(_describe, app))  # type: ignore[method-assign]
    return app


def _describe(app: FastAPI) -> dict[str, Any]:
    document = get_openapi(title="Epochal", version=RELEASE, routes=app.routes)
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    document["components"]["schemas"].update(ingest.body_schemas())
    document["security"] = [{"token": []}]
    document["paths"]["/healthz"]["get"]["security"] = []
    for method, path in OPEN:
        document["paths"][API_PREFIX + path][method.lower()]["security"] = []
    for operations in document["paths"].values():
        for operation in operations.values():
            if error := operation["responses"].get("default"):
                error["content"] = {problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return document
