"""Signing in."""

import os
import sys
from typing import Annotated

import typer

from epochal import _home
from epochal._transport import Transport


def login(
    url: Annotated[str | None, typer.Argument(help="The server's address.", show_default="the current one")] = None,
) -> None:
    """Store a token for a server and make it the default, then print a sign-in link for the browser.

    The token is EPOCHAL_TOKEN, or is asked for, or is read from a pipe. With no address, the stored one is used.
    """
    address = _home.resolve_url(url)
    token = _home.resolve_token(address) if url is None or os.environ.get("EPOCHAL_TOKEN") else None
    if not token:
        token = typer.prompt("Token", hide_input=True) if sys.stdin.isatty() else sys.stdin.readline().strip()
    transport = Transport(address, token, patience=3)
    user = transport.call("GET", "/auth/me")["user"]
    if transport.token:
        _home.remember(address, transport.token, role="login" if url else None)
    print(f"Logged in to {address} as {user}.")
    print(f"Sign in: {transport.call('POST', '/auth/links')['url']}")
