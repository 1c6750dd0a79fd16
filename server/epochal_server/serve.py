"""Starts the server: the port, the installation, the first admin token, then uvicorn."""

import errno
import gc
import logging
import os
import resource
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import FrameType

import uvicorn

from epochal.protocol import limits
from epochal_server.api.app import create_app
from epochal_server.api.streams import CutShort
from epochal_server.auth import identities, tokens
from epochal_server.errors import StartupError
from epochal_server.operations.context import Context
from epochal_server.operations.installation import open_installation
from epochal_server.settings import Settings

log = logging.getLogger(__name__)


def serve(settings: Settings, remember: Callable[[str, str], None], *, banner: bool = True) -> None:
    """Serve until a signal. `remember(url, token)` lets the local user's clients find this server.

    The `banner` is for a person. On a terminal, and never in a log, it holds a sign-in link.
    Without it, only the address is logged.
    """
    with _listen(settings.host, settings.port) as listener:
        context = open_installation(settings)
        context.store.clear_incoming()
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}{settings.root_path}"
        lines = [f"Epochal is serving on {url}", f"Data: {settings.data}"]

        if token := _admin_token(context):
            remember(url, token)
        if settings.worker_token_file:
            _share_worker_token(context, settings.worker_token_file)
        if token and banner and not sys.stdout.isatty():
            lines.append(f"Sign in at {settings.public_url or url} with a token, or get a link with: epochal login")
        elif token and banner:
            who = identities.authenticate(context.db, token, ["api"])
            with context.db.write() as session:
                code = tokens.derive(session, who, "link", tokens.LINK_SECONDS)
            lines.append(f"Sign in: {settings.public_url or url}/#token={code}")
        announce = partial(print, "\n".join(lines), flush=True) if banner else partial(log.info, lines[0])

        logging.getLogger("uvicorn.error").addFilter(lambda r: not (r.exc_info and r.exc_info[0] is CutShort))
        config = uvicorn.Config(
            create_app(context),
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            ws="none",
            lifespan="on",
            timeout_keep_alive=30,
            timeout_graceful_shutdown=5,
        )
        # What has been loaded so far never becomes garbage, and walking it again would pause requests.
        gc.collect()
        gc.freeze()
        gc.set_threshold(10_000)
        # Each call into the database gives up the GIL, and would wait 5 ms to get it back from the compactor.
        sys.setswitchinterval(0.0005)
        # glibc keeps freed memory up to twice the largest block that it has mapped. Without this one, it would hand
        # the pieces of each blob back to the system, and fault new pages in for the next.
        bytes(6 * limits.MIB)
        # Each live run keeps a connection or two open, and the usual soft limit is 1,024 files.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError):  # macOS states a higher limit than it grants.
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        try:
            _Server(config, context, announce).run([listener])
        finally:
            context.db.engine.dispose()


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, context: Context, announce: Callable[[], None]) -> None:
        super().__init__(config)
        self._context = context
        self._announce = announce

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self.started:
            self._announce()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # Unlike uvicorn's own, this does not raise the signal again, so that the database is closed cleanly.
        self.force_exit = self.should_exit
        self.should_exit = True
        self._context.wakeups.close()


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise StartupError(f"Port {port} on {host} is already in use. Choose another with --port.") from None
        raise StartupError(f"Cannot listen on {host}:{port}: {error.strerror}. Check --host and --port.") from None
    # Accepted connections inherit this. asyncio sets it only on sockets that it made itself.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _admin_token(context: Context) -> str | None:
    """The first admin token, made on the first start, if this machine still knows it."""
    file = context.settings.data / "admin-token"
    given = context.settings.admin_token
    token = given.get_secret_value().strip() if given else file.read_text().strip() if file.exists() else None
    with context.db.write() as session:
        if tokens.has_tokens(session):
            if token and tokens.find(session, token, ["api"]):
                return token
            if given:
                log.warning("EPOCHAL_ADMIN_TOKEN is ignored: this database has other tokens.")
            if token or not context.is_restored:  # A backup has no admin-token, so its first server makes one.
                return None
        if not token:
            token = tokens.new_secret()
            file.touch(mode=0o600)
            file.write_text(f"{token}\n")
        tokens.issue_given(session, token, "admin", "admin", "restored" if context.is_restored else "first admin")
        return token


def _share_worker_token(context: Context, file: Path) -> None:
    """The token is made only once, so that revoking it lasts."""
    if file.exists():
        return
    token, draft = tokens.new_secret(), file.with_name(f"{file.name}.{os.getpid()}")
    try:
        draft.touch(mode=0o600)
        draft.write_text(f"{token}\n")
        with context.db.write() as session:
            tokens.issue_given(session, token, "worker", "work", "workers")
        draft.replace(file)
    except OSError as error:
        raise StartupError(f"Cannot write EPOCHAL_WORKER_TOKEN_FILE, {file}: {error.strerror}.") from None
