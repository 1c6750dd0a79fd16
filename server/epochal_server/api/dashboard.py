"""Serves the built dashboard and the API reference page."""

import html
import os
from pathlib import Path

from fastapi import FastAPI, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from starlette.middleware.gzip import GZipMiddleware
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

STATIC = Path(__file__).parents[1] / "static"

_PAGE_HEADERS = {
    "Cache-Control": "no-cache",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' data: blob:;"
        " media-src 'self'; base-uri 'self'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class _Assets(StaticFiles):
    async def check_config(self) -> None:
        """A folder that is not built yet only means that nothing is found in it."""

    def get_path(self, scope: Scope) -> str:
        # The default finds nothing behind a proxy that strips the root path.
        return os.path.normpath(str(scope["path"]).rpartition("/assets/")[2])

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        if path.endswith((".js", ".css", ".svg")):  # Their names hold a hash of their content.
            response.headers["Cache-Control"] = "public, max-age=31536000, immutable"
        return response


def install(app: FastAPI, root_path: str) -> None:
    def page(name: str) -> Response:
        try:
            text = (STATIC / name).read_text(encoding="utf-8")
        except FileNotFoundError:
            return PlainTextResponse("The dashboard is not built. Run `make web` in the checkout.", 503)
        base = f'<head><base href="{html.escape(root_path)}/">'
        return HTMLResponse(text.replace("<head>", base, 1), headers=_PAGE_HEADERS)

    below = (f"/{section}/{{rest:path}}" for section in ("projects", "runs", "sweeps"))
    pages = ("/", "/login", "/people", "/projects", "/queue", "/usage", "/trash", "/alerts", "/tokens", "/audit")
    for path in (*pages, "/secrets", "/signin", "/join", *below):
        app.add_api_route(path, lambda: page("index.html"), methods=["GET", "HEAD"], include_in_schema=False)
    app.add_api_route("/docs", lambda: page("docs.html"), include_in_schema=False)
    app.mount("/assets", GZipMiddleware(_Assets(directory=STATIC / "assets", check_dir=False), compresslevel=6))
