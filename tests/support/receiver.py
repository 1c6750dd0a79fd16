"""A webhook receiver on loopback."""

import base64
import hashlib
import hmac
import json
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.waiting import wait_for


@dataclass
class Received:
    path: str
    headers: Message
    body: bytes
    status: int

    @property
    def alert(self):
        return json.loads(self.body)

    def is_signed_by(self, secret):
        signed = f"{self.headers['webhook-id']}.{self.headers['webhook-timestamp']}.".encode() + self.body
        digest = hmac.new(base64.b64decode(secret.removeprefix("whsec_")), signed, hashlib.sha256).digest()
        return self.headers["webhook-signature"] == f"v1,{base64.b64encode(digest).decode()}"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        status = self.server.statuses.get(self.path, 200)
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.received.append(Received(self.path, self.headers, body, status))
        if self.path == "/slow":
            self.server.released.wait()
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    """Answers a path with its entry in `statuses`, or 200. `/slow` answers only once `released` is set."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.received, self.statuses, self.released = [], {}, threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()

    def at(self, path):
        return [request for request in self.received if request.path == path]

    def alerts(self, path, event=None, run=None):
        """Those that it accepted."""
        accepted = [request.alert for request in self.at(path) if request.status == 200]
        return [a for a in accepted if event in (None, a["event"]) and (run is None or a["run"]["id"] == run.id)]

    def wait_for(self, path, event, run=None, number=1):
        wait_for(lambda: len(self.alerts(path, event, run)) >= number, f"{event} number {number} at {path}")
        return self.alerts(path, event, run)[number - 1]
