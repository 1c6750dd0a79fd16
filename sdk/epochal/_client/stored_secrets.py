"""Requests about stored secrets, checked here so that a value in the wrong place never gets into an address."""

from epochal._errors import UsageError, checking_arguments
from epochal._transport import Transport, route
from epochal.protocol.stored_secrets import SetSecret, check_name


def address(project: str | None, *name: str) -> str:
    try:
        return route(*(() if project is None else ("projects", project)), "secrets", *map(check_name, name))
    except ValueError as error:
        raise UsageError(f"name: {error}.") from None


def put(transport: Transport, name: str, value: str, project: str | None) -> None:
    path = address(project, name)
    with checking_arguments():
        request = SetSecret(value=value)
    transport.call("PUT", path, request)
