"""A loopback HTTP proxy that breaks the link to a test server on demand.

with Proxy(server) as proxy:
    environment = server.client_environment(home, EPOCHAL_URL=proxy.url)
    proxy.down = True                                   # every connection is cut
    proxy.rule = once(Fault.DROP_REPLY, "POST", "/commit$")
    proxy.rule = chaos(seed=1, rate=0.2)
"""

import collections
import contextlib
import enum
import http.client
import http.server
import random
import re
import socket
import threading
from urllib.parse import urlsplit

_PIECE = 2**16
_HOP_BY_HOP = {"connection", "content-length", "keep-alive", "transfer-encoding"}


class Fault(enum.Enum):
    DROP_REQUEST = "the server never sees the request"
    DROP_REPLY = "the server acts, and the client never hears of it"
    DELAY = "the request waits `Proxy.delay` seconds"
    REPEAT = "the server gets the request twice, and the client the second reply"
    CUT_REQUEST = "the server gets half of the request's body"
    CUT_REPLY = "the client gets half of the reply's body"


def chaos(seed, rate, faults=tuple(Fault)):
    """A rule that gives a share `rate` of all requests one of the faults."""
    generator = random.Random(seed)
    return lambda method, path: generator.choice(faults) if generator.random() < rate else None


def always(fault, method=None, pattern=""):
    """A rule for every request with this method, and a path in which this regular expression is found."""
    return lambda asked, path: fault if method in (None, asked) and re.search(pattern, path) else None


def once(fault, method=None, pattern="", skip=0):
    """As `always`, but for one request only: the one after `skip` matching requests have passed."""
    rule, seen = always(fault, method, pattern), 0

    def counted(asked, path):
        nonlocal seen
        if not rule(asked, path):
            return None
        seen += 1
        return fault if seen == skip + 1 else None

    return counted


class Proxy:
    """`rule(method, path)` gives a `Fault` or None, and is called for one request at a time.

    `requests`, `sent` (body bytes to the server) and `received` (body bytes to the client) count by path, without the
    query. `faults` lists the (fault, method, path) that were applied.
    """

    def __init__(self, server, delay=0.2):
        self.server, self.delay, self.rule = server, delay, None
        self.requests, self.sent, self.received = (collections.Counter() for _ in range(3))
        self.faults = []
        self._down = False
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._sockets = set()

    def __enter__(self):
        self._listener = _Listener(("127.0.0.1", 0), _Handler)
        self._listener.proxy = self
        self.url = f"http://127.0.0.1:{self._listener.server_port}{urlsplit(self.server.url).path}"
        threading.Thread(target=self._listener.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._listener.shutdown()
        self.down = True
        self._listener.server_close()

    @property
    def down(self):
        return self._down

    @down.setter
    def down(self, down):
        with self._lock:
            self._down = down
            if down:
                for open_socket in self._sockets:
                    with contextlib.suppress(OSError):
                        open_socket.shutdown(socket.SHUT_RDWR)

    def total(self, counter, pattern=""):
        """The sum of one of the counters over the paths in which this regular expression is found."""
        with self._lock:
            return sum(count for path, count in counter.items() if re.search(pattern, path))

    def _count(self, counter, path, amount):
        with self._lock:
            counter[path] += amount

    def _fault_for(self, method, path):
        with self._lock:
            self.requests[path] += 1
            if fault := self.rule and self.rule(method, path):
                self.faults.append((fault, method, path))
            return fault

    @contextlib.contextmanager
    def _holding(self, open_socket):
        """Going down cuts the socket, so that no long poll or transfer outlasts the link."""
        with self._lock:
            if self._down:
                raise ConnectionAbortedError
            self._sockets.add(open_socket)
        try:
            yield
        finally:
            with self._lock:
                self._sockets.discard(open_socket)


class _Listener(http.server.ThreadingHTTPServer):
    daemon_threads = False  # So that closing waits for them.
    request_queue_size = 128


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.proxy = self.server.proxy
        with contextlib.suppress(OSError, http.client.HTTPException), self.proxy._holding(self.connection):
            super().handle()

    def log_message(self, *_):
        pass

    def relay(self):
        self.route = urlsplit(self.path).path
        body = self._read_body()
        fault = self.proxy._fault_for(self.command, self.route)
        if fault is Fault.DROP_REQUEST or (fault is Fault.CUT_REQUEST and not body):
            raise ConnectionAbortedError
        if fault is Fault.DELAY:
            self.proxy._closed.wait(self.proxy.delay)
        if fault is Fault.REPEAT:
            with self._forward(body) as reply:
                reply.read()
        with self._forward(body, cut=fault is Fault.CUT_REQUEST) as reply:
            if fault is Fault.DROP_REPLY:
                raise ConnectionAbortedError
            self._answer(reply, cut=fault is Fault.CUT_REPLY)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def _read_exactly(self, size):
        if len(data := self.rfile.read(size)) < size:
            raise ConnectionAbortedError
        return data

    def _read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self._read_exactly(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while not chunks or chunks[-1]:
            if not (line := self.rfile.readline()):
                raise ConnectionAbortedError
            chunks.append(self._read_exactly(int(line, 16) + 2)[:-2])
        return b"".join(chunks)

    @contextlib.contextmanager
    def _forward(self, body, cut=False):
        with contextlib.closing(http.client.HTTPConnection(urlsplit(self.proxy.server.url).netloc)) as upstream:
            upstream.connect()
            with self.proxy._holding(upstream.sock):
                upstream.putrequest(self.command, self.path, skip_host=True, skip_accept_encoding=True)
                for name, value in self.headers.items():
                    if name.lower() not in _HOP_BY_HOP:
                        upstream.putheader(name, value)
                upstream.putheader("Content-Length", len(body))
                passed = body[: len(body) // 2] if cut else body
                self.proxy._count(self.proxy.sent, self.route, len(passed))
                # A server that refuses a request may answer before it has read the body.
                with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                    upstream.endheaders(passed)
                if cut:
                    raise ConnectionAbortedError
                with upstream.getresponse() as reply:
                    yield reply

    def _answer(self, reply, cut):
        length = reply.getheader("Content-Length")
        chunked = length is None and reply.length != 0
        if cut and not chunked and not reply.length:
            raise ConnectionAbortedError
        self.send_response_only(reply.status, reply.reason)
        for name, value in reply.getheaders():
            if name.lower() not in _HOP_BY_HOP:
                self.send_header(name, value)
        if chunked:
            self.send_header("Transfer-Encoding", "chunked")
        elif length is not None:
            self.send_header("Content-Length", length)
        self.end_headers()
        if cut:
            self._pass_on(reply.read1(_PIECE) if chunked else reply.read(reply.length // 2), chunked)
            raise ConnectionAbortedError
        while piece := reply.read1(_PIECE):
            self._pass_on(piece, chunked)
        if reply.length:  # The server itself stopped short.
            raise ConnectionAbortedError
        if chunked:
            self.wfile.write(b"0\r\n\r\n")

    def _pass_on(self, piece, chunked):
        if piece:
            self.proxy._count(self.proxy.received, self.route, len(piece))
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece) if chunked else piece)
