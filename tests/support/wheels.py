"""Packages that tests make themselves, and an index for them with a password."""

import base64
import hashlib
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def wheel(folder, name, version, requires=(), source="", files=None):
    """Its module has `version`, and its command prints that with the Python that runs it."""
    code = f"import sys\nversion = {version!r}\ndef main():\n    print({name!r}, version, sys.prefix)\n{source}"
    info = f"{name}-{version}.dist-info"
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    contents = {
        f"{name}/__init__.py": code,
        f"{info}/METADATA": "\n".join([*fields, *(f"Requires-Dist: {line}" for line in requires), ""]),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
        **(files or {}),
    }
    contents = {path: text for path, text in contents.items() if text is not None}
    hashes = {path: base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()) for path, text in contents.items()}
    rows = [f"{path},sha256={hashes[path].decode().rstrip('=')},{len(text)}\n" for path, text in contents.items()]
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path := folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for entry, text in {**contents, f"{info}/RECORD": "".join([*rows, f"{info}/RECORD,,\n"])}.items():
            archive.writestr(entry, text)
    return path


class Index(ThreadingHTTPServer):
    """Serves a folder's wheels on loopback. Downloads of those named `slow*` wait until `go` is set."""

    def __init__(self, folder, password):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.password, self.requests = folder, password, []
        self.go = threading.Event()
        self.bare_url = f"http://127.0.0.1:{self.server_port}/simple"
        self.url = self.bare_url.replace("://", f"://team:{password}@")

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.go.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients are killed on purpose."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        index, name = self.server, self.path.rstrip("/").rpartition("/")[2].replace("%2B", "+")
        if self.headers["Authorization"] != f"Basic {base64.b64encode(f'team:{index.password}'.encode()).decode()}":
            return self._send(401)
        index.requests.append(name)
        if name.endswith(".metadata"):
            with zipfile.ZipFile(index.folder / name.removesuffix(".metadata")) as archive:
                return self._send(200, archive.read(next(n for n in archive.namelist() if n.endswith("METADATA"))))
        if name.endswith(".whl"):
            if name.startswith("slow"):
                index.go.wait()
            return self._send(200, (index.folder / name).read_bytes())
        links = [
            f'<a href="/simple/{path.name}#sha256={hashlib.sha256(path.read_bytes()).hexdigest()}"'
            f' data-core-metadata="true">{path.name}</a>'
            for path in index.folder.glob(f"{name.replace('-', '_')}-*.whl")
        ]
        return self._send(200 if links else 404, "".join(links).encode())

    def _send(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "max-age=0")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
