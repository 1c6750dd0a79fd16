"""The soak's three hosts for jobs of two nodes, in network namespaces of their own, and what befalls them."""

import ctypes
import importlib
import os
import random
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from benchmarks.harness import Server, Service, installation, wait_for

LEASE_SECONDS = 10
_NETWORK_NAMESPACE = 0x40000000

Hosts = list[tuple[Any, Service]]
"""Each a host of `tests.support.hosts`, with its worker."""


@contextmanager
def cluster() -> Iterator[tuple[Server, Hosts]]:
    """This process moves to the server's host."""
    with importlib.import_module("tests.support.hosts").Network() as network, ExitStack() as stack:
        own = network.host("server")
        with Path("/run/netns", own.namespace).open() as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _NETWORK_NAMESPACE):
                raise OSError(ctypes.get_errno(), "Cannot enter the server's network namespace")
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = "*"
        server, folder = stack.enter_context(installation({"EPOCHAL_LEASE_SECONDS": str(LEASE_SECONDS)}, own.address))
        hosts = []
        for name in ("a", "b", "c"):
            host = network.host(name)
            command = host.command(sys.executable, "-m", "epochal", "worker", "--dir", folder / name, "--name", name)
            env = {"OMP_NUM_THREADS": "1", "EPOCHAL_PEER_TIMEOUT": str(LEASE_SECONDS)}
            hosts.append((host, stack.enter_context(Service(command, folder / f"{name}.log", env))))
            wait_for(partial(_is_ready, hosts[-1][1]), "a worker")
        yield server, hosts


def _is_ready(agent: Service) -> bool:
    return "waiting for jobs" in agent.log.read_text()


def disturb(fault: str, choice: random.Random, hosts: Hosts) -> None:
    """Half of the faults pass before a lease runs out."""
    seconds, (host, agent) = choice.uniform(0, 2 * LEASE_SECONDS), choice.choice(hosts)
    if fault == "lost host":
        host.cut()
        processes = psutil.Process(agent.process.pid).children(recursive=True)
        for process in processes:  # None may tidy up after another.
            with suppress(psutil.Error):
                process.suspend()
        agent.kill()
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(seconds)
        host.mend()
        agent.start()
    elif fault == "host cut off":
        host.cut()
        time.sleep(seconds)
        host.mend()
    else:
        for each, _ in hosts:
            each.isolate(True)
        time.sleep(seconds)
        for each, _ in hosts:
            each.isolate(False)
