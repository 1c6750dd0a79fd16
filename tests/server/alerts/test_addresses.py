"""The guard on users' webhooks. Only the pure functions see an address other than a receiver's on loopback."""

import asyncio
import socket
import threading
from contextlib import suppress

import pytest

from epochal_server.alerts import addresses, posting
from epochal_server.models import Delivery, Webhook
from tests.support.receiver import Receiver

INTERNAL = """127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200 168.63.129.16
192.0.0.192 198.18.0.1 224.0.0.1 255.255.255.255 :: ::1 fe80::1%eth0 fd00:ec2::254 fec0::1 ff0e::1 ::ffff:10.0.0.1
::ffff:0:a00:1 ::10.0.0.1 64:ff9b::a9fe:a9fe 64:ff9b:1::808:808 2002:7f00:1:: 2001::1"""
PUBLIC = "8.8.8.8 172.32.0.1 2606:4700::1111 ::ffff:8.8.8.8 64:ff9b::808:808"


def test_only_public_addresses_and_allowed_networks_are_permitted():
    everything = [*INTERNAL.split(), *PUBLIC.split()]
    assert [one for one in everything if addresses.is_permitted(one, None)] == PUBLIC.split()
    allowed = [one for one in INTERNAL.split() if addresses.is_permitted(one, "10.0.0.0/16,fd00::/8")]
    assert allowed == ["fd00:ec2::254", "::ffff:10.0.0.1"]
    for host in ("localhost", "localhost.", "127.1", "0x7f000001", "2130706433", "0177.0.0.1", "0", "::ffff:7f00:1"):
        assert addresses.is_plainly_refused(host, None), host
    assert not any(addresses.is_plainly_refused(host, None) for host in ("hooks.example", "8.8.8.8"))


def post(url, networks):
    webhook = Webhook(url=url, secret=posting.new_secret(), guarded=True)
    return asyncio.run(posting.post(webhook, Delivery(id="msg_1", alert={}), networks)).error


@pytest.fixture
def answers(monkeypatch):
    """What hooks.example resolves to, one list for each time that it is asked. Then it does not resolve."""
    waiting, resolve = [], socket.getaddrinfo

    def getaddrinfo(host, *args, **kwargs):
        if host not in ("hooks.example", b"hooks.example"):
            return resolve(host, *args, **kwargs)
        if not waiting:
            raise socket.gaierror
        return [found for number in waiting.pop(0) for found in resolve(number, *args, **kwargs)]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    return waiting


def test_each_delivery_is_checked_and_connects_to_the_address_that_was_checked(receiver, answers):
    port = receiver.server_port
    for host in ("127.0.0.1", "localhost", "127.1", "0x7f000001", "2130706433", "[::ffff:127.0.0.1]", "hooks.example"):
        assert post(f"http://{host}:{port}/", None) == addresses.REFUSAL, host
    answers.append(["127.0.0.1"])
    assert post(f"http://hooks.example:{port}/", None) == addresses.REFUSAL
    assert not receiver.received

    answers.extend([["127.0.0.2", "127.0.0.1"], ["127.0.0.2"]])
    receiver.statuses["/"] = 307
    assert "Redirects are not followed" in post(f"http://hooks.example:{port}/", "127.0.0.1/32")
    assert post(f"http://hooks.example:{port}/", "127.0.0.1/32") == addresses.REFUSAL
    assert [request.headers["host"] for request in receiver.received] == [f"hooks.example:{port}"]


def tunnel(listener, port, asked):
    """A proxy for one connection, which leads to the receiver whatever it is asked for."""

    def copy(source, target):
        while data := source.recv(65536):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)

    with listener.accept()[0] as client, socket.create_connection(("127.0.0.1", port)) as upstream:
        asked.append(client.recv(65536).split()[1].decode())
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        threading.Thread(target=ignoring_resets, args=[copy, client, upstream], daemon=True).start()
        ignoring_resets(copy, upstream, client)


def ignoring_resets(function, *args):
    with suppress(OSError):
        function(*args)


@pytest.mark.parametrize("proxied", [False, True])
@pytest.mark.parametrize("name", ["hooks.example", "127.0.0.1"])
def test_the_certificate_is_the_names_and_a_proxy_is_given_the_number(answers, certified, monkeypatch, name, proxied):
    receiver, asked = Receiver(), []
    receiver.socket = certified(name).wrap_socket(receiver.socket, server_side=True)
    with receiver, socket.create_server(("127.0.0.1", 0)) as proxy:
        if proxied:
            monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
            threading.Thread(target=tunnel, args=[proxy, receiver.server_port, asked], daemon=True).start()
        answers.append(["127.0.0.1"])
        error = post(f"https://hooks.example:{receiver.server_port}/", "127.0.0.1/32")
    assert error is None if name == "hooks.example" else "not trusted" in error
    assert asked == [f"127.0.0.1:{receiver.server_port}"] * proxied
