"""Where a user's webhook may lead. Pure."""

import socket
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

REFUSAL = (
    "The receiver's host has no public address. Only an admin's webhook may go to an internal one,"
    " unless an admin adds its network to EPOCHAL_ALERT_NETWORKS."
)
"""Also for a name that does not resolve, or it would tell which internal names exist."""

_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Some releases of Python take these for global: protocol assignments, 6to4 with its relays, and Azure's host agent.
_SPECIAL = [ip_network(n) for n in ("192.0.0.0/24", "192.88.99.0/24", "2001::/23", "2002::/16", "168.63.129.16")]


def is_permitted(number: str, networks: str | None) -> bool:
    """Whether the address is public, or in one of the networks that an admin allows."""
    address = ip_address(number)
    if isinstance(address, IPv6Address) and (address.ipv4_mapped is not None or address in _NAT64):
        address = IPv4Address(address.packed[-4:])
    if networks and any(address in ip_network(network) for network in networks.split(",")):
        return True
    if address.version == 6 and address not in _UNICAST:
        return False
    return address.is_global and not address.is_multicast and not any(address in network for network in _SPECIAL)


def is_plainly_refused(host: str, networks: str | None) -> bool:
    """What can be said at once, without resolving a name. Every delivery is checked in any case."""
    host = host.rstrip(".")
    if host == "localhost":
        return not (is_permitted("127.0.0.1", networks) or is_permitted("::1", networks))
    with suppress(OSError):  # As resolvers do, this reads 127.1, 0x7f000001 and 0177.0.0.1.
        host = socket.inet_ntoa(socket.inet_aton(host))
    try:
        return not is_permitted(host, networks)
    except ValueError:
        return False
