from typing import Annotated

from fastapi import Path

from epochal.protocol.base import Page
from epochal.protocol.stored_secrets import Secret, SecretName, SetSecret
from epochal_server.api import permits
from epochal_server.api.params import ProjectSegment
from epochal_server.api.routing import Reading, Who, Writing, api_router
from epochal_server.projects import stored_secrets

router = api_router("secrets")

_Name = Annotated[SecretName, Path()]


@router.get("/secrets")
def list_secrets(session: Reading, who: Who) -> Page[Secret]:
    """The caller's stored secrets, without their values."""
    return Page(items=stored_secrets.describe(session, who, None))


@router.put("/secrets/{secret}")
@permits.needs("submit")
def set_secret(session: Writing, who: Who, secret: _Name, body: SetSecret) -> Secret:
    """Store a secret for the caller's jobs, or replace its value."""
    return stored_secrets.put(session, who, None, secret, body.value)


@router.delete("/secrets/{secret}", status_code=204)
def delete_secret(session: Writing, who: Who, secret: _Name) -> None:
    """Jobs that need it wait until it is set again."""
    stored_secrets.remove(session, who, None, secret)


@router.get("/projects/{project}/secrets")
def list_project_secrets(session: Reading, who: Who, project: ProjectSegment) -> Page[Secret]:
    """The project's stored secrets, without their values."""
    return Page(items=stored_secrets.describe(session, who, project))


@router.put("/projects/{project}/secrets/{secret}")
@permits.enters("admin")
def set_project_secret(session: Writing, who: Who, project: ProjectSegment, secret: _Name, body: SetSecret) -> Secret:
    """Store a secret that whoever may submit to the project can give to a job, and so read."""
    return stored_secrets.put(session, who, project, secret, body.value)


@router.delete("/projects/{project}/secrets/{secret}", status_code=204)
def delete_project_secret(session: Writing, who: Who, project: ProjectSegment, secret: _Name) -> None:
    """Jobs that need it wait until it is set again."""
    stored_secrets.remove(session, who, project, secret)
