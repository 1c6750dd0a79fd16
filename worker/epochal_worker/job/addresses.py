"""Where the other nodes of a job reach this host."""

import ipaddress
import random
import re
import socket
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import psutil

from epochal import EpochalError, UsageError
from epochal.protocol.proxies import proxy_for

LOOPBACK = "127.0.0.1"
_PORTS = range(20_000, 29_000)
"""Below torch's default and the ports that the kernel hands out, so none is taken while the job's Python starts."""


def check(address: str) -> str:
    """What `--address` may be: an IP address or a host's name."""
    with suppress(ValueError):
        if not (number := ipaddress.ip_address(address.strip("[]"))).is_unspecified:
            return str(number)
    if not re.fullmatch(r"(?![\d.]+$)\w[\w.-]{0,199}", address, re.ASCII):
        raise UsageError(f"--address is {address!r}. Give one IP address or name of this host, with no port.")
    return address


def is_loopback(address: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(address).is_loopback
    return address == "localhost"


def toward(host: str) -> str | None:
    """The address that packets to `host` leave from. None is sent."""
    with suppress(OSError, UnicodeError):
        for family, kind, _, _, target in socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM):
            with suppress(OSError), socket.socket(family, kind) as route:
                route.connect(target)
                return str(route.getsockname()[0])
    return None


def toward_server(url: str) -> str | None:
    """None if it is reached by loopback, which says nothing of how other hosts reach this one."""
    found = (toward(urlsplit(way).hostname or "") for way in (url, proxy_for(url)) if way)
    return next((address for address in found if address and not is_loopback(address)), None)


def interface(address: str, peer: str) -> str | None:
    """The one that has `address`. If none has, as behind NAT, the one that leads to `peer`."""
    owners = {own.address.partition("%")[0]: name for name, all in psutil.net_if_addrs().items() for own in all}
    ways = ((toward(host) or "").partition("%")[0] for host in (address, peer))
    return owners.get(address) or next((owners[way] for way in ways if way in owners), None)


def listen(address: str, port: int = 0) -> socket.socket:
    if is_loopback(address):
        return socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    if socket.has_dualstack_ipv6():
        return socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True, backlog=1024)
    return socket.create_server(("", port), backlog=1024)


def reserve_port(held: ExitStack) -> int:
    """A free TCP port. Holding its number under UDP keeps other jobs off it, and leaves this one free to bind it."""
    for port in random.SystemRandom().sample(_PORTS, 200):
        with suppress(OSError), ExitStack() as claim, socket.socket() as trial:
            claim.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind((LOOPBACK, port))
            trial.bind(("", port))
            held.push(claim.pop_all())
            return port
    raise EpochalError(f"This host has no free port from {_PORTS[0]} to {_PORTS[-1]}.")
