"""Turns every error into RFC 9457 problem details."""

import logging
from http import HTTPStatus

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from sqlalchemy.exc import OperationalError, TimeoutError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from epochal.protocol.base import Problem, describe_error, describe_errors
from epochal_server.db import damage
from epochal_server.errors import ApiError, Invalid, TooMany, Unavailable

MEDIA_TYPE = "application/problem+json"
EXPECTED = (ApiError, RequestValidationError, HTTPException, ClientDisconnect, OperationalError, TimeoutError)
log = logging.getLogger(__name__)


def reply(request: Request, error: Exception) -> Response:
    problem, headers = describe(request, error)
    return Response(problem.model_dump_json(), problem.status, headers, MEDIA_TYPE)


def describe(request: Request, error: Exception) -> tuple[Problem, dict[str, str]]:
    """The problem, and the headers that go with it."""
    if advice := damage(error):
        log.error("%s", advice)
        error = Unavailable(advice)
    elif isinstance(error, OperationalError | TimeoutError):
        cause = str(getattr(error, "orig", error)).partition("\n")[0]
        log.error("The database failed: %s", cause)
        error = Unavailable(f"The server's database failed ({cause}). Try again; nothing acknowledged is lost.")

    headers: dict[str, str] = {}
    field = None
    if isinstance(error, ApiError):
        status, code, detail, field = error.status, error.code, error.detail, error.field
    elif isinstance(error, RequestValidationError):
        # The first part of a location only says where in the request it is: body, query or path.
        errors = [{**e, "loc": e["loc"][1:]} for e in error.errors()[:5]]
        status, code, detail = 422, "invalid", describe_errors(errors)
        field = describe_error(errors[0])[0] or "body"
        if not errors[0]["loc"] and errors[0]["type"] != "value_error":
            detail = "The body must be a JSON object. The page /docs gives its keys."
    elif isinstance(error, HTTPException):
        status, detail = error.status_code, error.detail
        code = "too_large" if status == 413 else HTTPStatus(status).name.lower()
        headers.update(error.headers or {})
        if detail == HTTPStatus(status).phrase:
            detail = f"There is no route {request.method} {request.url.path}. The page /docs lists them."
    elif isinstance(error, ClientDisconnect):
        status, code, detail = 400, "bad_request", "The request was cut short. Send it again."
    else:
        status, code, detail = 500, "internal", "The server failed unexpectedly. Its log has the traceback."

    if isinstance(error, TooMany):
        headers["Retry-After"] = str(error.seconds)
    if status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    problem = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail, code=code, field=field)
    problem.position = error.position if isinstance(error, Invalid) else None
    return problem, headers
