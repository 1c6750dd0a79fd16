"""An SMTP receiver on loopback."""

import asyncio
import threading
from email import message_from_bytes, policy

from aiosmtpd.smtp import SMTP, AuthResult


class Mailbox:
    """`starttls` and `tls` are contexts. It takes `password`, even over a plain link, so that a test would see that."""

    def __init__(self, *, starttls=None, tls=None, password=None):
        self.mails, self.logins, self._password = [], [], password
        self._loop = loop = asyncio.new_event_loop()
        options = {"tls_context": starttls, "authenticator": self._log_in, "auth_require_tls": False, "loop": loop}
        listening = loop.create_server(lambda: SMTP(self, hostname="mail", **options), "127.0.0.1", 0, ssl=tls)
        self._server = loop.run_until_complete(listening)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        self._thread = threading.Thread(target=loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _close(self):
        self._server.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    def _log_in(self, _server, _session, _envelope, _mechanism, given):
        self.logins.append(given.password.decode())
        return AuthResult(success=self.logins[-1] == self._password, handled=False)

    async def handle_DATA(self, _server, _session, envelope):
        self.mails.append((envelope.rcpt_tos, message_from_bytes(envelope.content, policy=policy.default)))
        return "250 OK"

    def to(self, address):
        return [mail for recipients, mail in self.mails if recipients == [address]]
