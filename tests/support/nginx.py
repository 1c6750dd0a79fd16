"""Debian's nginx on loopback, with the location block that the manual gives."""

import os
import re
from contextlib import contextmanager
from pathlib import Path

from tests.support.ports import free_port
from tests.support.processes import Process
from tests.support.programs import require_program

_MANUAL = Path(__file__).parents[2] / "docs" / "deployment.md"
ROOT_PATH = "/tools/track"


@contextmanager
def nginx_before(servers, folder):
    """Its process, whose `url` stands where a server's would. It shares requests among the servers."""
    program = require_program("nginx", f"{os.environ['PATH']}:/usr/sbin")
    port = free_port()
    (location,) = re.findall(r"```nginx\n(.*?)```", _MANUAL.read_text(encoding="utf-8"), re.DOTALL)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {folder}/nginx.pid; error_log stderr info;
        events {{}}
        http {{
            access_log off;
            {" ".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)}
            upstream epochal {{ {" ".join(f"server 127.0.0.1:{server.port};" for server in servers)} }}
            server {{ listen 127.0.0.1:{port}; {location.replace("127.0.0.1:8642", "epochal")} }}
        }}
    """)
    with Process([program, "-e", "stderr", "-c", folder / "nginx.conf"], {}, folder / "nginx.log") as nginx:
        nginx.wait_for_output("getrlimit")  # It logs this once it listens.
        nginx.url = f"http://127.0.0.1:{port}{ROOT_PATH}"
        yield nginx
