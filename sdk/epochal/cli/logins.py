"""`epochal login`: a token that is given, or one that is approved in a browser."""

import select
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from epochal import Settings, _home
from epochal._errors import AuthError, UnreachableError, UsageError, checking_arguments
from epochal._transport import Transport
from epochal.cli import arguments, output
from epochal.cli.arguments import argument, option
from epochal.protocol.logins import BeginLogin, NewLogin, PollLogin

_PIPE_SECONDS = 1


def login(
    url: Annotated[str | None, argument("[URL]", "The server's address.", "the current one")] = None,
    scope: Annotated[
        list[str] | None, option("--scope SCOPE", "Ask for these scopes only, with commas.", "the approver's")
    ] = None,
    project: Annotated[
        list[str] | None, option("--project -p NAME", "Ask for this project only. Repeatable.", "all")
    ] = None,
    expires: Annotated[
        str | None, option("--expires TIME", "How long the token is to last: seconds, or 12h, 90d.", "no end")
    ] = None,
) -> None:
    """Get a token for a server and store it, and make that server the default.

    It prints an address and a code, which you approve in a browser on any machine. A token from `EPOCHAL_TOKEN`,
    a pipe or a paste is stored instead, and with no address the stored one is used. Those print a sign-in link.
    """
    address = _home.resolve_url(url)
    wanted = {"scopes": scope and arguments.split(scope), "projects": project}
    wanted = {key: value for key, value in wanted.items() if value}
    with checking_arguments():
        life = {} if expires is None else {"expires_in": arguments.seconds(expires, "--expires")}
        request = BeginLogin.model_validate({"host": socket.gethostname()[:100] or "unknown", **wanted, **life})
    is_narrowed = bool(wanted or life)
    secret = None if is_narrowed else _given_token(address, may_be_stored=url is None)
    is_approved = False
    if secret is None:
        secret, is_approved = _ask(address, request, listens=not is_narrowed)
    transport = Transport(address, secret, patience=3)
    user = transport.call("GET", "/auth/me")["user"]
    if transport.token:
        _home.remember(address, transport.token, role="login" if url else None)
    print(f"Logged in to {address} as {user}.")
    if not is_approved:
        print(f"Sign in: {transport.call('POST', '/auth/links')['url']}")
    elif Settings().token or Settings().token_file:
        output.tell("EPOCHAL_TOKEN or EPOCHAL_TOKEN_FILE is set, and comes before the stored token. Unset it.")


def _given_token(address: str, may_be_stored: bool) -> str | None:
    if Settings().token:
        return _home.resolve_token(address)
    if may_be_stored and (stored := _home.resolve_token(address)):
        try:
            Transport(address, stored, patience=3).call("GET", "/auth/me")
            return stored
        except AuthError:
            if Settings().token_file:
                raise
            output.tell("The stored token no longer works.")
    line = None if sys.stdin.isatty() else _Input().line(_PIPE_SECONDS)
    return _home.resolve_token(address) if line is None and Settings().token_file else line


def _ask(address: str, request: BeginLogin, listens: bool) -> tuple[str, bool]:
    """The token, and whether a browser approved it. A pipe that is slow, or a person, may still give one meanwhile."""
    transport, source = Transport(address, patience=3), _Input(is_open=listens)
    begun = NewLogin.model_validate(transport.call("POST", "/auth/logins", request))
    deadline = time.monotonic() + begun.expires_in
    with _without_echo():
        paste = " Or paste a token here." if listens and sys.stdin.isatty() else ""
        output.tell(
            f"Open this address in a browser, on any machine, and approve the code {begun.user_code}:",
            "",
            f"  {begun.url}",
            "",
            f"Waiting for {begun.expires_in / 60:.0f} minutes.{paste}",
        )
        while True:
            asked = time.monotonic()
            if line := source.line(begun.interval):
                return line, False
            time.sleep(max(0, asked + begun.interval - time.monotonic()))
            try:
                state = transport.call("POST", "/auth/logins/poll", PollLogin(device_code=begun.device_code))["state"]
            except UnreachableError:
                if time.monotonic() > deadline:
                    raise
                continue
            if state == "approved":
                return begun.device_code, True
            if state == "denied":
                raise UsageError("The login was denied in the browser.")


class _Input:
    """Standard input, which under `ssh` or a job may stay open and never say anything."""

    def __init__(self, is_open: bool = True) -> None:
        self._is_open = is_open

    def line(self, seconds: float) -> str | None:
        if not self._is_open:
            return None
        try:
            if not select.select([sys.stdin], [], [], seconds)[0]:
                return None
        except (OSError, ValueError):  # Windows can wait only for sockets.
            if sys.stdin.isatty():
                return None
        line = sys.stdin.readline()
        self._is_open = bool(line)
        return line.strip() if line else None


@contextmanager
def _without_echo() -> Iterator[None]:
    """A token that is pasted stays off the screen, and what is left unread stays out of the shell."""
    if sys.platform == "win32" or not sys.stdin.isatty():
        yield
        return
    import termios

    before, quiet = termios.tcgetattr(sys.stdin), termios.tcgetattr(sys.stdin)
    quiet[3] &= ~termios.ECHO
    termios.tcsetattr(sys.stdin, termios.TCSANOW, quiet)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, before)
