"""Several hosts on one machine: network namespaces on a switch of their own, which leads nowhere else.

with Network() as network:
    server, worker = network.host("server"), network.host("worker")
    server.adopt(Process(...))      # it will run there, and is reached at server.address
    worker.cut()                    # packets vanish, with no reset, until worker.mend()
"""

import ctypes
import os
import subprocess
import uuid
from contextlib import contextmanager
from pathlib import Path

from tests.support.programs import require, require_program


def _ip(*arguments):
    return [require_program("ip", f"{os.environ['PATH']}:/usr/sbin:/sbin"), *arguments]


def _run(*arguments):
    subprocess.run(_ip(*arguments), check=True, capture_output=True)


def _enter(namespace):
    assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0


class Host:
    def __init__(self, switch, name, number):
        self.namespace, self.address = f"{switch}-{name}", f"192.0.2.{number}"
        self._switch, self._port = switch, f"port{number}"

    def connect(self):
        _run("-n", self._switch, "link", "add", self._port, "type", "veth", "peer", "eth0", "netns", self.namespace)
        _run("-n", self.namespace, "address", "add", f"{self.address}/24", "dev", "eth0")
        for device in ("lo", "eth0"):
            _run("-n", self.namespace, "link", "set", device, "up")
        self.mend()

    def cut(self):
        _run("-n", self._switch, "link", "set", self._port, "nomaster")

    def mend(self):
        _run("-n", self._switch, "link", "set", self._port, "master", "bridge0", "up")

    def isolate(self, is_isolated):
        """Isolated hosts do not reach each other, and still reach the rest."""
        flag = "on" if is_isolated else "off"
        _run("-n", self._switch, "link", "set", self._port, "type", "bridge_slave", "isolated", flag)

    @contextmanager
    def entered(self):
        """This thread connects from the host, and so do the threads and processes that it starts."""
        with Path("/proc/thread-self/ns/net").open() as home, Path("/run/netns", self.namespace).open() as there:
            _enter(there)
            try:
                yield
            finally:
                _enter(home)

    def command(self, *words):
        return _ip("netns", "exec", self.namespace, *map(str, words))

    def adopt(self, process):
        process.command = self.command(*process.command)
        return process


class Network:
    def __enter__(self):
        self._switch, self._hosts = f"epochal-{uuid.uuid4().hex[:8]}", []
        made = subprocess.run(_ip("netns", "add", self._switch), capture_output=True).returncode == 0
        require(made, "the right to make network namespaces")
        _run("-n", self._switch, "link", "add", "bridge0", "up", "type", "bridge")
        return self

    def __exit__(self, *_):
        for namespace in (*(host.namespace for host in self._hosts), self._switch):
            _run("netns", "delete", namespace)

    def host(self, name):
        host = Host(self._switch, name, len(self._hosts) + 1)
        _run("netns", "add", host.namespace)
        self._hosts.append(host)
        host.connect()
        return host
